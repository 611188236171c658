"""Planted faults, and how often the first finding names them: python -m benchmarks.faults [SEEDS]"""

import itertools
import sys
from collections import Counter

import numpy as np

import goldenctl
from benchmarks.accumulators import BF16, F16, F32, blocked, split_k, tf32, truncated

# batch, m, k, n
SHAPES = (((), 48, 200, 35), ((), 64, 1024, 96), ((3,), 32, 72, 80), ((), 20, 7168, 130), ((2, 2), 40, 64, 64))
TYPES = ((F16, F32), (F16, F16), (BF16, BF16), (F32, F32), (np.int8, np.int32))
KINDS = ("size", "dtype", "transposed", "layout", "padded", "shifted", "permuted", "unwritten", "scaled", "offset")
KINDS += ("terms", "region", "nonfinite", "precision", "rounding", None)


def to_nz(x, c0):
    *batch, m, n = x.shape
    padded = np.pad(x, [(0, 0)] * len(batch) + [(0, -m % 16), (0, -n % c0)])
    return np.moveaxis(padded.reshape(*batch, -1, padded.shape[-1] // c0, c0), -2, -3)


def changed(x, index, value):
    copy = x.copy()
    copy[index] = value(copy[index]) if callable(value) else value
    return copy


def each_matrix(kernel, a, b):
    pairs = zip(a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:]), strict=True)
    return np.stack([kernel(x, y) for x, y in pairs]).reshape(*a.shape[:-1], -1)


