"""Users' formulas, and the Python API for arrays."""

import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import goldenctl
from goldenctl import GoldenctlError, operator
from tests.helpers import REPOSITORY, passes, verdict

F16, F32 = np.float16, np.float32
X = np.random.default_rng(0).uniform(-2, 2, (24, 24)).astype(F32)
CATALOG = 'plugins = ["ops.py"]\n[suite.S.cases]\nmine = { op = "mine", n = 8 }\nother = { op = "exp", shape = [3] }'
PLUGIN = """
    import numpy as np
    from goldenctl import operator
    from helper import FACTOR

    @operator(inputs={"x": "n"}, outputs={"y": "n"})
    def mine(x):
        return np.exp(x) * FACTOR
"""


def declared(formula, shape="*shape", **options):
    return operator(inputs={"x": "*shape"}, outputs={"y": shape}, **options)(lambda x: formula(x))


def assigned(x):
    y = np.zeros_like(x)
    y[:, ::2] = x[:, 1::2] * 3
    y += x
    return y


FORMULAS = {
    "operators": lambda x: (2 - x) ** 2 / (3 + abs(x)) - x**3 + 1.5**x,
    "einsum": lambda x: np.einsum("ij,kj,kl->li", x, x, x),
    "dot": lambda x: np.dot(x, x.T) + np.outer(x[0], x[1]) + np.tensordot(x, x, (0, 1)) + x @ x[0],
    "statistics": lambda x: (x - x.mean(0)) / x.std(1, keepdims=True) * np.linalg.norm(x, axis=0),
    "moves": lambda x: np.roll(np.tril(np.concatenate(np.split(x * x, 3, 1)[::-1], 1)), 2, 0)[::-1],
    "assignment": assigned,
    "steps": lambda x: np.floor(x * 3.3) + np.where(np.exp(x) > 1.7, x, np.clip(x * 0.3, -0.2, None)),
    "sorting": lambda x: np.sort(np.tanh(x), 0) + np.take_along_axis(x, np.argsort(x, 1), 1),
    "cast": lambda x: (x * 0.3).astype(F16).astype(F32) @ x,
    "softplus": lambda x: np.log1p(np.exp(x)) + np.logaddexp(x, 0) + np.cumsum(x, 1),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_plain_numpy_gets_a_derived_verdict(name):
    formula = FORMULAS[name]
    reference = goldenctl.reference(declared(formula), X)
    np.testing.assert_allclose(reference.golden, formula(X.astype(float)), rtol=1e-6, atol=1e-6)
    kernel = formula(X).astype(F32)
    assert (verdict(kernel, reference).status, verdict(kernel, reference).unjudged) == ("pass", 0)
    assert not passes(kernel * F32(1.005 if name == "cast" else 1.0003), reference)


def test_a_cast_may_be_skipped_but_the_outputs_own_is_not_widened():
    assert passes(X * F32(0.3) @ X, goldenctl.reference(declared(FORMULAS["cast"]), X))
    reference = goldenctl.reference(declared(lambda x: (x * 0.3).astype(F16)), X, out_dtype=F16)
    assert passes(reference.golden, reference)
    assert not passes(np.nextafter(reference.golden, F16(0)), reference)


def test_near_ties_in_computed_values_allow_either_index():
    op = operator(inputs={"x": "n"}, outputs={"y": goldenctl.Tensor("", "int32")})(lambda x: np.argmax(np.exp(x)))
    reference = goldenctl.reference(op, F32([0.5, 1, 1 - 2**-24, 0.999]))
    assert [passes(np.array(index, np.int32), reference) for index in range(4)] == [False, True, True, False]


def test_unbounded_elements_are_reported_and_never_make_a_pass_alone():
    op = declared(lambda x: 1 / (x * 0.1 - 0.1))
    result = verdict(F32([123, 10]), goldenctl.reference(op, F32([1, 2])))
    assert (result.status, result.unjudged) == ("pass", 1)
    assert not passes(F32([123, 11]), goldenctl.reference(op, F32([1, 2])))
    with pytest.raises(GoldenctlError, match="cannot be judged"):
        goldenctl.assert_matches(F32([123]), goldenctl.reference(op, F32([1])))


@pytest.mark.parametrize(
    "formula", [lambda x: np.fft.fft(x).real, np.asarray, lambda x: torch.tensor(np.array(x)).erf().numpy()]
)
def test_a_function_without_a_rule_needs_saying_so(formula):
    with pytest.raises(GoldenctlError, match=r"no error rule.*derived=False"):
        goldenctl.reference(declared(lambda x: formula(x) + 0 * x), X)
    reference = goldenctl.reference(declared(lambda x: formula(x) + 0 * x, derived=False), X)
    assert "rule for its dtype" in verdict(reference.golden * F32(1 + 1e-6), reference).notes[0]
    assert not passes(reference.golden * F32(1.01), reference)


def test_editing_a_plugin_or_its_helper_makes_only_its_cases_stale(project):
    for name, text in (("cases.toml", CATALOG), ("ops.py", PLUGIN), ("helper.py", "FACTOR = 2")):
        project.write(name, text)
    for name, text in (("helper.py", "FACTOR = 3"), ("ops.py", PLUGIN.replace("exp", "sin"))):
        project.gen()
        project.write(name, text)
        assert project.states() == {"S.mine": "stale", "S.other": "fresh"}
    project.gen()
    case = goldenctl.load(project / "golden/S.mine")
    np.testing.assert_allclose(case.outputs["y"], np.sin(case.inputs["x"]) * 3, rtol=1e-6)
    assert project.json("list", "--ops", "mine")[0]["parameters"] == ["n"]


@pytest.mark.parametrize(
    ("old", "new", "words", "status"),
    [
        ("* FACTOR", "* FACTR", "ops.py:8: NameError", 1),
        ("np.exp(x)", "np.fft.fft(x)", "ops.py:8: fft (unknown dtype", 1),
        ("np.exp(x)", "x[1:]", "returned y with shape [7], not [8]", 1),
        ("mine(x):", "mine(x)", "ops.py:7: SyntaxError", 2),
        ("helper", "nowhere", "ops.py:4: ModuleNotFoundError", 2),
    ],
)
def test_an_error_in_a_plugin_names_its_file_and_line(project, old, new, words, status):
    for name, text in (("cases.toml", CATALOG), ("ops.py", PLUGIN.replace(old, new)), ("helper.py", "FACTOR = 2")):
        project.write(name, text)
    errors = project.run("gen", status=status).stderr
    assert words in errors
    assert "Traceback" not in errors
    assert (project / "golden/S.other").exists() == (status == 1)


def test_the_example_plugin(project):
    shutil.copytree(REPOSITORY / "examples/plugin", project.path, dirs_exist_ok=True)
    assert len((project / "fused.py").read_text().splitlines()) < 15
    for made in project.gen():
        case = goldenctl.load(project / "golden" / made.name)
        x, residual, gamma = (torch.from_numpy(each.astype(F32)) for each in case.inputs.values())
        for name, y in (("y", torch.rms_norm(x + residual, [7168], gamma, 1e-6)), ("total", x + residual)):
            project.dump(made.name, y.numpy().astype(case.outputs[name].dtype), f"{name}.bin")
    (project / "fused.py").unlink()
    assert project.check().passed


def test_pytorch_tensors():
    a = torch.from_numpy(X).bfloat16().requires_grad_()
    reference = goldenctl.reference("matmul", a=a, b=a.T)
    assert reference.golden.dtype == ml_dtypes.bfloat16
    goldenctl.assert_matches(a @ a.T, reference)
    with pytest.raises(AssertionError, match=r"(?s)k 16\.\.23 is missing.*actual +expected"):
        goldenctl.assert_matches(a[:, :16] @ a.T[:16], reference)
    goldenctl.assert_matches(torch.topk(a, 3), goldenctl.reference("topk", a, k=3))
    with pytest.raises(GoldenctlError, match="give one array for each"):
        goldenctl.judge(torch.topk(a, 3).values, goldenctl.reference("topk", a, k=3))


def test_the_usual_work_imports_neither_pytorch_nor_ml_dtypes(project):
    script = "import sys, goldenctl as g; g.gen('*bfloat16*'); g.check('out', 'golden'); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], cwd=project.path, capture_output=True, text=True, check=True
    ).stdout
    assert {"numpy", "torch", "ml_dtypes", "golden_register"} & set(modules.split()) == {"numpy"}


