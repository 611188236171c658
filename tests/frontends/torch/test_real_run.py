"""The golden is what the function computes, or there is an error, and nothing of the caller's changes."""

import copy
import functools
import math
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

import goldenctl
from goldenctl import GoldenctlError
from goldenctl.engine.walk import Walker
from tests.helpers import normal, status


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result.as_subclass(torch.Tensor) * 2 if func is torch.exp else result


def late_write(x):
    gains = np.linspace(1, 2, 16, dtype=np.float32)
    y = x * torch.from_dlpack(gains)
    tensor = torch.from_numpy(gains)
    gains[3] = 9
    return y + tensor


def counting(x, counter=iter(range(100))):  # noqa: B008
    return x + next(counter)


PARTING = {
    "a late write to a plain array": (late_write, normal(4, 16)),
    "a subclass": (torch.exp, normal(4, 16).as_subclass(Doubling)),
    "a computed number in plain Python": (lambda x: x.float() * math.exp(x.sum().item()), normal(16, dtype="bfloat16")),
    "another result in each call": (counting, normal(4)),
}


@pytest.mark.parametrize("name", PARTING)
def test_a_recording_that_parts_from_the_real_run_is_an_error(name):
    with pytest.raises(GoldenctlError, match=r"real run part: (out\[.*is really|in out)"):
        goldenctl.reference(*PARTING[name])


@pytest.mark.parametrize("function", [lambda x: (x + 1).apply_(abs), lambda x: torch.from_numpy(np.from_dlpack(x + 1))])
def test_code_that_reaches_for_a_tensors_memory_is_refused(function):
    with pytest.raises(GoldenctlError, match=r"test_real_run\.py"):
        goldenctl.reference(function, normal(4))


def test_addresses_tell_tensors_apart():
    def copied(x):
        y = torch.zeros_like(x)
        assert x[1:].data_ptr() == x.view(-1)[4:].data_ptr() != x.data_ptr()
        return y if y.data_ptr() == x.data_ptr() else y.copy_(x)

    assert np.array_equal(goldenctl.reference(copied, normal(4, 4)).golden, normal(4, 4))


@pytest.mark.parametrize("function", [functional.cross_entropy, lambda x, i: x.index_select(0, i)])
def test_what_the_function_raises_is_raised(function):
    with pytest.raises(GoldenctlError, match=r"out of (bounds|range)"):
        goldenctl.reference(function, normal(3, 8), torch.tensor([1, -1, 2]))


def test_a_function_that_overflows_keeps_its_exact_golden_and_is_warned_of():
    x = normal(8, 32, dtype="float16") * 300
    reference = goldenctl.reference(lambda x: x * (x * x).mean(1, True).rsqrt(), x)
    assert status(functional.rms_norm(x.float(), (32,)).half(), reference) == "pass"
    assert "overflows" in reference.warnings[-1]


class Cache:
    __slots__ = ("layers", "length", "owner")

    def __init__(self):
        self.layers, self.length, self.owner = [{"keys": torch.zeros(2, 8)}], 2, self


def step(x, cache):
    cache.layers[0]["keys"][0] = x
    cache.layers.append({"keys": x * 2})
    cache.length += 1
    return x * 2


def test_what_changes_in_an_object_is_an_output_and_the_object_stays():
    x, cache = normal(8), Cache()
    reference = goldenctl.reference(step, x, cache)
    assert list(reference.outputs) == ["out", "cache.layers.0.keys", "cache.layers.1.keys"]
    assert (len(cache.layers), cache.length, cache.layers[0]["keys"].any()) == (1, 2, False)
    assert status((step(x, cache), cache), reference) == "pass"
    cache.layers[1]["keys"] = x
    assert status((x * 2, cache), reference) == "fail"


def test_an_object_may_be_returned_and_an_empty_dict_filled():
    def fill(x, cache, extras):
        extras["sum"] = x.sum()
        return {"y": step(x, cache), "cache": cache}

    extras = {}
    names = list(goldenctl.reference(fill, normal(8), Cache(), extras).outputs)
    assert (names, extras) == (["y", "cache.layers.0.keys", "cache.layers.1.keys", "extras.sum"], {})


