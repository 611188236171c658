"""Sources of integers that belong together, scalars, and inputs that no formula reads."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldenctl import GoldenctlError
from goldenctl.inputs.sources import parse_source
from goldenctl.inputs.streams import stream_key
from goldenctl.inputs.structured import structured
from goldenctl.tensors.dtypes import INT64

SHAPES, KEYS = st.lists(st.integers(1, 9), min_size=1, max_size=3).map(tuple), st.integers(0, 2**127)


def drawn(shape, key, **keys):
    return structured(parse_source("x", keys, INT64, shape, None), shape, key)(np.arange(np.prod(shape))).reshape(shape)


@given(SHAPES, KEYS)
def test_each_line_of_a_permutation_holds_every_index(shape, key):
    assert (np.sort(drawn(shape, key, permutation=True)) == np.arange(shape[-1])).all()
    assert (np.sort(drawn(shape, key, permutation=True, along=0).T) == np.arange(shape[0])).all()


@settings(max_examples=20)
@given(SHAPES, KEYS, st.integers(-5, 5), st.sampled_from([0, 3, 2**40]))
def test_distinct_values_never_repeat(shape, key, low, spare):
    high = low + int(np.prod(shape)) - 1 + spare
    values = drawn(shape, key, distinct=[low, high])
    assert len(np.unique(values)) == values.size
    assert low <= values.min() <= values.max() <= high


@given(SHAPES, KEYS, st.integers(0, 99))
def test_groups_add_up_and_lengths_reach_both_ends(shape, key, total):
    ends, counts = drawn(shape, key, cumulative=total), drawn(shape, key, counts=total)
    assert (counts >= 0).all() and (counts.cumsum(-1) == ends).all() and (ends[..., -1] == total).all()
    lengths = drawn((*shape, 3), key, lengths=[2, 2 + total])
    assert (lengths.min(-1) == 2).all() and (lengths.max(-1) == 2 + total).all()


def test_a_permutation_is_shuffled():
    fibers = drawn((40, 50), stream_key("any"), permutation=True)
    assert len({tuple(fiber) for fiber in fibers.tolist()}) > 20
    assert len(set(np.diff(fibers[0]) % 50)) > 20


def test_exponents_spread_over_binades(project):
    x = project.case('op = "neg", shape = [2000], inputs.x.exponents = [-20, 9]').inputs["x"]
    assert set(np.frexp(x)[1] - 1) == set(range(-20, 10))
    assert 800 < (x < 0).sum() < 1200


def test_a_scalar_has_no_file_and_an_extra_input_has_no_say(project):
    extra = 'extra_inputs.tiling = { shape = [2], dtype = "int32", values = [8, 16] }'
    case = project.case(f'op = "mul", shape = [5], inputs.x2.scalar = 0.25, {extra}')
    assert sorted(file.name for file in (project / "golden/S.c").glob("*.bin")) == [
        "tiling.bin",
        "x1.bin",
        "y_golden.bin",
    ]
    assert json.loads((project / "golden/S.c/config.json").read_text())["parameters"]["x2"] == 0.25
    assert (case.inputs["tiling"].tolist(), case.outputs["y"].tolist()) == ([8, 16], (case.inputs["x1"] / 4).tolist())
    project.write("cases.toml", (project / "cases.toml").read_text().replace("0.25", "0.5"))
    assert project.gen()[0].status == "built"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("distinct = [0, 4]", "cannot all differ"),
        ("permutation = true, along = 2", "axis 2"),
        ("cumulative = -1", "negative"),
        ("lengths = [5, 1]", "no int8 value"),
        ("counts = 300", "outside the range"),
        ("integers = [0, 1], along = 0", "along needs"),
        ("exponents = [0, 1]", "float dtype"),
        ("scalar = 1, edges = true", "edges"),
    ],
)
def test_mistakes_are_named(project, keys, words):
    with pytest.raises(GoldenctlError, match=words):
        project.case(f'op = "neg", dtype = "int8", shape = [2, 3], inputs.x = {{ {keys} }}')
