"""Folders that earlier releases wrote, each from its own cases.toml, still open and are judged as they were then."""

import shutil

import numpy as np
import pytest

import goldenctl
from tests.helpers import REPOSITORY, Project, tree

STEPS = (-1, 1, 2, 30, 3000)
# By format, what its release said when each of the first four elements was moved by each of STEPS codes: pass or fail.
VERDICTS = {
    1: {
        "S.argmax": "ffffffpfffffffffffff",
        "S.int": "ffffffffffffffffffff",
        "S.matmul": "fffffpffffffffffpfff",
        "S.nz": "ffffffffffffffffffff",
        "S.quantize": "ffffffffffffffffffff",
        "S.swiglu": "ffffffffffffffffffff",
        "S.wide": "ppppfppppfppppfppppf",
    },
    2: {
        "S.argmax": "ffffffffffffffffffff",
        "S.exp": "pppffpppfffppppppppf",
        "S.int": "ffffffffffffffffffff",
        "S.matmul": "fffffpffffffffffpfff",
        "S.nz": "ffffffffffffffffffff",
        "S.quantize": "ffffffffffffffffffff",
        "S.rms_norm": "pppffpppffpppffpppff",
        "S.swiglu": "pppffffffffppffpppff",
        "S.wide": "ppppfppppfppppfppppf",
    },
}


@pytest.fixture
def old(tmp_path, version):
    return Project(shutil.copytree(REPOSITORY / f"tests/cases/format_{version}", tmp_path / "old"))


def status(old, name, place=0, step=0):
    ((output, golden),) = goldenctl.load(old / "golden" / name).outputs.items()
    codes = np.fromfile(old / "golden" / name / f"{output}_golden.bin", f"i{golden.itemsize}")
    codes[place : place + 1] += np.array(step).astype(codes.dtype)
    old.dump(name, codes, f"{output}.bin")
    return old.check(name).cases[0].status


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in VERDICTS for name in VERDICTS[version]])
def test_verdicts_are_as_before(old, version, name):
    assert status(old, name) == "pass"
    assert "".join(status(old, name, place, step)[0] for place in range(4) for step in STEPS) == VERDICTS[version][name]


@pytest.mark.parametrize("version", [1])
def test_an_allowance_that_zeros_would_pass_is_an_error_here_too(old):
    assert status(old, "S.cancelling") == "error"


@pytest.mark.parametrize("version", [2])
def test_a_failure_is_still_explained(old):
    tensors = old.tensors("S.matmul")
    old.dump("S.matmul", tensors["a"][:, :-8] @ tensors["b"][:-8])
    assert old.check("S.matmul").cases[0].outputs[0].findings[0].kind == "terms"


@pytest.mark.parametrize(("version", "options"), [(1, ["--inputs", "ordinary"]), (2, [])])
def test_gen_rebuilds_it_with_the_same_tensors_and_clean_removes_it(old, options):
    def tensors():
        return {name: data for name, data in tree(old / "golden").items() if name.endswith(".bin")}

    before = tensors()
    assert "moved" not in old.run("gen", *options).stderr
    assert tensors() == before
    old.run("clean")
    assert not (old / "golden").exists() or tree(old / "golden") == {}
