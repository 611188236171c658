import itertools
import os
import signal
import sys
import time

import numpy as np
import pytest
import torch

import goldenctl
from tests.helpers import tree

NORM = {"shape": [32, 512], "dtype": "float16"}


def rms_norm(x, gamma, held=np.float32):
    return (x / np.sqrt(np.square(x.astype(held)).astype(np.float32).mean(-1, keepdims=True) + 1e-6) * gamma).astype(
        x.dtype
    )


def reproduced(project, result, kernel):
    """The case that the TOML gives, with its report."""
    project.write("cases.toml", result.toml)
    (made,) = project.gen()
    case = goldenctl.load(project / "golden" / made.name)
    with np.errstate(all="ignore"):
        project.dump(made.name, kernel(**case.inputs), "y.bin")
    return case, project.check()


def test_values_are_shrunk_and_shapes_are_kept(project):
    shapes = set()

    def kernel(x, gamma):
        shapes.add(x.shape)
        return rms_norm(x, gamma, np.float16)

    result = goldenctl.hunt(kernel, "rms_norm", **NORM)
    assert (bool(result), result.passed, result.status, shapes) == (False, False, "fail", {(32, 512)})
    assert "overflows" in result.findings[0].message
    assert result.toml in str(result) + "\n"
    case, report = reproduced(project, result, kernel)
    assert report.exit_status == 1
    assert np.count_nonzero(np.abs(case.inputs["x"]) > 1) == 1


def test_sizes_are_shrunk_to_the_least_that_fail(project):
    def kernel(x):
        return x[:, :100].sum(1)

    keys = {"shape": (24, 64), "axis": 1, "dtype": np.float32}
    assert goldenctl.hunt(kernel, "reduce_sum", **keys)
    case, report = reproduced(project, goldenctl.hunt(kernel, "reduce_sum", shapes=True, **keys), kernel)
    assert report.exit_status == 1
    assert case.inputs["x"].shape[0] == 1
    assert 100 < case.inputs["x"].shape[1] <= 116


def test_a_right_kernel_runs_each_trial_and_one_twice():
    seen = []
    result = goldenctl.hunt(
        lambda x, gamma: seen.append(x.tobytes()) or rms_norm(x, gamma), "rms_norm", trials=20, **NORM
    )
    assert (result.passed, result.trials, len(seen), len(set(seen)), result.notes) == (True, 20, 21, 20, [])


def test_a_race():
    turns = itertools.count()

    def racing(x, gamma, size):
        y = rms_norm(x, gamma)
        y.view(np.uint16)[0, 5] += size * (next(turns) % 2)
        return y

    assert "different results" in goldenctl.hunt(lambda x, gamma: racing(x, gamma, 500), "rms_norm", **NORM).message
    slight = goldenctl.hunt(lambda x, gamma: racing(x, gamma, 1), "rms_norm", trials=1, **NORM)
    assert slight.passed
    assert "no fixed order" in slight.notes[0]


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: 1 // 0, "ZeroDivisionError"),
        (lambda x: None, "returned nothing"),
        (lambda x: time.sleep(60), "did not return within 0.2 s"),
        (lambda x: (x, x), "has the outputs y"),
        (lambda x: x[1:], "wrong size"),
    ],
)
def test_a_kernel_that_gives_no_result_is_a_result(kernel, words):
    result = goldenctl.hunt(kernel, "abs", shape=[40], timeout=0.2)
    assert result.exit_status == 1
    assert words in result


def test_mistakes_of_the_caller():
    with pytest.raises(goldenctl.GoldenctlError, match="must take the inputs x, gamma by name"):
        goldenctl.hunt(lambda a, b: a, "rms_norm", **NORM)
    with pytest.raises(goldenctl.GoldenctlError, match="unknown key 'shap'"):
        goldenctl.hunt(rms_norm, "rms_norm", shap=[2])
    with pytest.raises(goldenctl.GoldenctlError, match="trials"):
        goldenctl.hunt(rms_norm, "rms_norm", trials=0, **NORM)


