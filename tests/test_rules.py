"""Each bound against the table in docs/verdict.md, worked out here one number at a time.

A rule that is looser than the table would pass wrong kernels without failing any other test.
"""

import itertools
import math

import numpy as np
import pytest

import goldenctl
from goldenctl.bounds import Bounded, may_round, top_k
from goldenctl.bounds.arithmetic import Arithmetic
from goldenctl.bounds.outcome import outcome
from goldenctl.tensors.dtypes import as_dtype

U, TINY, INF = 2.0**-24, 2.0**-126, math.inf
FLOAT16, FLOAT32 = as_dtype("float16"), as_dtype("float32")


@pytest.fixture(autouse=True)
def float32_arithmetic():
    with Arithmetic().applied():
        yield


def number(value, bound=None):
    value = np.array(value, float)
    return Bounded(value, stored=FLOAT32) if bound is None else Bounded(value, np.array(bound, float))


def close(expected, rel=1e-6):
    return pytest.approx(expected, rel=rel, abs=0)


def ends(x):
    return [each.tolist() for each in x.interval()]


@pytest.mark.parametrize(("ea", "eb"), [(None, None), (1e-6, None), (None, 2e-6), (0.5, 0.25)])
def test_arithmetic(ea, eb):
    a, b, ea, eb = number(3, ea), number(-7, eb), ea or 0, eb or 0
    assert (a + b).bound == (a - b).bound == close(ea + eb + 20 * U)
    assert (a * b).bound == close(7 * ea + 3 * eb + ea * eb + 21 * U)
    assert (a / b).bound == close((ea + 3 / 7 * eb) / (7 - eb) + 5 * U * 3 / 7)


def test_constants_are_rounded_and_underflow_is_allowed():
    assert (number(2) * 0.1).bound == close(0.2 * U + 2 * abs(float(np.float32(0.1)) - 0.1))
    assert (number(0) * 3).bound == TINY
    with Arithmetic(compute=FLOAT16).applied():
        assert ((number(0) * 3).bound, (number(1) * 3).bound) == (2.0**-24, close(3 * 2.0**-11 + 2.0**-24))


# The function, and its own error in units of u.
FUNCTIONS = {
    np.sqrt: (math.sqrt, lambda x, v: 4 * v),
    np.log: (math.log, lambda x, v: 6 * v),
    np.log1p: (math.log1p, lambda x, v: 6 * v),
    np.exp2: (lambda x: 2**x, lambda x, v: v * (8 + 4 * x)),
    np.arctan: (math.atan, lambda x, v: 10 * v),
    np.tanh: (math.tanh, lambda x, v: 6 * v + 8),
    goldenctl.erf: (math.erf, lambda x, v: 6 * v + 8),
    goldenctl.sigmoid: (lambda x: 1 / (1 + math.exp(-x)), lambda x, v: 12 * v + 4),
    lambda x: x**1.5: (lambda x: x**1.5, lambda x, v: v * (8 + 6 * abs(math.log(v)))),
}


@pytest.mark.parametrize("e", [None, 1e-6, 0.125])
@pytest.mark.parametrize("x", [0.25, 1.75])
def test_functions(x, e):
    given, e = number(x, e), e or 0
    for function, (plain, own) in FUNCTIONS.items():
        spread = max(abs(plain(x + e) - plain(x)), abs(plain(x - e) - plain(x)))
        assert function(given).value == close(plain(x), 1e-14)
        assert function(given).bound == close(spread + U * own(x, abs(plain(x))))
    assert np.exp(-given).bound == close(math.exp(-x) * math.expm1(e + U * (6 + 4 * x)), 1e-3)
    assert np.sin(given).bound == close(e + U * (4 * math.sin(x) + 4 * min(x, 1) + 2 * x))
    reach, v = e + U * (4 * min(x, 1) + 2 * x), abs(math.tan(x))
    room = 1 - 2 * reach * (1 + v)
    assert np.tan(given).bound == close(8 * U * v + reach * (1 + v * v) / room if room > 0 else INF)


def test_infinity_and_nan_are_certain_unless_an_operand_is_in_doubt():
    assert np.exp(number([-INF, INF, math.nan], 0)).bound.tolist() == [TINY] * 3
    assert (1 / number([0, 0, 1], [0, 1e-9, 2])).bound.tolist() == [TINY, INF, INF]
    assert np.exp(number(math.nan, INF)).bound == np.log(number(1e-9, 1e-6)).bound == INF
    assert np.sin(number([1e30, 1], [0, INF])).bound.tolist() == [2, INF]


