"""An allowance that is one number has no file, and gives the verdict that a file would."""

import ml_dtypes
import numpy as np
import pytest

import goldenctl
from goldenctl.verdict.allowances import outputs
from tests.helpers import passes, verdict

TYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def stepped(x, steps):
    return (x.view(f"i{x.itemsize}") + steps).view(x.dtype)


@pytest.mark.parametrize("shape", [[9, 40], [700, 1000]])
@pytest.mark.parametrize(
    ("op", "dtype", "kernel", "too_far"),
    [
        ("mul", "float32", np.multiply, 5),
        ("div", "float32", lambda a, b: a * (1 / b), 11),
        ("exp", "float16", np.exp, 3),
        ("sqrt", "bfloat16", np.sqrt, 3),
    ],
)
def test_no_file_where_one_number_serves(project, shape, op, dtype, kernel, too_far):
    project.case(f'op = "{op}", dtype = "{dtype}", shape = {shape}, regime = "ordinary"')
    project.gen()
    assert not list((project / "golden").glob("*/*.allow"))
    inputs = goldenctl.load(project / "golden/S.c").inputs.values()
    result = kernel(*(x.astype(np.float32) for x in inputs)).astype(TYPES[dtype])
    project.dump("S.c", result, "y.bin")
    assert project.check()
    result[-1, -1:] = stepped(result[-1, -1:], too_far)
    project.dump("S.c", result, "y.bin")
    assert project.check().cases[0].outputs[0].mismatches == 1


def test_one_odd_element_brings_the_whole_file_back(project):
    project.case('op = "mul", shape = [1500, 1000], regime = "ordinary", inputs.x1.set = { 1400000 = 1e-40 }')
    project.gen()
    assert (project / "golden/S.c/y_golden.allow").stat().st_size == 2 * 1500 * 1000
    a, b = goldenctl.load(project / "golden/S.c").inputs.values()
    result = stepped(a * b, 1)
    result.flat[1400000] = 0  # A kernel may flush a subnormal.
    project.dump("S.c", result, "y.bin")
    assert project.check().cases[0].outputs[0].mismatches == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_number_is_within_a_step_of_the_file_and_no_wider_on_average(monkeypatch, dtype):
    arrays = np.random.default_rng(0).uniform(0.5, 4, (3, 50, 40)).astype(TYPES[dtype])
    short = goldenctl.reference(lambda x, y, z: x * y / z, *arrays)
    monkeypatch.setattr(outputs, "uniform_for", lambda *_: None)
    long = goldenctl.reference(lambda x, y, z: x * y / z, *arrays)
    assert short.targets["out"].verdict.uniform
    assert passes(short.golden, long)

    def wrong(steps, reference):
        return verdict(stepped(long.golden, steps), reference, explain=False).mismatches

    of_short, of_long = ([wrong(steps, each) for steps in range(13)] for each in (short, long))
    assert all(of_long[steps - 1] <= of_short[steps] <= of_long[steps + 1] for steps in range(1, 12))
    assert sum(of_short) == pytest.approx(sum(of_long), rel=0.02)
    assert of_short[-1] == 2000
