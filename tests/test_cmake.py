import os
import shutil
import subprocess

import pytest

from tests.helpers import ENVIRONMENT, REPOSITORY, tool


def shell(*command, cwd, succeeds=True):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_the_gtest_example(tmp_path, generator):
    cmake, build = tool("cmake"), tmp_path / "build dir"
    tool("ninja")
    if not os.path.exists("/usr/include/nlohmann") and not os.environ.get("CI"):
        pytest.skip("nlohmann-json is not installed")
    source = shutil.copytree(REPOSITORY / "examples/gtest", tmp_path / "my source")
    for bug in ("OFF", "ON"):
        shell(cmake, "-S", source, "-B", build, "-G", generator, f"-DPLANT_BUG={bug}", cwd=tmp_path)
        shell(cmake, "--build", build, cwd=tmp_path)
        output = shell("ctest", "--verbose", cwd=build, succeeds=bug == "OFF")
        assert ("k 96..99 is missing" if bug == "ON" else "PASSED: 3 of 3") in output
        if bug == "OFF":  # A kernel that now writes nothing must not pass on the dumps of that run.
            assert "3 missing" in shell("env", "GTEST_FILTER=None", "ctest", "--verbose", cwd=build, succeeds=False)
    assert (build / "matmul.xml").exists()


def test_plain_lines_and_a_kernel_that_fails_after_its_dump(project):
    project.write(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.18)
        project(plain NONE)
        execute_process(COMMAND goldenctl --cmake-dir OUTPUT_VARIABLE dir OUTPUT_STRIP_TRAILING_WHITESPACE)
        include(${dir}/goldenctl.cmake)
        add_custom_target(unquoted ALL COMMAND goldenctl gen -o=first -c=TestApi*)
        add_custom_target(quoted ALL COMMAND goldenctl gen -o second TestApi* VERBATIM)
        enable_testing()
        goldenctl_add_goldens(goldens CATALOG cases.toml)
        foreach(status 0 3)
          goldenctl_add_check(exits_${status} GOLDENS goldens COMMAND sh -c "sh ../kernel.sh; exit ${status}")
        endforeach()
        """,
    )
    project.write("cases.toml", 'suite.S.cases.c = { op = "abs", dtype = "int8", shape = [1], inputs.x.fill = -65 }')
    project.write("kernel.sh", 'mkdir "$GOLDENCTL_OUT/S.c"; printf A > "$GOLDENCTL_OUT/S.c/y.bin"')
    project.write("build/TestApi.cpp", "a file that the shell would put in place of the pattern")
    shell(tool("cmake"), "..", cwd=project / "build")
    shell("make", cwd=project / "build")
    assert len(os.listdir(project / "build/first")) == len(os.listdir(project / "build/second")) == 4
    shell("ctest", "-R", "exits_0", cwd=project / "build")
    assert "the kernel ended with: 3" in shell("ctest", "-V", "-R", "exits_3", cwd=project / "build", succeeds=False)
