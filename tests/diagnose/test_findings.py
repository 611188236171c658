import numpy as np
import pytest

import goldenctl
from benchmarks import faults
from benchmarks.accumulators import BF16, F16, F32, blocked, truncated
from benchmarks.faults import changed
from tests.helpers import verdict

rng = np.random.default_rng(0)
A, B = rng.uniform(-1, 1, (24, 7168)).astype(F16), rng.uniform(-1, 1, (7168, 35)).astype(F16)
C = A.astype(F32) @ B.astype(F32)


def said(actual, expected, **settings):
    return [f"{each.kind}: {each.message}" for each in verdict(actual, expected, **settings).findings]


def test_planted_faults_are_named_and_noise_is_not():
    results = list(faults.outcomes(seed=100, shapes=(((), 40, 130, 35), ((2,), 32, 64, 48))))
    assert len(results) > 500
    assert {kind for kind, _, first in results if kind == first} == set(faults.KINDS)
    assert sum(kind == first for kind, _, first in results) >= 0.98 * len(results)
    assert [label for kind, label, first in results if kind is None and first] == []


@pytest.mark.parametrize(
    ("dump", "words"),
    [
        (blocked(A[:, :-16], B[:-16]), "terms: k 7152..7167 is missing from every element: the last K tile"),
        (C + blocked(A[:, 64:96], B[64:96]), "terms: k 64..95 is counted twice in every element"),
        (changed(C, np.s_[16:], blocked(A[16:, :-1], B[:-1])), "terms: k 7167 is missing from rows 16..23"),
        (changed(C, np.s_[:, 32:], 0), "unwritten: columns 32..34 are zeros: the tail of N = 35 is not written"),
        (changed(C, np.s_[23], 0), "unwritten: row 23 is all zeros"),
        (changed(C, np.s_[1::2], 0), "unwritten: rows 1, 3, ... 23 (every 2) are zeros"),
        (C.astype(BF16), "dtype: matches when read as bfloat16"),
        (blocked(A, B, accumulator=F16), 'fit a float16 accumulator; if that is meant, set accumulate = "float16"'),
        (C * F32(0.125), "scaled: the dump is the golden times 0.125 (1/8) everywhere"),
        (changed(C, np.s_[:, :8], lambda x: x + F32(2.5)), "offset: the dump is the golden +2.5 in columns 0..7"),
        (C[[1, 0, *range(2, 24)]], "permuted: right rows are in wrong places (row 0 holds row 1, row 1 holds row 0)"),
        (C[:, ::-1], "permuted: right columns are in wrong places (column 0 holds column 34"),
        (np.roll(C, 3), "shifted: right, but 3 elements later"),
        (
            np.pad(C, [(0, 8), (0, 13)]),
            "padded: right with a row pitch of 48, not 35: if that is meant, set padded_shape = [32, 48]",
        ),
        (C.T, "transposed: the dump is the transpose, 35x24 for 24x35"),
        (C * np.nan, "nonfinite: 840 NaN where the golden is finite"),
        (np.full(C.shape, -1, np.int32).view(F32), "unwritten: the dump is all 0xFFFFFFFF"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_particulars(dump, words):
    assert words in said(dump, goldenctl.reference("matmul", A, B, out_dtype=F32))[0]


def test_a_second_row_that_turns_up_far_away_is_no_row_pitch():
    dump = np.concatenate([C[:1], C[1:] + np.random.default_rng(1).normal(size=(23, 35)).astype(F32)])
    dump.reshape(-1)[600:635] = C[1]
    assert "pitch" not in "".join(said(dump, goldenctl.reference("matmul", A, B, out_dtype=F32)))


def test_terms_through_transposes_bias_relu_and_scale():
    bias = rng.uniform(-1, 1, 35).astype(F32)
    options = {"transpose_a": True, "transpose_b": True, "relu": True, "scale": 0.5}
    dump = (np.maximum(blocked(A[:, 32:], B[32:]) + bias, 0) / 2).astype(F16)
    assert "k 0..31 is missing" in said(dump, goldenctl.reference("matmul", A.T, B.T, bias, **options))[0]


def test_terms_on_positive_inputs():
    a, b = np.abs(A[:, :512]), np.abs(B[:512])
    dump = blocked(np.delete(a, np.s_[100:116], 1), np.delete(b, np.s_[100:116], 0))
    assert "k 100..115 is missing" in said(dump, goldenctl.reference("matmul", a, b, out_dtype=F32))[0]


def test_rounding():
    x = np.arange(-200, 200, dtype=F32) / 4
    assert (
        "towards zero (trunc), not rint"
        in said(x.astype(np.int8), goldenctl.reference("cast", x, out_dtype="int8", mode="rint"))[0]
    )
    assert (
        "ties to even (rint), not floor"
        in said(np.rint(x).astype(np.int8), goldenctl.reference("cast", x, out_dtype="int8", mode="floor"))[0]
    )
    assert "towards zero" in said(truncated(C, F16), C.astype(F16), standard="exact")[0]


def test_a_transpose_is_found_in_a_flat_file_and_in_four_axes():
    assert "35x24 for 24x35" in said(C.T.ravel(), C.ravel())[0]
    x = C.reshape(4, 6, 5, 7)
    assert "axes 1 and 2 are swapped" in said(x.swapaxes(1, 2).ravel(), x)[0]


@pytest.mark.parametrize("golden", [np.ones((40, 40), F32), np.tile(C[0], (40, 1)), rng.integers(0, 2, (64, 64))])
def test_goldens_that_repeat_themselves_get_no_invented_cause(golden):
    for places in ([golden.size - 1], [0], rng.choice(golden.size, 40)):
        assert (
            said(
                changed(
                    golden.ravel(), places, lambda x: 1 - x if x.dtype.kind == "i" else x * rng.uniform(2, 9, x.shape)
                ).reshape(golden.shape),
                golden,
            )
            == []
        )


def test_a_wrong_formula_is_not_called_lost_precision():
    x, gamma = C / 99, C[0] / 28
    wrong_count = x / np.sqrt((x * x).sum(1, keepdims=True) / F32(34.98) + F32(1e-6)) * gamma
    tanh_form = goldenctl.reference("gelu", x * 9, approximate="tanh").golden
    for dump, reference in (
        (wrong_count, goldenctl.reference("rms_norm", x, gamma)),
        (tanh_form, goldenctl.reference("gelu", x * 9)),
    ):
        assert verdict(dump, reference).status == "fail"
        assert not any(each.startswith("precision") for each in said(dump, reference))
    assert (
        "`x` is rounded to bfloat16"
        in said(np.exp(x.astype(BF16).astype(F32) * 4), goldenctl.reference("exp", x * 4))[0]
    )


def test_indices_and_combs():
    assert "all zeros" in said(np.zeros(24, np.int32), goldenctl.reference("argmax", C, axis=1))[0]
    assert "(every 2) are zeros" in said(changed(C.ravel(), np.s_[1::2], 0), C)[0]


def test_a_tiny_factor_is_named_only_if_it_holds():
    rng = np.random.default_rng(0)
    golden, other = rng.uniform(1, 2, (2, 40, 30))
    for factor in (1e-20, 1e-310):
        assert [each.kind for each in verdict(golden * factor, golden).findings] == ["scaled"]
        assert verdict(other * factor, golden).findings == []
