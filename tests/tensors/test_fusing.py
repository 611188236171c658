"""A compiled loop gives the bits that NumPy gives for the same code."""

import itertools
import json

import numpy as np
import pytest

import goldenctl
from goldenctl.tensors.fusing import Fused, FusedScans, fused, loops
from goldenctl.tensors.fusing.program import Program

FLOATS = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "maximum",
    "minimum",
    "fmax",
    "fmin",
    "copysign",
    "less",
    "equal",
    "not_equal",
    "greater_equal",
]
OF_ONE_FLOAT = [
    "absolute",
    "negative",
    "sqrt",
    "rint",
    "floor",
    "ceil",
    "trunc",
    "square",
    "isnan",
    "isinf",
    "isfinite",
    "signbit",
    "exp",
    "tanh",
]
INTEGERS = [
    "add",
    "subtract",
    "multiply",
    "maximum",
    "minimum",
    "bitwise_and",
    "bitwise_xor",
    "left_shift",
    "right_shift",
    "less",
    "equal",
]


@pytest.fixture
def loops_run(monkeypatch):
    """Compiles at the first call, and counts the runs of machine code."""
    for name in ("COST_OF_A_LOOP", "COST_OF_A_COMPILED_STEP", "COST_OF_TRACING", "COST_OF_LOADING"):
        monkeypatch.setattr(fused, name, 0)
    monkeypatch.setattr(fused, "SMALLEST", 64)
    runs, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *args: runs.append(1) or run(*args))
    return runs


def harsh(dtype, rng, shape=(7, 45)):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        top, tiny = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
        special = [0.0, -0.0, np.inf, -np.inf, np.nan, top, -top, tiny, 0.5, -1.5, 2.5]
        plain = rng.standard_normal(shape) * 10.0 ** rng.integers(-3, 4, shape)
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 7, 8, 31, 32, 63, 64]
        plain = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    return np.where(rng.random(shape) < 0.4, rng.choice(np.array(special, dtype), shape), plain.astype(dtype))


def assert_same(function, *args, signed_zeros=True):
    with np.errstate(all="ignore"):
        got, expected = Fused(function)(*args), function(*args)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(got, expected)
    if signed_zeros and got.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("dtypes", ["ff", "dd", "fd", "bb", "BB", "hh", "II", "qq", "QQ", "bH"])
def test_each_operation(loops_run, dtypes):
    rng = np.random.default_rng(0)
    a, b = (harsh(code, rng) for code in dtypes)
    names = [*FLOATS, *OF_ONE_FLOAT] if a.dtype.kind == "f" else [*INTEGERS, "negative", "absolute", "invert"]
    for ufunc in (getattr(np, name) for name in names):
        # NumPy itself gives either zero for maximum(0, -0), by the CPU.
        assert_same(lambda *x, f=ufunc: f(*x), *(a, b)[: ufunc.nin], signed_zeros="m" not in ufunc.__name__[:2])
    assert len(loops_run) == len(names)


def test_conversions(loops_run):
    rng = np.random.default_rng(1)
    for old, new in itertools.product("fdbBiQ", "fd?hIq"):
        x = harsh(old, rng)
        if old in "fd" and new in "hIq":  # Out of range, C defines nothing.
            x = np.abs(np.nan_to_num(x)) % 30000
        assert_same(lambda x, new=new: x.astype(new), x)
    assert len(loops_run) == 36


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_on_arrays_that_broadcast(loops_run, seed):
    rng = np.random.default_rng(seed)
    names = rng.choice(["add", "subtract", "multiply", "divide", "copysign", "sqrt", "rint", "exp", "square"], 12)
    picks = rng.integers(0, 1000, (12, 3))

    def program(*arrays):
        made = [arrays[0] + arrays[1], *arrays]
        for name, pick in zip(names, picks, strict=True):
            ufunc, (a, b, c) = getattr(np, name), (made[each % len(made)] for each in pick)
            made.append(np.where(np.isnan(b), made[0], ufunc(*(a, b)[: ufunc.nin]) if name != "copysign" else c))
        return made[-1] + made[-2]

    whole = harsh("d", rng, (3, 9, 50))[:, 1:, 3 : 20 + seed]
    assert_same(program, whole, harsh("f", rng, (3, 8, 1)), harsh("d", rng, whole.shape[-1:]))
    assert loops_run


def test_a_branch_follows_every_element_of_each_call(loops_run):
    def halved_if_large(x):
        if x.max() > 10:
            return x / 2
        return x + 1 if np.isfinite(x).all() else -x

    function = Fused(halved_if_large)
    for odd_one in (0, 11, -np.inf, np.nan, 11, 0):
        x = np.linspace(-1, 1, 400).reshape(10, 40)
        x[1, 3] = odd_one
        np.testing.assert_array_equal(function(x), halved_if_large(x))
    assert len(loops_run) >= 6


@pytest.mark.parametrize("dtype", "fd")
def test_scans_start_afresh_in_each_row(loops_run, dtype):
    def scans(x):
        return np.add.accumulate(x, axis=-1) + np.maximum.accumulate(np.abs(x), axis=-1)

    rng = np.random.default_rng(2)
    for x in (harsh(dtype, rng), rng.standard_normal((2, 3, 41)).astype(dtype), np.ones((80, 1), dtype)):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(FusedScans(scans)(x), scans(x))
            assert_same(scans, x)
    assert len(loops_run) == 2


def test_what_cannot_be_a_loop_runs_in_numpy(loops_run, monkeypatch):
    x = np.linspace(-1, 1, 800).reshape(20, 40)
    assert_same(lambda x: x - x.sum(), x)
    assert_same(lambda x: x * np.arange(40), x)
    assert_same(lambda x: x + 1, x[::-1, ::2])
    assert_same(lambda x, y: x + y, x[:0, :1], x.reshape(1, -1))
    assert loops_run == []
    monkeypatch.setattr(loops, "compiled", lambda _: None)
    assert_same(lambda x: x * 3, x)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_gen_writes_the_same_bytes_with_loops(project, request, dtype):
    project.write(
        "cases.toml",
        f"""
        [suite.S]
        dtype = "{dtype}"
        [suite.S.cases]
        div = {{ op = "div", shape = [30, 70], inputs.x1.edges = true, inputs.x2.edges = true }}
        gelu = {{ op = "gelu", shape = [30, 70], inputs.x.normal = [0, 3] }}
        norm = {{ op = "layer_norm", shape = [30, 70] }}
        quantize = {{ op = "dynamic_quantize", shape = [30, 70] }}
        attention = {{ op = "attention", batch = 1, heads = 2, q_len = 40, head_dim = 32, causal = true }}
        cumsum = {{ op = "cumsum", shape = [30, 70] }}
        """,
    )
    project.gen(output="plain")
    runs = request.getfixturevalue("loops_run")
    project.gen(output="compiled")
    assert runs
    for config in (project / "plain").glob("S.*/config.json"):
        other = project / "compiled" / config.parent.name
        assert json.loads((other / "config.json").read_text()) == json.loads(config.read_text())
        for file in (*config.parent.glob("*.bin"), *config.parent.glob("*.allow")):
            assert (other / file.name).read_bytes() == file.read_bytes(), file


def test_the_sign_of_a_computed_nan_reaches_no_golden(request):
    def formula(x, y):
        return np.copysign(y, -np.sqrt(x) + y)

    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 20, 40)).astype(np.float32)
    plain = goldenctl.reference(formula, x, y).golden
    request.getfixturevalue("loops_run")
    assert goldenctl.reference(formula, x, y).golden.tobytes() == plain.tobytes()
