"""Work and memory grow no faster than the job. These tests count elements and steps, and time nothing."""

import gc
import weakref

import numpy as np
import pytest
import torch

import goldenctl
from goldenctl.api import operator_calls
from goldenctl.engine import plan, walk
from goldenctl.graph import leaves, moves
from goldenctl.graph.node import ancestors
from goldenctl.model.rules.estimate import Machine
from goldenctl.support import parallel
from goldenctl.tensors.boxes import whole
from goldenctl.tensors.dtypes import INT64


@pytest.fixture
def sizes(monkeypatch):
    """Collects the size of each array that the engine makes."""
    found, step = [], walk.Walker.step

    def counted(walker, task):
        result = step(walker, task)
        found.append(result.value.size)
        return result

    monkeypatch.setattr(walk.Walker, "step", counted)
    return found


def test_a_convolution_of_a_large_image_is_made_in_small_parts(sizes):
    generator = torch.Generator().manual_seed(0)
    x, weight = (
        torch.randint(-3, 4, shape, generator=generator).half() for shape in ((1, 1, 1100, 1100), (2, 1, 5, 5))
    )
    golden = goldenctl.reference("conv2d", x, weight, stride=2).golden
    np.testing.assert_array_equal(golden, torch.conv2d(x.float(), weight.float(), stride=2))
    assert max(sizes) <= walk.LARGEST_TILE


@pytest.mark.parametrize("pick", [lambda x, t: x[:, t] * x[:, t], lambda x, t: x[0][t] * x[1][t // 2]])
def test_the_gradient_of_a_loop_over_slices_takes_linear_work(sizes, pick):
    differentiated = goldenctl.with_gradients(lambda x: torch.stack([pick(x, t) for t in range(x.shape[1])]))
    work = []
    for steps in (20, 80):
        x = torch.randint(-3, 4, (2, steps, 8), generator=torch.Generator().manual_seed(0)).float().requires_grad_()
        golden = goldenctl.reference(differentiated, x).outputs["x.grad"]
        assert golden.tobytes() == differentiated(x)["x.grad"].numpy().tobytes()  # with the sign of each zero
        work.append(sum(sizes))
        sizes.clear()
    assert work[1] < 5 * work[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_read_finds_its_writes_and_looks_at_few_others(seed, monkeypatch):
    rng, shape = np.random.default_rng(seed), (3, 20_000 if seed else 700)
    plain, x = np.zeros(shape, np.int64), leaves.full(shape, 0, INT64)
    looks, are_apart = [], moves._are_apart
    monkeypatch.setattr(moves, "_are_apart", lambda *spans: looks.append(1) or are_apart(*spans))
    for turn in range(1, 501):
        column = int(rng.integers(700)) + 2**14 * int(rng.integers(2) if seed else 0)
        spans = range(3), range(column, min(column + int(rng.integers(1, 3)), shape[1]))
        read = moves.part(x, (range(3), range(column, column + 1)))
        (found,) = walk.Walker(Machine(), {}).evaluate([(read, whole(read.shape))])
        assert (found.value == plain[:, column : column + 1]).all() and len(ancestors([read])) <= 4
        x = moves.patched(x, spans, leaves.constant(turn))
        plain[:, spans[1].start : spans[1].stop] = turn
    assert len(looks) < 500 * 10


@pytest.mark.parametrize(
    ("limits", "jobs"),
    [
        ({}, 64),
        ({"memory.max": "max", "cpu.max": "max 100000"}, 64),
        ({"memory.max": 2 << 30}, 8),
        ({"memory/memory.limit_in_bytes": 1 << 20}, 1),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ({"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
    ],
)
def test_jobs_follow_the_cores_as_far_as_a_container_allows(monkeypatch, tmp_path, limits, jobs):
    for file, limit in limits.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(f"{limit}\n")
    monkeypatch.setattr(parallel, "_CONTAINER", tmp_path)
    monkeypatch.setattr(parallel, "_most_jobs", parallel._most_jobs.__wrapped__)
    monkeypatch.setattr("os.sysconf", lambda _: 2**20)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert parallel.default_jobs() == jobs


def test_a_signature_is_recorded_once_and_each_call_has_its_own_data(monkeypatch):
    recordings, record = [], operator_calls.record
    monkeypatch.setattr(operator_calls, "record", lambda *args: recordings.append(1) or record(*args))
    monkeypatch.setattr(operator_calls, "_KEPT", {})
    arrays = np.random.default_rng(0).integers(-9, 9, (3, 5, 7)).astype(np.float32)
    references = [goldenctl.reference("reduce_sum", x, axis=0) for x in arrays]
    assert len(recordings) == 1
    for x, reference in zip(arrays, references, strict=True):
        np.testing.assert_array_equal(reference.golden, x.sum(0))
    np.testing.assert_array_equal(goldenctl.reference("reduce_sum", arrays[0], axis=1).golden, arrays[0].sum(1))
    for number in (2, 3.5):
        np.testing.assert_array_equal(goldenctl.reference("mul", arrays[0], number).golden, arrays[0] * number)
    (held,) = (
        weakref.ref(node["view"]) for node in ancestors(references[0].formula.results.values()) if node.op == "input"
    )
    del references, reference
    gc.collect()
    assert held() is None


def test_a_long_loop_of_small_steps_is_one_walk():
    def loop(x, weights):
        states = [x]
        for _ in range(40):
            states.append(np.tanh(states[-1] * weights) * 0.5 + x * 0.25)
            states[-1] = states[-1] - states[-1] * states[-1] * 0.125 + np.abs(states[-1]) * weights * 0.0625
        return np.stack(states[::4])

    x = np.ones((plan.TILE // 8,), np.float32)
    (root,) = goldenctl.reference(loop, x, x / 2).formula.results.values()
    assert root.size > plan.TILE and plan.plan([[root]]) is None
    assert plan.plan([[moves.stack(root.args[1:2] * 11, 0)]]) is not None
