"""Random formulas, awkward inputs for them, and right kernels that really round. None of it uses goldenctl."""

from dataclasses import dataclass

import numpy as np

from benchmarks.accumulators import BF16, F16, F64

ROWS, WIDTH = 48, 64


def _same(x):
    return x


def _mean(r, x, axis=-1):
    return r(r(x.sum(axis, keepdims=True)) / x.shape[axis])


def _softmax(r, x):
    weights = r(np.exp(r(x - x.max(-1, keepdims=True))))
    return r(weights / r(weights.sum(-1, keepdims=True)))


def _rms_norm(r, x):
    return r(x / r(np.sqrt(r(_mean(r, r(x * x)) + 2.0**-10))))


# Each takes a rounding, the running value, a matrix and a vector.
STEPS = {
    "scale": lambda r, x, w, g: r(x * g),
    "bias": lambda r, x, w, g: r(x + g),
    "linear": lambda r, x, w, g: r(x @ w),
    "residual": lambda r, x, w, g: r(x + r(x @ w)),
    "gate": lambda r, x, w, g: r(x * r(np.tanh(r(x @ w)))),
    "centre": lambda r, x, w, g: r(x - _mean(r, x)),
    "centre columns": lambda r, x, w, g: r(x - _mean(r, x, 0)),
    "rms_norm": lambda r, x, w, g: _rms_norm(r, x),
    "layer_norm": lambda r, x, w, g: _rms_norm(r, r(x - _mean(r, x))),
    "softmax": lambda r, x, w, g: _softmax(r, x) * 16,
    "attention": lambda r, x, w, g: r(_softmax(r, r(r(x @ w) @ x.T) / WIDTH) @ x),
    "cumsum": lambda r, x, w, g: r(np.cumsum(x, -1)) / 8,
    "silu": lambda r, x, w, g: r(x / r(1 + r(np.exp(-x)))),
    "relu": lambda r, x, w, g: np.maximum(x, 0),
    "tanh": lambda r, x, w, g: r(np.tanh(x)),
}

INPUTS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "one sign": lambda rng, shape: rng.uniform(0, 1, shape),
    "far from zero": lambda rng, shape: rng.normal(3, 0.5, shape),
    "low rank": lambda rng, shape: rng.normal(size=(*shape[:-1], 3)) @ rng.normal(size=(3, shape[-1])) / 3**0.5,
    "on a grid": lambda rng, shape: rng.integers(-8, 9, shape) / 4,
}


@dataclass(frozen=True)
class RandomFormula:
    steps: tuple[str, ...]
    kind: str
    inputs: tuple  # the value, and a matrix and a vector for each step

    def __str__(self):
        return f"{', '.join(self.steps)}; {self.kind}; {self.inputs[0].dtype}"

    def function(self, x, w, g, rounded=_same):
        for place, step in enumerate(self.steps):
            x = STEPS[step](rounded, x, w[place], g[place])
        return x

    def exact(self, rounded=_same):
        return self.function(*(x.astype(F64) for x in self.inputs), rounded)

    def sizes(self):
        """Gives the largest value of each step that a kernel rounds."""
        found = []
        with np.errstate(all="ignore"):
            self.exact(lambda x: found.append(np.abs(x).max()) or x)
        return found

    def kernel(self, rng=None, is_stored=True):
        """Runs a kernel that rounds each step to the inputs' dtype, and gives its result in float64.

        With `rng`, each step is scaled by a factor of its own first, so that it meets another grid. A last step that
        is stored keeps the dtype's own grid.
        """
        factors = iter(2 ** rng.uniform(-0.5, 0.5, len(self.sizes()) - is_stored) if rng else ())

        def rounded(x):
            factor = next(factors, 1)
            return (x * factor).astype(self.inputs[0].dtype).astype(F64) / factor

        return self.exact(rounded)


def random_formula(seed, scale=1):
    """Draws a formula of two to six steps, whose values all stay in the normal range of its dtype."""
    rng = np.random.default_rng(seed)
    kind, dtype = list(INPUTS)[seed % len(INPUTS)], (F16, BF16)[seed % 2]
    while True:
        steps = tuple(map(str, rng.choice(list(STEPS), rng.integers(2, 7))))
        x, w, g = (INPUTS[kind](rng, shape) for shape in ((ROWS, WIDTH), (len(steps), WIDTH, WIDTH), (6, WIDTH)))
        w = np.stack([each * 2.0 ** -np.round(np.log2(np.linalg.norm(each, 2) / 2)) for each in w])
        formula = RandomFormula(steps, kind, tuple(each.astype(dtype) for each in (x * scale, w, g)))
        if 0 < np.max(formula.sizes(), initial=0) < 2.0**15 and np.abs(formula.exact()).mean() > 2.0**-6:
            return formula