KERNEL = """
    import array, os, sys, time
    name, mode = os.environ["GOLDENCTL_CASE"], sys.argv[1]
    x = array.array("f", open(f"{os.environ['GOLDENCTL_GOLDEN']}/{name}/x.bin", "rb").read())
    print("running", mode, *sys.argv[2:], os.environ.get("OMP_NUM_THREADS"), flush=True)
    if mode == "hang":
        open("pid", "w").write(str(os.getpid()))
        time.sleep(100)
    if mode == "crash" and max(x) > 50:
        os.abort()
    if mode != "idle":
        y = array.array("f", [min(max(each, 0), 6) if mode == "relu6" else max(each, 0) for each in x])
        open(f"{os.environ['GOLDENCTL_OUT']}/{name}/y.bin", "wb").write(y.tobytes())
"""


@pytest.fixture
def hunting(project):
    project.write("cases.toml", '[suite.S.cases]\nc = { op = "relu", shape = [8, 16] }')
    project.write("kernel.py", KERNEL)
    (project / "tmp").mkdir()
    project.gen()
    before = tree(project / "golden")
    yield lambda *options, mode: project.start(
        "hunt",
        "S.c",
        *options,
        "--",
        sys.executable,
        "-S",
        "kernel.py",
        *mode.split(),
        env={"TMPDIR": str(project / "tmp"), "OMP_NUM_THREADS": "3"},
    )
    assert tree(project / "golden") == before
    assert not os.listdir(project / "tmp")


@pytest.mark.parametrize(
    ("mode", "status", "words"),
    [
        ("right", 0, "PASS S.c: 4 trials"),
        ("relu6", 1, "[suite.S.cases.c.inputs.x.set]"),
        ("crash --debug --json", 1, "running crash --debug --json 3"),
        ("idle", 1, "no dump"),
        ("hang", 1, "did not end within 1 s"),
    ],
)
def test_the_command(hunting, mode, status, words):
    process = hunting("--trials", 4, *["--timeout", 1] * (mode == "hang"), mode=mode)
    out, _ = process.communicate(timeout=100)
    assert process.returncode == status
    assert words in out


def test_json(project):
    project.write("cases.toml", '[suite.S.cases]\nc = { op = "relu", shape = [8, 16] }')
    assert '"kind": "crash"' in project.run("hunt", "--json", "--", "false", status=1).stdout
    assert "cannot run no-such-program" in project.run("hunt", "--", "no-such-program", status=2).stderr
    assert "after --" in project.run("hunt", "S.c", status=2).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_kernel_too(project, hunting, stop):
    process = hunting(mode="hang")
    while not ((project / "pid").exists() and (pid := (project / "pid").read_text())):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(stop)
    _, err = process.communicate(timeout=20)
    assert process.returncode == 130
    assert "Traceback" not in err
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_a_bug_that_only_a_later_input_shows(project):
    def kernel(x, gamma):
        return rms_norm(x, gamma.clip(-4, 4))

    result = goldenctl.hunt(kernel, "rms_norm", **NORM)
    assert (result.status, result.regime) == ("fail", "large")
    assert reproduced(project, result, kernel)[1].exit_status == 1


def test_a_number_of_groups_is_no_size():
    def kernel(x, weight):
        return torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(weight), groups=4)

    result = goldenctl.hunt(
        kernel, "conv2d", shapes=True, megabytes=0, shape=[1, 8, 8, 8], out_channels=8, kernel=3, groups=4
    )
    assert result, result


def test_findings_are_not_read_off_inputs_of_ones():
    def kernel(a, b):
        return a[:, :-1] @ b[:-1]

    result = goldenctl.hunt(kernel, "matmul", m=16, k=40, n=16, dtype="float32")
    assert "fill = 1" in result.toml
    assert [each.message.partition(":")[0] for each in result.findings] == ["k 39 is missing from every element"]
