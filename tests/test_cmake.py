import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ENVIRONMENT, REPOSITORY, tool, tree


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


@pytest.mark.parametrize("standard", ["c++11", "c++17"])
def test_the_header_writes_dumps_and_names_a_failure(project, standard):
    project.write(
        "main.cpp",
        """
        #include <goldenctl_dump.h>
        #if __cplusplus < 201703L && defined(_GLIBCXX_FILESYSTEM)
        #error g++ 7 has no <filesystem>
        #endif

        int main()
        {
            const std::string folder = goldenctl::GoldenFolder("T/S.c/0");
            goldenctl::WriteDump("T/S.c/0", "output/output", folder.data(), folder.size());
        }
        """,
    )
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY / 'goldenctl/cmake'}"]
    shell(tool("g++"), *flags, "main.cpp", "-o", "main", cwd=project.path)
    for out in ("out", project / "a b/out"):
        shell("env", f"GOLDENCTL_OUT={out}", "./main", cwd=project.path)
        assert tree(project / out) == {"T/S.c/0/output/output.bin": b"golden/T/S.c/0"}
    failure = shell("env", "GOLDENCTL_OUT=main.cpp", "./main", cwd=project.path, succeeds=False)
    assert "cannot write the dump main.cpp/T/S.c/0/output/output.bin: Not a directory" in failure


HOST_PROGRAM = """
    import os
    import numpy as np

    if factor := os.environ["FACTOR"]:
        x = np.fromfile("input/x.bin", np.float32)
        (np.exp(x) * np.float32(factor)).tofile("output/output.bin")
"""


def build_classic_project(project, lines):
    heading = """
        cmake_minimum_required(VERSION 3.18)
        project(classic NONE)
        execute_process(COMMAND goldenctl --cmake-dir OUTPUT_VARIABLE dir OUTPUT_STRIP_TRAILING_WHITESPACE)
        include(${dir}/goldenctl.cmake)
        enable_testing()
        set(host ${PYTHON} ${CMAKE_SOURCE_DIR}/host.py)
    """
    project.write("CMakeLists.txt", heading + lines)
    project.write("host.py", HOST_PROGRAM)
    shell(tool("cmake"), "-S", ".", "-B", "build dir", f"-DPYTHON={sys.executable}", cwd=project.path)
    shell("make", cwd=project / "build dir")


def ctest(project, factor, succeeds):
    return shell("env", f"FACTOR={factor}", "ctest", "-V", cwd=project / "build dir", succeeds=succeeds)


def test_a_recorded_script(project):
    project.write(
        "gen_data.py",
        """
        import sys
        import numpy as np

        assert sys.argv[1:] == ["--size", "6 4"]
        x = np.random.uniform(-1, 1, 64).astype(np.float32)
        x.tofile("input/x.bin")
        np.exp(x).tofile("output/golden.bin")
        """,
    )
    lines = """
        goldenctl_add_recording(data SCRIPT gen_data.py --size "6 4" FOLDERS input output)
        goldenctl_add_check(exp GOLDENS data COMMAND ${host} OPTIONS --json)
    """
    build_classic_project(project, lines)
    assert '"rule": "derived' in ctest(project, "1", succeeds=True)
    assert '"status": "missing"' in ctest(project, "", succeeds=False)  # The last run's dump is gone.
    assert '"status": "fail"' in ctest(project, "1.01", succeeds=False)


def test_a_host_program_of_the_classic_layout(project):
    project.write("cases.toml", 'suite.S.cases.c = { op = "exp", shape = [64], file_layout = "classic" }')
    lines = """
        goldenctl_add_goldens(goldens CATALOG cases.toml)
        goldenctl_add_check(exp GOLDENS goldens WORKING_DIRECTORY S.c COMMAND ${host})
    """
    build_classic_project(project, lines)
    assert "PASSED: 1 of 1" in ctest(project, "1", succeeds=True)
    assert "1 missing" in ctest(project, "", succeeds=False)