def planted(rng, a, b, out):
    """Yields each fault's right first finding or None, its label, its dump, and whether it shows without the inputs."""
    wide = a.astype(F32) @ b.astype(F32)  # with a real kernel's rounding noise
    c, (m, k), n = wide.astype(out), a.shape[-2:], b.shape[-1]
    is_float, size = out is not np.int32, np.sqrt(np.mean(np.square(wide)))
    row, start, tile = int(rng.integers(2, m - 2)), int(rng.integers(1, k - 17)), np.s_[..., 8:16, 16:32]

    def part(first, last):
        return a[..., first:last].astype(F32) @ b[..., first:last, :].astype(F32)

    def noise(x):
        return (x.astype(F32) + rng.normal(0, size, x.shape)).astype(out)

    yield "size", "cut", c.ravel()[: c.size // 2 + 3], True
    yield "size", "long", np.concatenate([c.ravel(), c.ravel()[:7]]), True
    other = {F32: BF16, F16: BF16, BF16: F16, np.int32: F32}[out]
    yield "dtype", f"as {np.dtype(other)}", wide.astype(other).ravel().view(out), True
    yield "transposed", "last axes", c.swapaxes(-1, -2).ravel(), True
    yield "layout", "NZ", to_nz(c, 32 // c.itemsize).ravel(), True
    padded = np.pad(c, [(0, 0)] * (c.ndim - 1) + [(0, 16 - n % 16)]).ravel()
    yield "padded", "whole buffer", padded, True
    yield "padded", "cut to size", padded[: c.size], True
    yield "shifted", "one later", np.roll(c, 1), True
    yield "shifted", "eight earlier", np.append(c.ravel()[8:], np.zeros(8, out)), True
    yield "shifted", "one row", np.roll(c, 1, -2), True
    yield "permuted", "two rows", changed(c, np.s_[..., [0, row], :], c[..., [row, 0], :]), True
    yield "permuted", "all rows", c[..., rng.permutation(m), :], True
    yield "permuted", "two tiles", changed(changed(c, tile, c[..., :8, :16]), np.s_[..., :8, :16], c[tile]), True
    yield "unwritten", "all", np.zeros_like(c), True
    yield "unwritten", "last columns", changed(c, np.s_[..., -3:], 0), True
    yield "unwritten", "last row", changed(c, np.s_[..., -1, :], 0), True
    yield "unwritten", "both tails", changed(changed(c, np.s_[..., -3:], 0), np.s_[..., -4:, :], 0), True
    yield "unwritten", "a tile of 0xCD", changed(c, tile, np.frombuffer(b"\xcd" * c.itemsize, out)), True
    yield "unwritten", "the flat end", changed(c.ravel(), np.s_[-(n + 5) :], 0), True
    yield "scaled", "twice", (wide * 2).astype(out), True
    yield "scaled", "negated", -c, True
    yield "offset", "plus", (wide + np.ceil(size / 4)).astype(out), True
    yield "terms", "last tile missing", (wide - part(k - 16, k)).astype(out), False
    yield "terms", "one k missing", (wide - part(start, start + 1)).astype(out), False
    yield "terms", "half missing", part(k // 2, k).astype(out), False
    yield "terms", "a tile twice", (wide + part(start, start + 16)).astype(out), False
    yield "region", "one row", changed(c, np.s_[..., row, :], noise), True
    yield "region", "last columns", changed(c, np.s_[..., -3:], noise), True
    yield "region", "one tile", changed(c, tile, noise), True
    yield None, "one element", changed(c.ravel(), c.size // 3, noise), True
    yield None, "scattered", changed(c.ravel(), rng.choice(c.size, c.size // 20, replace=False), noise), True
    yield None, "noise everywhere", noise(c), True
    if is_float:
        yield "nonfinite", "NaN", changed(c.ravel(), rng.choice(c.size, 5), np.nan), True
        yield "nonfinite", "a row of inf", changed(c, np.s_[..., row, :], np.inf), True
        yield "scaled", "by 0.9", (wide * F32(0.9)).astype(out), True
        yield (
            "precision",
            "float16 accumulator",
            each_matrix(lambda x, y: blocked(x, y, 16, F16), a, b).astype(out),
            False,
        )
    if out is F32:
        yield "precision", "bfloat16 partial sums", each_matrix(lambda x, y: split_k(x, y, BF16), a, b), True
    if a.dtype == F32:
        yield "precision", "TF32 inputs", tf32(a) @ tf32(b), False
    if c.itemsize == 2:
        yield "rounding", "truncated", truncated(wide, out), False


def outcomes(seed, shapes=SHAPES):
    """Yields the right finding, a label and the first finding, for each planted fault that `auto` fails."""
    rng = np.random.default_rng(seed)
    for (batch, m, k, n), (dtype, out) in itertools.product(shapes, TYPES):
        limit = 4.99 if dtype is np.int8 else 1
        a, b = (rng.uniform(-limit, limit, (*batch, *shape)).astype(dtype) for shape in ((m, k), (k, n)))
        reference = goldenctl.reference("matmul", a, b, out_dtype=out)
        for kind, label, dump, needs_no_inputs in planted(rng, a, b, out):
            assert kind in KINDS
            for expected in (reference, reference.golden)[: 1 + needs_no_inputs]:
                (result,) = goldenctl.judge(dump, expected).cases[0].outputs
                if result.status != "pass":
                    where = f"{label}, {(*batch, m, k, n)} {np.dtype(out)}{'' if expected is reference else ', bare'}"
                    yield kind, where, result.findings[0].kind if result.findings else None


def main(seeds):
    results = [each for seed in range(seeds) for each in outcomes(seed)]
    totals = Counter(kind for kind, _, _ in results)
    named = Counter(kind for kind, _, first in results if kind == first)
    print("\n| Planted fault | Dumps | First finding is right |\n|---|--:|--:|")
    for kind, total in totals.items():
        print(f"| {f'`{kind}`' if kind else 'no pattern, so no finding'} | {total:,} | {named[kind]:,} |")
    print(f"| all | {len(results):,} | {named.total():,} ({named.total() / len(results):.1%}) |")
    for (kind, label, first), count in Counter(each for each in results if each[0] != each[2]).items():
        print(f"{kind} ({label}) was called {first}, {count} times")
    return named.total() < 0.95 * len(results)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 5))
