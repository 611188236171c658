"""Each way of calling NumPy that has a rule gives NumPy's own values, since those become the golden."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import goldenctl
from goldenctl import top_k
from tests.helpers import value_of

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (3, 4, 5))
WHOLE = RNG.integers(-9, 9, (3, 4, 5))
LONG = RNG.integers(-9, 9, (3, 200_000))  # several panels of a reduction


def put(x):
    y = x.copy()
    np.put_along_axis(y, WHOLE[:, :2] % 4, 7, 1)
    return y


def assigned(x):
    y = np.zeros_like(x)
    y[1:] = x[:2] * 3
    return y


def added_at(x):
    y = np.zeros(x.shape, x.dtype)
    np.add.at(y, WHOLE[:, 0, 0] % 2, x)
    np.maximum.at(y, (0, [1, 1, 3]), x[1, :3])
    return y


def sliced_by_an_input(x):
    length = (x[0, 0] > 0).sum()
    return np.concatenate([x[:, :, :length], x[:, :, :0], x[:, :, length:] * 2], -1) + x[:0].sum(0)


def with_tables(x):
    turns = np.exp(1j * np.ones(5).cumsum())
    table = np.zeros(5)
    np.putmask(table, np.arange(5) > 2, 4)
    plain = np.arange(5.0)
    plain += table
    return (x if isinstance(x, np.ndarray) else -x) * turns.real + plain + round(table.sum()) + np.heaviside(table, 2)


CALLS = [
    with_tables,
    lambda x: x + np.random.RandomState(0).randn(5) + np.zeros(5) + np.random.default_rng(0).random(5),
    lambda x: np.dstack([x, x[:, :, 0]]) + np.dstack(np.broadcast_arrays(x[0, :, 0], x[:, :, 1])).sum(2, keepdims=True),
    lambda x: x[0][np.triu_indices_from(x[0], 1)].sum() + x[0][np.tril_indices_from(x[0])],
    lambda x: np.einsum("ij,k->k", x[0] > 0, x[1, 1]) + np.einsum("i,j->j", np.int8([100] * 3), x[0, 0]),
    lambda x: x[0, 0, np.arange((x[0, 0] > 0).sum())],
    lambda x: sliding_window_view(x, (2, 3), (1, 2))[:, ::2].sum(-1),
    lambda x: x.cumprod(1),
    lambda x: x[x > 0],
    lambda x: x[:, :0] @ x[0].T + np.ones((3, 1, 4), x.dtype)[:, :0],
    lambda x: x[:, :, :0] @ x[0, :0] + x[..., :0].prod(-1, keepdims=True),
    added_at,
    sliced_by_an_input,
    lambda x: x[0, :, 0] @ x[0],
    lambda x: x[0, :, 0] @ x,
    lambda x: x[0, 0] @ x[1, 1],
    lambda x: x @ np.arange(5),
    lambda x: np.arange(4) / 3 @ x,
    lambda x: np.dot(x[0, 0, 0], x) + np.dot(x, 2),
    lambda x: np.dot(x, x.swapaxes(1, 2)),
    lambda x: np.dot(x[0, 0], x[1, 1]),
    lambda x: np.outer(x[0], x[1, 1]),
    lambda x: np.tensordot(x, x.transpose(1, 2, 0)),
    lambda x: np.tensordot(x, x.T, 1),
    lambda x: np.tensordot(x, x, ([0, 2], [0, 2])),
    lambda x: np.einsum("bij,bkj->bki", x, x),
    lambda x: np.einsum("bij,cik->jb", x, x),
    lambda x: np.einsum("ij,kj,lm->mi", x[0], x[1], x[2]),
    lambda x: np.einsum("bij->jb", x),
    lambda x: x.mean(1) + x.var(1) + x.std(1, ddof=1) + np.linalg.norm(x, axis=1),
    lambda x: np.linalg.norm(x, 2, axis=1, keepdims=True) + np.linalg.norm(x[0, 0], 2),
    lambda x: x.prod(1, keepdims=True) + x.sum((0, 2), keepdims=True),
    lambda x: x.prod(-1),
    lambda x: x.cumsum(),
    lambda x: x.cumsum(1),
    lambda x: np.sort(x, None),
    lambda x: np.sort(x, 1),
    lambda x: x.argmax(1, keepdims=True) + x.argmin(),
    lambda x: np.pad(x, 1) + np.pad(x, 1, "edge") + 3 * np.pad(x, 1, "reflect"),
    lambda x: np.stack(np.split(x, 3), axis=2),
    lambda x: np.concatenate([x, x], axis=2),
    lambda x: np.take(x, [2, 0], axis=1),
    lambda x: np.roll(x, 1, axis=1) + np.full_like(x, 3) + np.ones_like(x, shape=5) + len(x),
    lambda x: x.reshape(4, 15, order="F"),
    lambda x: np.copysign(x[0] / 2, x[1]) + np.round(x[2]),
    lambda x: x // 0.75 + x % 0.75 + 7 // (abs(x) + 1) + 7 % (abs(x) + 1) + x**4 + 2.5**x + (abs(x) + 1) ** 0.5,
    lambda x: (x > 0).astype("int8") - x.astype(bool) + np.isnan(x) + (x > 1).any(0) + (x > -1).all(0),
    lambda x: np.add.reduce(x) * float(x[0, 0, 0]) + np.maximum.reduce(x, 1)[0],
    put,
    assigned,
]


@pytest.mark.parametrize("x", [X, WHOLE], ids=["floats", "integers"])
@pytest.mark.parametrize("call", CALLS, ids=range(len(CALLS)))
def test_values_are_numpys(call, x):
    expected, found = np.asarray(call(x.copy())), value_of(call, x)
    assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("x", [LONG, LONG / 4], ids=["integers", "floats"])
def test_reductions_longer_than_a_panel(x):
    ramp = np.arange(x.shape[1])
    for call in (lambda x: x.sum(1), lambda x: (x + ramp).max(1), lambda x: (x + ramp).min(1)):
        assert value_of(call, x).tolist() == call(x).tolist()
    signs = np.where(x < 0, -1, 1).astype(x.dtype)
    assert value_of(lambda x: x.prod(1), signs).tolist() == signs.prod(1).tolist()


def test_integer_products_longer_than_a_panel_and_of_negative_extremes():
    a = RNG.integers(-128, -120, (300, 5001)).astype(np.int8)
    assert goldenctl.reference("matmul", a, a[:2].T).golden.tolist() == (a.astype(int) @ a[:2].T.astype(int)).tolist()
    for top in (2**12, 2**13, 2**26, 2**27):
        row, column = np.int32([[top + 1] * 3]), np.int32([[top - 1]] * 3)
        assert goldenctl.reference("matmul", row, column, out_dtype="int64").golden.item() == 3 * (top * top - 1)


def test_integers_keep_every_bit():
    assert goldenctl.reference("pow", np.int64([-2, -1, 1, 2]), np.int64([-3])).golden.tolist() == [0, -1, 1, 0]
    large = np.uint64([2**64 - 1, 2**63, 2**63 - 1, 5])
    assert value_of(np.argsort, large).tolist() == [3, 2, 1, 0]
    assert value_of(lambda x: x - 1, large).tolist() == [2**64 - 2, 2**63 - 1, 2**63 - 2, 4]
    assert value_of(lambda x: x[2:] - 7, large).tolist() == [2**63 - 8, 2**64 - 2]
    assert value_of(lambda x: x > -1, large).tolist() == [True] * 4
    assert value_of(lambda x: np.maximum(x, x), large).tolist() == large.tolist()


def test_our_own_functions_take_plain_arrays_too():
    points = np.linspace(-6, 6, 9973)
    np.testing.assert_allclose(goldenctl.erf(points), [*map(math.erf, points)], rtol=1e-14, atol=1e-16)
    np.testing.assert_allclose(goldenctl.sigmoid(points), 1 / (1 + np.exp(-points)), rtol=1e-14)
    values, indices = top_k(X, 2, 1, largest=False)
    assert (values.tolist(), indices.tolist()) == (np.sort(X, 1)[:, :2].tolist(), X.argsort(1)[:, :2].tolist())
