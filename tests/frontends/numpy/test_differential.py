"""Random NumPy programs give the same result through goldenctl as on plain arrays, or are refused."""

import random

import numpy as np
import pytest

from goldenctl import GoldenctlError
from tests.helpers import value_of

DTYPES = ["float64", "float32", "float16", "int64", "int32", "int8", "uint8", "bool"]
SHAPE = (4, 4)
# Each keeps the shape. All values are small whole numbers, so that floats of any width agree exactly.
EXPRESSIONS = [
    "{a}", "{a}.T", "{a}[::-1]", "{a}[:, ::-1]", "{a}[...]", "{a}.reshape(-1).reshape(4, 4)", "{a}.copy()",
    "{a}.ravel().reshape(4, 4)", "{a}.flatten().reshape(4, 4)", "{a}[[2, 0, 0, 3]]", "np.asarray({a})", "np.array({a})",
    "np.swapaxes({a}, 0, 1)", "np.flip({a})", "np.roll({a}, {i}, 1)", "np.tril({a})", "{a}.astype('{dtype}')",
    "{a}.astype('{dtype}', copy=False)", "{a} + {b}", "{a} - {b}", "{a} * ({b} > 1)", "{a} > {b}", "{a} % 3",
    "np.where({a} > 1, {a}, {b})", "np.maximum({a}, {b})", "np.clip({a}, 1, 3)", "np.sort({a})", "{a} + {b}[{i}]",
    "{a}.cumsum(0) % 5", "{a} + {b}.sum(0, dtype='{dtype}')", "{a} + {b}.max(1, keepdims=True)", "({a} % 2) @ ({b} > 0)",
    "np.zeros((4, 4), '{dtype}')", "np.full_like({a}, 2)", "np.concatenate([{a}[:{i}], {b}[{i}:]])",
    "np.take_along_axis({a}, np.argsort({b}, kind='stable'), 1)", "np.broadcast_to({a}[{i}], (4, 4))",
]  # fmt: skip
STATEMENTS = [
    "{a}[{i}] = {b}[{j}]", "{a}[{i}][:] = 2", "{a}[1:] = {b}[:-1]", "{a}[:, ::2] = {b}[:, 1::2]", "{a}[{i}, {j}] = 3",
    "{a}[{b} > 1] = 1", "{a}[{b} > 1] = {a}.T[{b} > 1]", "{a}[[0, 0, 2]] += {a}[1:]", "{a} += {b}", "{a}[{i}:] *= {b}[{i}:] > 0",
    "{a}.T[{i}] = {b}[{j}]", "{a}.reshape(-1)[3:9] = 1", "{a}.ravel()[::3] = 2", "np.add({a}, {b}, out={a})",
    "np.add.at({a}, [0, 0, 3], {a}[:3].copy())", "{a}.fill(1)", "{a}.sort(0)", "np.copyto({a}, {a}.T.copy())",
    "{a}[: int(({b}[0] > 0).sum())] = 0",
]  # fmt: skip


def program(seed):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    for step in range(8):
        blanks = {"a": rng.choice(names), "b": rng.choice(names), "dtype": rng.choice(DTYPES)}
        blanks |= {"i": rng.randrange(4), "j": rng.randrange(4)}
        if rng.random() < 0.45:
            lines.append(rng.choice(STATEMENTS).format(**blanks))
        else:
            names.append(f"v{step}")
            lines.append(f"{names[-1]} = {rng.choice(EXPRESSIONS).format(**blanks)}")
    lines.append(f"return np.stack([each.astype('float64') for each in ({', '.join(names)})])")
    inputs = [np.random.default_rng([seed, each]).integers(0, 4, SHAPE).astype(rng.choice(DTYPES)) for each in (0, 1)]
    return "def formula(x, y):\n    " + "\n    ".join(lines), inputs


@pytest.mark.parametrize("batch", range(4))
def test_the_same_result_or_a_refusal(batch):
    agreed = refused = 0
    for seed in range(batch * 250, (batch + 1) * 250):
        source, inputs = program(seed)
        exec(compile(source, "program.py", "exec"), scope := {"np": np})
        try:
            with np.errstate(all="raise"):
                expected = scope["formula"](*(x.copy() for x in inputs))
        except (TypeError, ValueError, FloatingPointError):
            continue
        if expected.min() < 0 or expected.max() > 2000:  # NumPy leaves such casts undefined, or rounds float16.
            continue
        try:
            found = value_of(scope["formula"], *inputs)
        except GoldenctlError:
            refused += 1
            continue
        assert found.tolist() == expected.tolist(), f"{source}\n{[x.dtype for x in inputs]}"
        agreed += 1
    assert agreed > max(100, 5 * refused)
