"""Dumps with a plain fault, for which an easy hypothesis would be false."""

import numpy as np
import pytest

import goldenctl


def findings(project, keys, change):
    outputs = {name: x.copy() for name, x in project.case(keys).outputs.items()}
    change(**outputs)
    for name, x in outputs.items():
        project.dump("S.c", x, f"{name}.bin")
    (case,) = project.check().cases
    assert case.status == "fail"
    return [each for output in case.outputs for each in output.findings]


def spoil_row_3(y):
    y[3] += np.arange(1, 21, dtype=y.dtype)


@pytest.mark.parametrize(
    "keys",
    [
        'op = "concat", dtype = "int32", input_shapes = [[9, 20], [3, 20]]',
        'op = "expand", dtype = "float16", shape = [1, 20], to = [9, 20]',
    ],
)
def test_one_wrong_row_is_called_that(project, keys):
    (found,) = findings(project, keys, spoil_row_3)
    assert (found.kind, "row 3" in found.message) == ("region", True)


def test_an_index_out_of_range_with_its_wrong_value(project):
    def pick_padding(values, indices):
        values[3, 0], indices[3, 0] = 0, 20

    found = findings(project, 'op = "topk", dtype = "float16", shape = [9, 20], k = 4', pick_padding)
    assert "outside 0..19" in " ".join(each.message for each in found)


def test_nan_in_an_earlier_dump_is_no_poison(project):
    def scatter_nan(y, rstd, x):
        x[2, 3] = y[6, 5] = np.nan

    found = findings(project, 'op = "add_rms_norm", dtype = "float16", shape = [9, 20]', scatter_nan)
    assert [each.kind for each in found if "past a length" not in each.message] == ["nonfinite"] * 2


def test_a_dump_of_zeros_is_unwritten_though_half_the_golden_is_zero(project):
    found = findings(project, 'op = "relu", dtype = "float16", shape = [9, 20]', lambda y: y.fill(0))
    assert [each.kind for each in found] == ["unwritten"]


@pytest.mark.parametrize("op", ["isnan", "isinf", "isfinite"])
def test_a_classification_gets_values_that_are_not_finite(op):
    keys = {"shape": [8, 16], "dtype": "float16"}
    assert goldenctl.hunt(lambda x: getattr(np, op)(x), op, **keys)
    assert not goldenctl.hunt(lambda x: np.full(x.shape, op == "isfinite"), op, trials=1, **keys)
