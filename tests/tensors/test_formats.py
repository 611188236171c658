import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldenctl import GoldenctlError
from goldenctl.tensors.codec import convert, decode, encode
from goldenctl.tensors.dtypes import as_dtype
from tests import oracle

SMALL = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "hifloat8", "float8_e8m0fnu")
SMALL += ("float4_e1m2fn",)
MODES = ("rint", "round", "floor", "ceil", "trunc", "odd")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def cast(values, name, mode=None, saturate=False, given=np.float64):
    return convert(np.array(values, given), as_dtype(name), mode, saturate).tolist()


@pytest.mark.parametrize("name", SMALL)
def test_every_code_decodes_and_encodes_back(name):
    dtype, expected = as_dtype(name), oracle.values_by_code(name)
    codes = np.arange(len(expected), dtype=dtype.storage)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(decode(codes, dtype), expected)
    np.testing.assert_array_equal(decode(codes[np.isfinite(expected)], dtype), expected[np.isfinite(expected)])
    np.testing.assert_array_equal(encode(expected, dtype)[is_number], codes[is_number])
    assert np.isnan(expected[encode(expected, dtype)[~is_number]]).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SMALL)
def test_every_gap_rounds_as_the_scalar_oracle_does(name, mode):
    if as_dtype(name).table and mode in ("rint", "odd"):
        mode = "round"  # These formats' codes do not alternate between even and odd values.
    rungs = np.array([value for value, _ in oracle.ladder(name)])
    middles = (rungs[:-1] + rungs[1:]) / 2
    values = np.concatenate([middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf), rungs])
    values[::2] *= 1 if name.endswith("e8m0fnu") else -1
    expected = [oracle.rounded(value, name, mode) for value in values.tolist()]
    assert cast(values, name, mode) == expected
    if mode == ("round" if as_dtype(name).table else "rint"):
        assert decode(encode(values, as_dtype(name)), as_dtype(name)).tolist() == expected


@pytest.mark.parametrize("name", ["int4", "uint4", "int8", "uint8", "int16", "uint16"])
def test_small_integers_wrap_or_saturate(name):
    bits, is_signed = int(name.lstrip("uint")), name[0] == "i"
    low = -(2 ** (bits - 1)) * is_signed
    values = list(range(low - 2**bits, low + 2 ** (bits + 1)))
    for source in (np.int64, np.float64):
        assert cast(values, name, given=source) == [(value - low) % 2**bits + low for value in values]
        assert cast(values, name, saturate=True, given=source) == [min(max(v, low), low + 2**bits - 1) for v in values]


def test_rounding_happens_once():
    assert cast([1 + 2**-8 + 2**-40], "bfloat16") == [1.0078125]
    assert cast([1 + 2**-11 + 2**-40], "float16") == [1 + 2**-10]
    assert cast([2**60 + 2**36 + 1], "float32", given=np.int64) == [2.0**60 + 2.0**37]


@given(st.integers(-(2**63), 2**63 - 1), st.sampled_from(["bfloat16", "float32", "float64"]))
def test_int64_rounds_once_to_floats(value, name):
    assert cast([value], name, given=np.int64) == [oracle.nearest(Fraction(value), name)]


@given(st.floats(-3e38, 3e38), st.sampled_from(["bfloat16", "float32"]))
def test_floats_round_as_fractions_do(value, name):
    assert cast([value], name) == [oracle.nearest(Fraction(value), name)]


@pytest.mark.parametrize(
    ("name", "values", "plain", "saturated"),
    [
        (
            "float16",
            [65519, 65520, -math.inf, math.nan],
            [65504, math.inf, -math.inf, math.nan],
            [65504, 65504, -65504, 0],
        ),
        ("e4m3", [464, 465, math.inf], [448, math.nan, math.nan], [448, 448, 448]),
        ("hifloat8", [40959, 40960, 2**-23], [32768, math.inf, 2**-22], [32768, 32768, 2**-22]),
        ("int8", [300.0, math.inf, -math.inf, math.nan], [44, 127, -128, 0], [127, 127, -128, 0]),
        ("int64", [2.0**63, 2.0**64 + 2**12], [-(2**63), 2**12], [2**63 - 1, 2**63 - 1]),
        ("uint64", [-1.0, 2.0**63], [2**64 - 1, 2**63], [0, 2**63]),
    ],
)
def test_overflow(name, values, plain, saturated):
    np.testing.assert_equal(cast(values, name), plain)
    assert cast(values, name, saturate=True) == saturated


@pytest.mark.parametrize(
    ("mode", "expected"),
    {
        "rint": [2, -2, 0, 4],
        "round": [3, -3, 0, 4],
        "floor": [2, -3, 0, 3],
        "ceil": [3, -2, 1, 4],
        "trunc": [2, -2, 0, 3],
        "odd": [3, -3, 1, 3],
    }.items(),
)
def test_modes_to_integers(mode, expected):
    assert cast([2.5, -2.5, 0.49999999999999994, 3.7], "int32", mode) == expected


@pytest.mark.parametrize("spelling", ["float16", "FP16", "half", "DT_FP16", "dt_fp16", "torch.float16", np.float16])
def test_spellings(spelling):
    assert as_dtype(spelling).name == "float16"


def test_unknown_dtype_offers_the_nearest():
    with pytest.raises(GoldenctlError, match="did you mean 'bfloat16'"):
        as_dtype("bflaot16")
