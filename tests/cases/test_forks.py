"""Many small cases are shared among processes, through the real command."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.helpers import tree


def sweep(project, count):
    project.write(
        "cases.toml",
        f"""
        [suite.S.cases."c{{m}}_{{k}}"]
        op = "matmul"
        n = 9
        sweep = {{ m = {[*range(1, 21)]}, k = {[*range(1, 1 + count // 20)]} }}
        [suite.S.cases.bad]
        op = "gather"
        shape = [4]
        index_shape = [2]
        inputs.index.values = [0, 9]
        """,
    )


def children_at_work(project, process):
    listing = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    while len(children := listing.read_text().split()) < 2 or not list((project / "golden").glob("*/config.json")):
        assert process.poll() is None
        time.sleep(0.005)
    return [*map(int, children)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_the_same_files_and_messages_as_one_process_gives(project):
    sweep(project, 60)
    alone, shared = (project.run("gen", "-j", jobs, "-o", f"g{jobs}", status=1) for jobs in ("1", "3"))
    assert tree(project / "g3") == tree(project / "g1")
    assert all("S.bad" in each.stdout + each.stderr for each in (alone, shared))


def test_the_cases_of_a_killed_process_are_still_made(project):
    sweep(project, 200)
    with project.start("gen", "-j", "2", "--exclude", "S.bad") as process:
        os.kill(children_at_work(project, process)[0], signal.SIGKILL)
        process.communicate()
    assert process.returncode == 0
    assert list(project.states().values()).count("fresh") == 200


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_process_outlives_the_command(project, number, status):
    sweep(project, 2000)
    with project.start("gen", "-j", "2", stdout=subprocess.DEVNULL) as process:
        children = children_at_work(project, process)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    deadline = time.monotonic() + 10
    while any(map(is_running, children)):
        assert time.monotonic() < deadline
    assert len(os.listdir(project / "golden")) < 1000