def test_equal_outputs_in_other_memories_are_each_compared():
    def reset(k, v):
        k.zero_()
        v.zero_()

    assert list(goldenctl.reference(reset, normal(4), normal(4)).outputs) == ["k", "v"]


def test_what_a_closure_holds_is_as_it_was():
    cache, table, weight, log = Cache(), np.ones(8, np.float32), normal(8).requires_grad_(), []
    generators = np.random.default_rng(0), torch.Generator().manual_seed(0)

    def function(x):
        log.append("called")
        table[0] += 1
        (x * weight).sum().backward()
        noise = torch.rand(8, generator=generators[1]) + torch.rand(8) + generators[0].random() + random.random()
        return step(x, cache) * torch.from_numpy(table) + noise + np.random.rand() + weight.grad

    reference = goldenctl.reference(function, normal(8))
    assert (len(cache.layers), cache.layers[0]["keys"].any(), table[0], weight.grad) == (1, False, 1, None)
    assert log == ["called"] * 2
    assert status(function(normal(8)), reference) == "pass"


def test_a_compiled_function_stays_compiled():
    graphs = []
    compiled = torch.compile(
        lambda x: x.sin() * 2, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    reference = goldenctl.reference(compiled, normal(8))
    assert not graphs
    assert status(compiled(normal(8)), reference) == "pass"
    assert len(graphs) == 1


def test_views_under_inference_mode():
    function = torch.inference_mode()(lambda x: x[1:].T @ x[:-1])
    assert status(function(normal(8, 8)), goldenctl.reference(function, normal(8, 8))) == "pass"
    with torch.inference_mode():
        assert status(function(normal(8, 8)), goldenctl.reference(function, normal(8, 8))) == "pass"


def test_the_first_call_under_a_default_device():
    code = """if True:
        import torch, goldenctl
        x = torch.rand(4, 8)
        y = x.cummin(1).values + torch.arange(8)
        torch.set_default_device("meta")
        goldenctl.assert_matches(y, goldenctl.reference(lambda x: x.cummin(1).values + torch.arange(8), x))
        print(torch.get_default_device())
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "meta\n"


def test_wrappers_around_pytorchs_factories(monkeypatch):
    original = torch.tensor
    monkeypatch.setattr(torch, "tensor", functools.wraps(original)(lambda *args, **keys: original(*args, **keys)))

    def function(x):
        return torch.tensor([x[0] * 3, x.sum().item()])

    assert status(function(normal(8)), goldenctl.reference(function, normal(8))) == "pass"


def test_an_older_pytorch_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.1.0+cpu")
    with pytest.raises(GoldenctlError, match=r"PyTorch 2\.6 or later, and this is 2\.1\.0"):
        goldenctl.reference(torch.exp, normal(4))
    assert goldenctl.reference(np.negative, np.ones(2)).golden.tolist() == [-1, -1]


def test_integers_that_are_never_written_may_hold_anything():
    def first_three(x):
        out = torch.empty_like(x)
        out[:3] = x[:3]
        return out

    reference = goldenctl.reference(first_three, torch.arange(4))
    assert [status(torch.tensor(each), reference) for each in ([0, 1, 2, -9], [0, 1, 9, 3])] == ["pass", "fail"]


def test_a_functions_own_keywords_are_its_own():
    def function(x, out_dtype=torch.float16, jobs=1):
        return (x * jobs).to(out_dtype)

    golden = goldenctl.reference(function, torch.ones(2), out_dtype=torch.int8, jobs=5, compute="float32").golden
    assert (golden.dtype, golden.tolist()) == (np.int8, [5, 5])


def test_none_leaves_an_output_out():
    x = normal(4, 8)
    reference = goldenctl.reference(lambda x: (x.exp(), None, x.amax(1)), x)
    for results in ((x.exp(), None), (x.exp(), None, None), {"out0": x.exp(), "out2": None}):
        report = goldenctl.judge(results, reference)
        assert (report.passed, [each.status for each in report.cases[0].outputs]) == (True, ["pass", "skipped"])
    assert status((None, x.amin(1)), reference) == "fail"
    for results, words in (((None, None), "nothing to compare"), ({"out0": x.exp()}, "one array for each")):
        with pytest.raises(GoldenctlError, match=words):
            goldenctl.judge(results, reference)


def test_counts_of_routed_tokens_may_steer_python():
    def experts(x, router, gains):
        chosen = (x @ router).argmax(1)
        order = chosen.argsort(stable=True)
        groups = x[order].split(chosen.bincount(minlength=4).tolist())
        return torch.cat([group * gain for group, gain in zip(groups, gains, strict=True)])[order.argsort()]

    inputs = (
        normal(96, 32, dtype="bfloat16"),
        *(normal(*shape, dtype="bfloat16", seed=1) for shape in ((32, 4), (4, 32))),
    )
    reference, right = goldenctl.reference(experts, *copy.deepcopy(inputs)), experts(*inputs)
    assert status(right, reference) == "pass"
    # The ties move every token's place in the order, which is more choices than can be listed.
    assert "near ties" in goldenctl.judge(right * 1.1, reference).cases[0].outputs[0].message
    wide = [each.float() for each in inputs]
    assert status(experts(*wide) * 1.1, goldenctl.reference(experts, *wide)) == "fail"


def test_an_operator_is_held_to_its_real_run_too(project):
    project.write(
        "ops.py",
        """
        import numpy as np, torch
        from goldenctl import operator

        @operator(inputs={"x": "n"}, outputs={"y": "n"}, torch=True)
        def masked(x):
            mask = np.ones(len(x), np.float32)
            tensor = torch.from_numpy(mask)
            mask[4:] = 0
            return x * tensor
        """,
    )
    project.write("cases.toml", 'plugins = ["ops.py"]\nsuite.S.cases.c = { op = "masked", n = 8, dtype = "fp32" }')
    with pytest.raises(GoldenctlError, match=r"real run part: y\[[4-7]\] is really -?0"):
        project.gen()


def test_a_loop_that_reads_one_value_in_each_step_does_not_start_afresh(monkeypatch):
    def greedy(is_near):
        is_gone, kept = torch.zeros(len(is_near), dtype=torch.bool), []
        for place, row in enumerate(is_near):
            if not is_gone[place]:
                kept.append(place)
                is_gone |= row
        return torch.tensor(kept)

    steps, step_of = [], Walker.step
    monkeypatch.setattr(Walker, "step", lambda self, task: steps.append(1) or step_of(self, task))
    assert goldenctl.reference(greedy, torch.eye(100, dtype=torch.bool)).golden.tolist() == [*range(100)]
    assert len(steps) < 20 * 100


def test_a_weight_that_a_module_and_an_optimizer_share():
    def train(model, optimizer, x):
        model(x).square().sum().backward()
        optimizer.step()
        return model.weight

    model, x = torch.nn.Linear(8, 4, bias=False), normal(6, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, foreach=True)
    reference = goldenctl.reference(train, model, optimizer, x)
    assert (list(reference.outputs), optimizer.state) == (["out", "optimizer.state.0.momentum_buffer"], {})
    assert status((model.weight, None), reference) == "fail"
    assert status((train(model, optimizer, x), optimizer.state[model.weight]), reference) == "pass"


def test_an_argument_that_the_closure_holds_too():
    state = torch.ones(4)

    def function(x):
        x += 1
        return state * 3

    assert goldenctl.reference(function, state).golden.tolist() == [6] * 4
    assert (state.tolist(), state._version) == ([1] * 4, 0)


def test_objects_are_not_copied():
    class Handle:
        table = np.zeros(2)

        def __init__(self):
            self.gain, self.unused = torch.full((4,), 2.0), torch.eye(2).to_sparse()

        def __reduce_ex__(self, _):
            raise TypeError("it cannot be copied")

    def function(x, handle, factors):
        type(handle).table[0] += 1
        return x * handle.gain * sum(factors)

    assert goldenctl.reference(function, torch.ones(4), Handle(), iter([1, 2])).golden.tolist() == [6] * 4
    assert not Handle.table.any()


def test_two_outputs_may_not_share_a_name():
    with pytest.raises(GoldenctlError, match=r"two values have the name a\.b"):
        goldenctl.reference(lambda x: {"a.b": x + 1, "a": {"b": x * 2}}, normal(4))


def test_a_module_that_is_changed_before_it_is_called_is_restored():
    module = torch.nn.Linear(4, 4)
    goldenctl.reference(lambda x: module.eval()(x), normal(3, 4))
    assert module.training
