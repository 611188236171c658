"""Forks that share the tiles of a case write what one thread writes."""

import os
import subprocess
import sys

import pytest

from goldenctl.support.forks import forked
from goldenctl.support.parallel import ONE_BLAS_THREAD, Crew
from tests.helpers import ENVIRONMENT, tree

# The command, with forks for short sweeps too. It prints how many it made.
EAGER = """
import atexit, os
from goldenctl.cli import main
from goldenctl.engine import execute
execute._WORTH_A_FORK, execute._TILES_PER_FORK, forks = 1, 1, []
os.register_at_fork(after_in_parent=lambda: forks.append(1))
atexit.register(lambda: print(len(forks)))
main()
"""
CASES = {
    "stored steps": 'op = "softmax", shape = [4100, 1000], axis = 0',
    "two outputs and ranks": 'op = "topk", shape = [4100, 1000], k = 3',
    "a rule's warning": 'op = "reduce_sum", shape = [4100, 1000], axis = -1, accumulate = "bfloat16"',
}


@pytest.mark.parametrize("keys", CASES.values(), ids=CASES)
def test_forks_write_the_same_files_and_warnings(project, keys):
    project.write("cases.toml", f'[suite.S.cases]\nc = {{ {keys}, dtype = "float16" }}')
    how = {"cwd": project / "", "env": ENVIRONMENT, "capture_output": True, "text": True, "check": True}
    alone, shared = (
        subprocess.run([sys.executable, "-c", EAGER, "gen", "-q", "-j", jobs, "-o", jobs], **how) for jobs in "14"
    )
    assert int(alone.stdout.split()[-1]) == 0 and int(shared.stdout.split()[-1]) >= 4
    assert tree(project / "1") == tree(project / "4")
    assert alone.stderr == shared.stderr and ("dropped term" in shared.stderr) == ("accumulate" in keys)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_that_fails_gives_none_and_leaves_no_process():
    def work(number):
        return os.getpid(), bytes([1 // number]) * 3_000_000

    with forked(work, 2) as ask:
        answers = Crew(2).map(ask, [1, 1, 1, 1])
        assert ask(0) is None
    assert {data for _, data in answers} == {b"\1" * 3_000_000}
    for child, _ in answers:
        with pytest.raises(ProcessLookupError):
            os.kill(child, 0)


def test_the_command_holds_blas_to_one_thread(project):
    """Its own threads would fight ours for the cores. NumPy reads the setting only while it loads."""
    project.write("cases.toml", '[suite.S.cases]\nc = { op = "matmul", m = 2, k = 3, n = 4 }')
    program = """
import atexit, sys, threadpoolctl
import goldenctl.cli.app
assert "numpy" not in sys.modules
atexit.register(lambda: print(max((each["num_threads"] for each in threadpoolctl.threadpool_info()), default=1)))
goldenctl.cli.main()
"""
    environment = ENVIRONMENT | dict.fromkeys(ONE_BLAS_THREAD, "2")
    command = [sys.executable, "-c", program, "gen", "-q"]
    done = subprocess.run(command, cwd=project / "", env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split()[-1] == "1"
