"""The default inputs: what they reveal, and what they must leave alone."""

import numpy as np
import pytest

import goldenctl
from benchmarks.reported import REPORTS
from benchmarks.right_kernels import right_kernels
from goldenctl.inputs.sources import REGIME_NAMES
from tests.helpers import passes, tree

TRAPS = ("#186286", "#133085", "#680", "#2406", "#47305", "#1141", "#5607", "#717", "#8906", "#30147")
NORM = 'op = "rms_norm", dtype = "f16", shape = [64, 300]'


@pytest.mark.parametrize(
    "report", [each for each in REPORTS if each.source.endswith(TRAPS)], ids=lambda each: each.source
)
def test_one_default_run_catches_a_reported_bug_and_passes_its_fix(report):
    def first_trial(bug):
        return goldenctl.hunt(lambda **inputs: report.kernel(**inputs, bug=bug), report.op, trials=1, **report.keys)

    assert first_trial(bug=True).status == "fail"
    assert first_trial(bug=False), first_trial(bug=False)


def test_no_regime_fails_a_right_kernel():
    for _, kernel, op, keys in list(right_kernels())[::7]:
        result = goldenctl.hunt(kernel, op, trials=len(REGIME_NAMES), seed=7, **keys)
        assert result, result


def test_most_of_an_input_stays_ordinary(project):
    mixed, plain = project.case(NORM).inputs, project.case(f'{NORM}, regime = "ordinary"').inputs
    is_changed = (mixed["x"] != plain["x"]).any(1)
    assert 4 <= is_changed.sum() <= 16
    assert np.array_equal(mixed["gamma"], plain["gamma"])
    assert np.abs(mixed["x"]).max() > 256
    assert not mixed["x"].any(1).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_no_element_is_unjudged_or_not_finite(project, dtype):
    ops = (
        "exp",
        "log",
        "asin",
        "rsqrt",
        "pow",
        "div",
        "tan",
        "softmax",
        "layer_norm",
        "cumsum",
        "dynamic_quantize",
        "swiglu",
    )
    project.write(
        "cases.toml",
        f'[suite.S]\ndtype = "{dtype}"\nshape = [40, 64]\n[suite.S.cases]\n'
        + "".join(f'{op}.op = "{op}"\n' for op in ops),
    )
    assert [each.warnings for each in project.gen()] == [[]] * len(ops)
    for op in ops:
        assert all(
            np.isfinite(y.astype(float)).all() for y in goldenctl.load(project / f"golden/S.{op}").outputs.values()
        )


def test_a_source_that_a_case_names_is_kept(project):
    named = f"{NORM}, inputs.x.uniform = [-2, 2]"
    assert np.array_equal(project.case(named).inputs["x"], project.case(f'{named}, regime = "ordinary"').inputs["x"])
    assert np.abs(project.case(f'{named}, regime = "large"').inputs["x"]).max() <= 2


def test_a_fixed_tolerance_gets_ordinary_inputs(project):
    assert np.abs(project.case(f'{NORM}, check.standard = "pypto"').inputs["x"]).max() <= 0.25


def test_a_catalog_can_keep_its_old_inputs(project):
    project.write("more.toml", f"[suite.S.cases]\nc = {{ {NORM} }}")
    project.write("cases.toml", 'regime = "ordinary"\ninclude = ["more.toml"]')
    project.gen()
    assert np.abs(goldenctl.load(project / "golden/S.c").inputs["x"]).max() <= 0.25


def test_one_regime_for_a_suite(project):
    project.write("cases.toml", f"[suite.S.cases]\nc = {{ {NORM} }}")
    project.run("gen", "--inputs", "negative")
    assert (goldenctl.load(project / "golden/S.c").inputs["x"] < 0).all()
    assert (project.states(), project.states("--inputs", "negative")) == ({"S.c": "stale"}, {"S.c": "fresh"})
    assert "choose from mixed, ordinary, large" in project.run("gen", "--inputs", "wild", status=2).stderr
    assert all(name in project.run("gen", "--help").stdout for name in REGIME_NAMES)


def test_probes_do_not_depend_on_threads_or_layout(project):
    project.write("cases.toml", '[suite.S.cases]\nc = { op = "matmul", dtype = "int4", m = 600, k = 700, n = 33 }')
    project.gen(jobs=1, output="one")
    project.gen(jobs=4, output="four")
    assert tree(project / "one") == tree(project / "four")
    keys = 'op = "matmul", dtype = "f16", m = 35, k = 40, n = 33'
    assert np.array_equal(project.case(keys).inputs["a"], project.case(f'{keys}, inputs.a.layout = "nz"').inputs["a"])


def test_what_a_formula_never_reads_is_poison(project):
    project.write(
        "ops.py",
        """
        import numpy as np
        import goldenctl

        @goldenctl.operator(inputs={"x": "8 n", "end": goldenctl.Tensor("", "int32", {"integers": (3, 6)})}, outputs={"y": "n"})
        def used_rows(x, end):
            return np.tanh(x[: int(end)]).sum(0)
        """,
    )
    project.write("cases.toml", 'plugins = ["ops.py"]\n[suite.S.cases]\nc = { op = "used_rows", n = 50 }')
    project.gen()
    x, end = goldenctl.load(project / "golden/S.c").inputs.values()
    assert np.isnan(x[end:]).all()
    assert np.isfinite(x[:end]).all()
    project.dump("S.c", (np.tanh(x) * (np.arange(8) < end)[:, None]).sum(0), "y.bin")
    assert "uses elements of `x` that hold NaN" in project.check().cases[0].outputs[0].findings[0].message
    project.dump("S.c", np.tanh(x[:end]).sum(0), "y.bin")
    assert project.check()


