"""A baseline's dumps are paired with the goldens as the kernel's are."""

import shutil

import numpy as np
import pytest

import goldenctl
from tests.helpers import statuses


def test_roots_folders_and_files(matmuls):
    shutil.copytree(matmuls / "out", matmuls / "gpu")
    (matmuls / "gpu/S.one/c.bin").unlink()
    np.save(matmuls / "gpu/S.one/c_out.npy", matmuls.product("S.one"))
    report = matmuls.check(baseline=matmuls / "gpu")
    assert report.passed
    output, tensors = report.cases[2].outputs[0], matmuls.tensors("S.two")
    error = matmuls.product("S.two") - tensors["a"].astype(float) @ tensors["b"].astype(float)
    assert (output.standard, output.baseline) == ("cross-check", str(matmuls / "gpu/S.two/c.bin"))
    assert output.rmse == pytest.approx(np.sqrt(np.mean(error**2)))
    for out, baseline in (("out", "gpu"), ("out/S.two", "gpu/S.two"), ("out/S.two/c.bin", "gpu/S.two")):
        assert goldenctl.check(matmuls / out, matmuls / "golden/S.two", baseline=matmuls / baseline).passed
    matmuls.dump("S.two", matmuls.product("S.two") * np.float16(1.01))
    assert statuses(matmuls.check(baseline=matmuls / "gpu")) == {"S.int": "pass", "S.one": "pass", "S.two": "fail"}


@pytest.mark.parametrize("place", ["out/gpu", "golden/gpu"])
def test_a_baseline_inside_the_checked_folders_is_no_case(matmuls, place):
    shutil.move(shutil.copytree(matmuls / "out", matmuls / "gpu"), matmuls / place)
    assert matmuls.check(baseline=matmuls / place).passed


def test_what_is_no_baseline(matmuls):
    (matmuls / "empty").mkdir()
    for baseline, message in (("out", "is the dump itself"), ("golden", "no dump"), ("empty", "no dump")):
        (output,) = matmuls.check("S.two", baseline=matmuls / baseline).cases[0].outputs
        assert output.status == "error"
        assert output.message.startswith("the baseline cannot be used")
        assert message in output.message
    with pytest.raises(goldenctl.GoldenctlError, match="does not exist"):
        matmuls.check(baseline=matmuls / "nowhere")


def test_a_cases_own_cross_check_needs_a_baseline(project):
    case = project.case('op = "exp", shape = [64], dtype = "float32", check = { level = "L2" }')
    (name,) = case.outputs
    project.dump("S.c", case.outputs[name], f"{name}.bin")
    assert "needs a third party" in project.check().cases[0].outputs[0].message
    shutil.copytree(project / "out", project / "gpu")
    (output,) = project.check(baseline=project / "gpu").cases[0].outputs
    assert (output.status, output.cross_check.level) == ("pass", "L2")