def doubled_in_place(x):
    wide, before = x.astype(np.float64), (x * 1).astype(F16)
    wide *= 2
    wide[:, :4] += 1
    wide[:, 4:] -= 1
    return wide + x + before


def test_in_place_operators_change_only_their_own_array():
    x = X.astype(F16)
    golden = goldenctl.reference(declared(doubled_in_place), x, out_dtype=F32).golden
    assert golden.tolist() == doubled_in_place(x).astype(F32).tolist()


def through_a_row(x):
    for row in x:
        row -= 1
    return x


def through_a_nested_slice(x):
    x[0][:] = 0
    return x


def under_a_slice(x):
    view = x.T
    x += 1
    return view


@pytest.mark.parametrize("formula", [through_a_row, through_a_nested_slice, under_a_slice])
def test_writes_through_shared_memory_are_seen(formula):
    assert goldenctl.reference(declared(formula), X).golden.tolist() == formula(X.copy()).tolist()


def test_a_wrong_split_is_caught():
    x = np.random.default_rng(0).random((3000, 256), F32)
    rows, columns = (
        operator(inputs={"x": "m n"}, outputs={"y": "m n"}, split="m")(
            lambda x, *, axis=axis: x - x.mean(axis, keepdims=True)
        )
        for axis in (1, 0)
    )
    assert passes(x - x.mean(1, keepdims=True), goldenctl.reference(rows, x))
    with pytest.raises(GoldenctlError, match="not independent"):
        goldenctl.reference(columns, x)


