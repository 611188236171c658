"""A folder that version 0.1.0 wrote, from format_1/cases.toml, still opens and is judged as it was then."""

import shutil

import numpy as np
import pytest

import goldenctl
from tests.helpers import REPOSITORY, Project, tree

STEPS = (-1, 1, 2, 30, 3000)
# What 0.1.0 said when each of the first four elements was moved by each of STEPS codes: pass or fail.
VERDICTS = {
    "S.argmax": "ffffffpfffffffffffff",
    "S.int": "ffffffffffffffffffff",
    "S.matmul": "fffffpffffffffffpfff",
    "S.nz": "ffffffffffffffffffff",
    "S.quantize": "ffffffffffffffffffff",
    "S.swiglu": "ffffffffffffffffffff",
    "S.wide": "ppppfppppfppppfppppf",
}


@pytest.fixture
def old(tmp_path):
    return Project(shutil.copytree(REPOSITORY / "tests/store/format_1", tmp_path / "old"))


def status(old, name, place=0, step=0):
    ((output, golden),) = goldenctl.load(old / "golden" / name).outputs.items()
    codes = np.fromfile(old / "golden" / name / f"{output}_golden.bin", f"i{golden.itemsize}")
    codes[place : place + 1] += np.array(step).astype(codes.dtype)
    old.dump(name, codes, f"{output}.bin")
    return old.check(name).cases[0].status


@pytest.mark.parametrize("name", VERDICTS)
def test_verdicts_are_as_before(old, name):
    assert status(old, name) == "pass"
    assert "".join(status(old, name, place, step)[0] for place in range(4) for step in STEPS) == VERDICTS[name]


def test_an_allowance_that_zeros_would_pass_is_an_error_here_too(old):
    assert status(old, "S.cancelling") == "error"


def test_gen_rebuilds_it_with_the_same_tensors_and_clean_removes_it(old):
    def tensors():
        return {name: data for name, data in tree(old / "golden").items() if name.endswith(".bin")}

    before = tensors()
    assert "moved" not in old.run("gen", "--inputs", "ordinary").stderr
    assert tensors() == before
    old.run("clean")
    assert not (old / "golden").exists() or tree(old / "golden") == {}