def test_overflow_and_flushed_inputs_reach_as_far_as_their_result():
    assert (1 / number([1e39, 1e38], 0)).bound.tolist() == close([TINY + 1e-39, TINY], 1e-3)
    assert (number(1e39, 0) * 2.0**-20).bound == INF
    assert (number(1e39, 0) * 2).bound == close(2e39 * U)
    assert (number([2.0**-127, TINY]) * 2.0**100).bound.tolist() == close([2.0**-27, 2.0**-26 * U])


def test_steps_and_kinks_keep_their_side():
    x = number([-1, 1.95, 2.5], 0.125)
    assert ends(np.floor(x)) == [[-2, 1, 2], [-1, 2, 2]]
    assert np.floor(x).bound.tolist() == [1, 1, 0]
    assert ends(np.maximum(x, 0)) == [[0, 1.825, 2.375], [0, 2.075, 2.625]]
    assert ends(-np.clip(x, -1, 2)) == [[0.875, -2, -2], [1, -1.825, -2]]
    assert ends(abs(x))[0] == [0.875, 1.825, 2.375]
    assert ends(x > 2) == [[False, False, True], [False, True, True]]
    assert ends(x == 2) == [[False] * 3, [False, True, False]]
    assert ends(np.where(x > 2, 10.0, 20.0)) == [[20, 10, 10], [20, 20, 10]]
    assert ends(x.astype("int8")) == [[-1, 1, 2], [0, 2, 2]]
    assert number([126.5, 127.95], 0.125).astype("int8").bound.tolist() == [0, INF]
    assert (x.astype("int8") & 1).bound.tolist() == [INF, INF, 0]
    assert ends(x.max()) == [2.375, 2.625]
    assert ends(np.sort(x[::-1])) == ends(x)
    assert np.floor(number([1.5, 1.5], [INF, 0])).bound.tolist() == [INF, 0]


