"""Stands in for a device: multiplies each case's inputs in float32, with one planted bug, and dumps c."""

import sys
from pathlib import Path

import numpy as np

import goldenctl

BUGGY = "MatmulOnBoardTest.test_mm_unalign_float32_16_35_32"

golden, out = map(Path, sys.argv[1:])
for folder in sorted(golden.glob("MatmulOnBoardTest.*")):
    case = goldenctl.load(folder)
    a, b = case.inputs["a"], case.inputs["b"].T if case.parameters["transpose_b"] else case.inputs["b"]
    k = case.parameters["k"] // 16 * 16 if case.name == BUGGY else case.parameters["k"]  # The bug: no partial tile.
    tiles = (slice(first, min(first + 512, k)) for first in range(0, k, 512))
    c = sum(a[:, tile].astype(np.float32) @ b[tile].astype(np.float32) for tile in tiles)
    (out / case.name).mkdir(parents=True, exist_ok=True)
    c.astype(case.outputs["c"].dtype).tofile(out / case.name / "c.bin")