@pytest.mark.parametrize("scale", [0, 1e-12, 1e-4, 1])
def test_a_row_of_zeros_may_have_any_usual_scale(scale):
    x = np.random.default_rng(0).uniform(-1, 1, (4, 64)).astype(np.float32) * np.float32([[1], [0], [1], [0]])
    scales = np.where(x.any(1), np.abs(x).max(1) / np.float32(127), np.float32(scale))
    codes, reference = (
        np.rint(x / scales.clip(1e-30)[:, None]).astype(np.int8),
        goldenctl.reference("dynamic_quantize", x),
    )
    goldenctl.assert_matches((codes, scales), reference)
    assert not passes((codes, np.where(x.any(1), scales, np.nan)), reference)
    assert not passes((codes, scales * np.float32(1.001)), reference)


def test_rows_with_no_key_are_zeros():
    q, k, v = (np.random.default_rng(0).uniform(-1, 1, (1, 1, length, 8)).astype(np.float32) for length in (6, 2, 2))
    reference = goldenctl.reference("attention", q, k, v, causal=True, align="bottom_right")
    assert not reference.golden[0, 0, :4].any()
    assert np.array_equal(reference.golden[0, 0, 4], v[0, 0, 0])
    for stray in (np.nan, v.mean(2)):
        assert not passes(np.where(np.arange(6)[:, None] < 4, stray, reference.golden).astype(np.float32), reference)


def test_the_tail_of_a_last_page_is_poisoned(project):
    case = project.case('op = "paged_attention", batch = 3, heads = 2, head_dim = 8, kv_len = 40, block_size = 16')
    table, values = case.inputs["block_table"], case.inputs["v_cache"]
    for row, length in enumerate(case.inputs["kv_lengths"]):
        is_nan = np.isnan(values[table[row]]).reshape(48, -1)
        np.testing.assert_array_equal(is_nan.all(1), np.arange(48) >= length)
        assert not is_nan[:length].any()
    assert np.isfinite(case.outputs["out"]).all()


@pytest.mark.parametrize("op", ["rms_norm", "add_rms_norm", "layer_norm"])
def test_a_small_norm_has_a_row_on_which_its_epsilon_shows(project, op):
    inputs = project.case(f'op = "{op}", dtype = "bfloat16", shape = [16, 256]').inputs
    rows = sum(x.astype(float) for x in inputs.values() if x.ndim == 2)
    mean_squares = np.square(rows).mean(-1)
    assert ((mean_squares > 0) & (mean_squares < 1e-5)).any()


def test_some_row_has_its_maximum_in_the_last_column(project):
    x = project.case('op = "reduce_max", axis = -1, shape = [8, 1025]').inputs["x"]
    assert 1024 in x.argmax(-1)


GROUP_NORM = """
import torch
from goldenctl import operator

@operator(inputs={"x": "n c h w", "gain": "c", "bias": "c"}, outputs={"y": "n c h w"}, torch=True)
def group_norm(x, gain, bias):
    return torch.nn.functional.group_norm(x, 8, gain, bias)
"""


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_no_probe_blinds_a_sample_of_a_group_norm(project, dtype):
    project.write("norms.py", GROUP_NORM)
    keys = f'op = "group_norm", dtype = "{dtype}", n = 16, c = 32, h = 4, w = 4'
    project.write("cases.toml", f'plugins = ["norms.py"]\n[suite.S.cases]\nc = {{ {keys} }}')
    project.gen()
    case = goldenctl.load(project / "golden/S.c")
    assert np.abs(case.inputs["x"].astype(float)).max() > 8
    for sample in range(5):
        y = case.outputs["y"].copy()
        y[sample] = 0
        project.dump("S.c", y, "y.bin")
        assert project.check().cases[0].status == "fail"


def test_a_regime_for_a_later_input(project):
    plain = project.case(f'{NORM}, regime = "ordinary"').inputs
    found = project.case(f'{NORM}, regime = "large", regime_input = "gamma"').inputs
    assert np.array_equal(found["x"], plain["x"])
    assert np.abs(found["gamma"]).max() > 100
    with pytest.raises(goldenctl.GoldenctlError, match="did you mean 'gamma'"):
        project.case(f'{NORM}, regime = "large", regime_input = "gama"')


TWO_WIDTHS = """
from goldenctl import Tensor, operator

@operator(inputs={"x": "m n"}, outputs={"half": Tensor("m n", dtype="float16"), "wide": "m n"})
def squares(x):
    y = x * x
    return y, y
"""


def test_a_probe_overflows_neither_of_two_outputs_of_one_value(project):
    project.write("squares.py", TWO_WIDTHS)
    keys = 'op = "squares", dtype = "float32", compute = "float32", m = 16, n = 32'
    project.write("cases.toml", f'plugins = ["squares.py"]\n[suite.S.cases]\nc = {{ {keys} }}')
    project.gen()
    case = goldenctl.load(project / "golden/S.c")
    assert np.abs(case.inputs["x"]).max() > 8
    assert np.isfinite(case.outputs["half"]).all()