def test_a_cast_to_few_bits_cannot_be_skipped():
    reference = goldenctl.reference(declared(lambda x: (x * 3).astype("fp4").astype(F32)), X)
    assert passes((X * 3).astype(ml_dtypes.float4_e2m1fn).astype(F32), reference)
    assert not passes(X * 3, reference)


def test_a_tied_index_may_fetch_either_row():
    x = F32([[1, 2, 0], [5, 5, 1], [0, 1, 7]])
    reference = goldenctl.reference(declared(lambda x: x[x.argmax(-1)]), x)
    assert [verdict(x[[1, row, 2]], reference).status for row in range(3)] == ["pass", "pass", "fail"]


def test_scales_biases_and_numbers_keep_their_precision():
    x = torch.from_numpy(X).half()
    assert passes(x * 0.1, goldenctl.reference("mul", x, 0.1))
    assert passes((x.float() / 0.1).round().to(torch.int8), goldenctl.reference("quantize", x, 0.1))
    reference = goldenctl.reference("matmul", X, X, X[0], dtype="fp16", out_dtype=F32)
    assert passes(x.float() @ x.float() + torch.from_numpy(X[0]), reference)
    assert goldenctl.reference("where", X[0, :2] > 9, 1.0, 2.5).golden.tolist() == [2.5, 2.5]


def test_unsigned_integers_meet_negative_ones():
    big = np.array([0, 3, 2**64 - 1], np.uint64)
    assert goldenctl.reference("clip", big, min=-1, max=5).golden.tolist() == [0, 3, 5]
    assert goldenctl.reference("gt", big, np.int64([-1, 4, -1])).golden.tolist() == [True, False, True]
    assert goldenctl.reference(declared(lambda x: ~x >> 1), np.uint8([1, 200])).golden.tolist() == [127, 27]


def test_remainders_may_be_worked_out_from_the_quotient():
    a, b = X * 9, X.T
    assert passes(a - np.floor(a / b) * b, goldenctl.reference("remainder", a, b))
    assert not passes(np.fmod(a, b), goldenctl.reference("remainder", a, b))
    assert not passes(F32([1]), goldenctl.reference("floor_divide", F32([4]), F32([2])))


def test_four_bit_arrays_and_results_by_name():
    x = np.array([-8, -1, 0, 7, 3], ml_dtypes.int4)
    reference = goldenctl.reference(declared(lambda x: {"y": x[::-1]}), x)
    assert reference.golden.astype(int).tolist() == [3, 7, 0, -1, -8]
    assert [passes(dump, reference) for dump in (x[::-1], x)] == [True, False]


def test_a_plugin_replaces_a_built_in_operator_but_not_another_plugins(project):
    plugin = (
        'from goldenctl import operator\n@operator(inputs={"x": "n"}, outputs={"y": "n"})\ndef exp(x): return x * %d\n'
    )
    project.write("one.py", plugin % 1)
    project.write("two.py", plugin % 2)
    project.write("cases.toml", 'plugins = ["two.py"]\nsuite.S.cases.c = { op = "exp", n = 3, inputs.x.fill = 4 }')
    project.gen()
    assert goldenctl.load(project / "golden/S.c").outputs["y"].tolist() == [8, 8, 8]
    project.write("cases.toml", 'plugins = ["one.py", "two.py"]')
    assert "'exp', which already exists" in project.run("gen", status=2).stderr