def test_whole_quotients_and_remainders():
    a, b = number([7, 6, 6 - 2**-21, INF]), number(2)
    assert ends(a[:3] // b) == [[3, 3, 2], [3, 3, 3]]
    assert (a // b).bound[3] == INF
    assert (a % b).bound.tolist() == close([32 * U, 30 * U, 2 + 24 * U, INF])


def test_moves_carry_bounds_to_where_values_go():
    x = number([[1, 2], [3, 4]], [[0.5, 0], [0.25, 0]])
    assert np.concatenate([x.T[0], number([9])]).bound.tolist() == [0.5, 0.25, 0]
    assert np.pad(x[0], 1, constant_values=7).bound.tolist() == [0, 0.5, 0, 0]
    assert np.where([True, False], x[0], x[1]).bound.tolist() == [0.5, 0]


def test_casts():
    exact = number(1 + 2**-12).astype("float16")
    assert (exact.value, ends(exact)) == (1, [1, 1 + 2**-12])
    assert ends(exact * -2) == close([-2 - 2**-11 - 2 * U, -2 + 2 * U], 1e-12)
    assert number(3, 1e-5).astype("float16").bound == close(1e-5 + 2**-10)
    assert number([7e4, 6e4]).astype("float16").bound.tolist() == [INF, 0]
    assert ends(number([1.25, 1.4], 0.01).astype("fp4")) == [[1, 1.5], [1.5, 1.5]]
    assert may_round(number(3), "float16").bound == close(4.5 * 2**-11)
    assert ends(may_round(number([2.0**-30, 2.0**-20]), "float16"))[0] == close(
        [-(2.0**-30), 2.0**-20 - 2.0**-24], 1e-3
    )


def walk(terms, every):
    """The peak and the rss of a sum whose partial sums are seen after each `every` terms."""
    partial = [0, *(math.fsum(terms[:stop]) for stop in range(every, len(terms) + every, every))]
    return max(max(abs(each), abs(partial[-1] - each)) for each in partial), math.hypot(*terms)


@pytest.mark.parametrize("low", [-1, 0, 0.9])
@pytest.mark.parametrize("k", [40, 1024])
def test_matmul(k, low):
    rng = np.random.default_rng(k)
    a, b = rng.uniform(low, 1, (2, k)).astype(np.float32).astype(float)
    (peak, rss), v = walk(a * b, max(k // 8, 64)), math.fsum(a * b)
    rho = v * v / (k * rss * rss)
    own = U * (peak + 2 * rss) * (4 * k**0.5 + k / 8 * (1 + 1.5 * rho**64))
    row, column = number(a[None]), number(b[:, None])
    assert (row @ column).bound.item() == close(own)
    assert (row @ column + 64).bound.item() == close(own + 2 * U * (abs(v) + 64) + 64 * U * (4 * k**0.5 + k / 4))
    for e in (np.abs(a) * 1e-3, np.eye(k)[0]):
        likely = 3 * math.hypot(*(e * b)) + abs(v) * math.hypot(*e) / math.hypot(*a)
        for product in (number(a[None], e) @ column, number(b[None]) @ number(a[:, None], e[:, None])):
            assert product.bound.item() == close(own + min(likely, e @ np.abs(b)))
    change = (a - a.astype(np.float16)) @ b
    assert np.diff(ends(row.astype("float16") @ column), axis=0).item() == close(2 * own + abs(change), 1e-3)
    with Arithmetic(accumulate=FLOAT16).applied():
        u = 2.0**-11
        one_sign = min(k * u * (rho**64 + min(2 * rho, 1) * min(k * u, 1) / 2) / 2, 1)
        assert (row @ column).bound.item() == close(2 * k**0.5 * u * (peak + rss) + peak * one_sign + k * 2.0**-24)


def test_sums_of_terms_that_lose_nothing():
    for count in (9, 64, 1024):
        terms = np.random.default_rng(count).integers(-9, 12, count).astype(float)
        peak, rss = walk(terms, max(count // 8, 32))
        peak = max(peak, sum(abs(terms[lane::8].sum()) for lane in range(8)) / 2)
        own = U * (count - 1) * count**0.5 * rss if count <= 16 else 4 * count**0.5 * U * (peak + 2 * rss)
        assert number(terms).sum().bound == close(own)
        assert number(terms, 1e-5).sum().bound == close(own + count * 1e-5)
        peaks = list(itertools.accumulate(np.abs(terms.cumsum()), max))
        assert number(terms, 1e-5).cumsum().bound[-1] == close(
            4 * count**0.5 * U * (peaks[-1] + 2 * rss) + count * 1e-5
        )


def test_drift_is_what_swamped_terms_lose():
    terms = np.array([2.0**24 + 2.0**22] + [0.75] * 1023)
    peak, rss = walk(terms, 128)
    assert number(terms).sum().bound == close(128 * U * (peak + 2 * rss) + 1.125 * 1023 * 0.75)
    assert number(terms).cumsum().bound[-1] == close(128 * U * (peak + 2 * rss) + 2 * 1023 * 0.75)


def test_sums_and_products_that_may_overflow_are_unjudged():
    rows = number([[3e38, 3e38, -3e38], [1e37, 1e37, 1], [INF, 1, 1], [math.nan, 1, 1]])
    for total in (rows.sum(1), rows.cumsum(1)[:, -1], rows @ number([1, 1, 1])):
        assert (total.bound == INF).tolist() == [True, False, False, False]
    factors = number(
        [[1e30, 1e30, 1e-30], [1e-30, 1e-30, 1e30], [1e30, 1e30, 1], [1e-30, 1e-30, 1], [2, 3, -4], [INF, 1, 1]]
    )
    assert (factors.prod(1).bound == INF).tolist() == [True, True, False, False, False, False]
    assert factors.prod(1).bound[4] == close(72 * U)
    assert number([2, 3], [0.5, 0]).prod().bound == close(1.5, 1e-5)


def test_ranks_of_near_ties():
    indices = top_k(number([5, 9, 5.1, 1, 4.5], 0.125), 3)[1]
    assert indices.value.tolist() == [1, 2, 0]
    assert indices.ranks.table.tolist() == [[1, 2], [0, 0], [1, 2], [3, 3], [3, 3]]
    assert indices.bound.tolist() == [0, INF, INF]


def room(result):
    return [
        ((result.words << shift) & np.uint32(0xFFFF0000)).view(np.float32).tolist()
        for shift in (np.uint32(16), np.uint32(0))
    ]


def test_the_stored_allowance_is_the_rounded_interval():
    step = 2.0**-10
    x = number([1 + step / 4, 1 + step * 0.45, 1 + step * 0.55, 1.5, 1.5], [step / 10] * 3 + [2.6 * step, INF])
    assert room(outcome(x, FLOAT16)) == [[0, 0, step, 3 * step, INF], [0, step, 0, 3 * step, INF]]
    assert room(outcome(x[:1], FLOAT16, ulps=1)) == [[step], [step]]
    assert room(outcome(number([65504, 1e6], 20), FLOAT16)) == [[32, 0], [32, 0]]
    assert room(outcome(number([2.45, 7, 300], 0.1), as_dtype("int8"))) == [[0, 0, 0], [1, 0, 0]]
    assert room(outcome(number([1], 0.001), FLOAT32))[1] == [pytest.approx(0.001 * (1 + 2**-8), rel=2**-8)]
    assert outcome(number([1]), FLOAT16).words is None


def test_only_what_is_in_doubt_loses_its_bound():
    x = number([[1, 2], [3, 4]], [[INF, 0.5], [0.25, 0.125]])
    assert (x.max(1).bound == INF).tolist() == (x.sum(1).bound == INF).tolist() == [True, False]
    assert (top_k(x, 1)[0].bound == INF).tolist() == [[True], [False]]
    assert ends(top_k(x[1], 2)[0]) == [[3.875, 2.75], [4.125, 3.25]]
    counts = number([[1.5, 2.5], [3, 4.5], [5.5, 6.5]], [[0.25, INF], [0.25, 0.25], [0.25, 0.25]]).astype("int8")
    assert (counts.sum(1).bound.tolist(), counts.prod(1).bound.tolist()) == ([INF, 1, 0], [INF, INF, 0])
    assert counts.cumsum(1).bound.tolist() == [[0, INF], [1, 1], [0, 0]]
    near_zero, branch = number([0, 0, 0, 1], 0.5) > 0, number([5, math.nan, 5, 5], [0, 0, INF, 0])
    assert np.where(near_zero, branch, 7.0).bound.tolist() == [2, INF, INF, 0]
    assert number([-128.5, -127.5, 300.5], 0.625).astype("int8").bound.tolist() == [INF, 1, INF]
    assert number([300.5, -128.5, 127.5], 0.125).astype("int8").bound.tolist() == [0, 0, 0]
    assert number([65500, 6e4], 20).astype("float16").bound.tolist() == [INF, 36]


def test_sums_with_infinity_are_certain_and_spoil_no_other_row():
    rows = number([[INF, 1, 1], [-INF, 1, 1], [1, 1, 1], [3e38, 3e38, 1]])
    for total in (rows.sum(1), rows.cumsum(1)[:, -1], rows @ number([1, 1, 1])):
        assert (total.bound[:3].max() < 1e-5, total.bound[3]) == (True, INF)
    assert (number([1e39, 1], 0).sum().bound, number([1e38, 1], 0).sum().bound < 1e33) == (INF, True)


def test_uncertain_integers():
    x = np.floor(number([[2, 5.5]], 0.125)).astype("int8")  # 1 or 2, and 5
    assert (x @ np.array([[3], [4]])).bound.item() == (np.array([[3, 4]]) @ x.T).bound.item() == 3
    assert (x @ x.T).bound.item() == 5
    assert ends(x @ np.array([[3], [4]]) + 1) == [[[24]], [[30]]]
    assert room(outcome(x, as_dtype("int8"))) == [[[1, 0]], [[0, 0]]]
    assert ends((x > 1) & (x < 9)) == [[[False, True]], [[True, True]]]


def test_a_skipped_cast_moves_sums_and_signs_one_way():
    x = number([1 + 2**-12, 2 + 2**-11]).astype("float16")
    assert ends(-x) == [[-1 - 2**-12, -2 - 2**-11], [-1, -2]]
    assert ends(x.sum()) == close([3, 3 + 3 * 2**-12], 1e-6)
    assert x.folded().bound.tolist() == [2**-12, 2**-11]
    assert ends(number([1.0625 + 2**-9]).astype("e4m3")) == [[1.125], [1.125]]
    assert outcome(x[::-1], FLOAT16).words is None


def test_exp_has_no_margin_beyond_its_rule():
    for e in ([1e-6, 1e-6], [1e-6, 0.5]):
        expected = [math.expm1(each + 6 * U) for each in e]
        assert np.exp(number([0, 0], e)).bound.tolist() == close(expected, 2e-3)


def test_a_narrow_running_sum_adds_what_its_terms_lose():
    with Arithmetic(accumulate=FLOAT16).applied():
        found = number([[1024, 0.25, 0.25, 0.25]] * 2).cumsum(1).bound[1, -1]
    assert found == close(4 * 2**-11 * (1024.75 + 1024) + 2 * 0.75, 1e-5)


def test_the_stored_allowance_at_the_ends_of_a_format():
    assert room(outcome(number([-65504, -1e6], 20), FLOAT16)) == [[32, 0], [32, 0]]
    assert room(outcome(number([440], 30), as_dtype("e4m3"))) == [[32], [0]]
    assert room(outcome(number([2.6, 299.9], 0.5), as_dtype("int8"), ulps=1)) == [[1, 1], [0, 1]]
    assert max(map(max, room(outcome(number([0], 1e39), FLOAT32)))) < INF
