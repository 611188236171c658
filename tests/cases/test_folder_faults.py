"""Kills, races, full disks and other people's files, through the real command."""

import fcntl
import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import goldenctl
from goldenctl.cases.folder.root import BusyError, Root
from tests.helpers import COMMAND, ENVIRONMENT, tree

# Runs commands in forks of one loaded interpreter, and signals each at its nth change to the file system.
KILLER = """
import os, sys
import goldenctl.api.folders, goldenctl.cli.app, goldenctl.cases.generate.script_job, goldenctl.report.listings
from goldenctl.cli import main
for line in sys.stdin:
    number, left, *sys.argv[1:] = line.split()
    left = [int(left)]
    def step():
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), int(number))
    def audit(event, args):
        if event in ("os.remove", "os.rename", "os.mkdir", "os.rmdir") or (event == "open" and args[2] & os.O_CREAT):
            step()
    if os.fork() == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.addaudithook(audit)
        pwrite = os.pwrite
        os.pwrite = lambda *args: (step(), pwrite(*args))[1]
        try:
            main()
        except SystemExit as stop:
            os._exit(stop.code)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
SLOW_SCRIPT = """
    import os, time
    from golden_register import GoldenRegister

    @GoldenRegister.reg_golden_func("Slow.case")
    def make(case_name, output):
        (output / "y.bin").write_bytes(b"half")
        if os.environ.get("HANG"):
            with open("pids", "w") as file:
                print(os.getpid(), os.getppid(), file=file)
            time.sleep(60)
        return True
"""


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_killed_at_200_random_points(matmuls):
    catalog = matmuls / "cases.toml"
    catalog.write_text(catalog.read_text().replace("two = {", 'two = { file_layout = "classic",'))
    matmuls.gen()
    undisturbed, chance, outcomes = tree(matmuls / "golden"), random.Random(0), set()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environment = {**ENVIRONMENT, "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", KILLER], cwd=matmuls.path, env=environment, text=True, **pipes
    ) as killer:
        for _ in range(200):
            command, most = chance.choice([("gen --force", 70), ("clean", 32)])
            print(
                int(chance.choice([signal.SIGKILL, signal.SIGINT])),
                chance.randint(1, most),
                command,
                file=killer.stdin,
                flush=True,
            )
            assert int(killer.stdout.readline()) in (-signal.SIGKILL, 130)
            for case in matmuls.check().cases:
                outcomes.add(case.status)
                assert not case.passed or all(
                    undisturbed[f"{case.name}/{k}"] == v for k, v in tree(matmuls / "golden" / case.name).items()
                )
            assert not any(made.warnings for made in matmuls.gen())
            assert tree(matmuls / "golden") == undisturbed
            assert sorted(os.listdir(matmuls / "golden")) == ["S.int", "S.one", "S.two"]
    assert outcomes == {"pass", "error"}


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and " Z " not in status.read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_no_litter(project, number):
    project.write("s/slow.py", SLOW_SCRIPT)
    process = project.start("gen", "-p", "s", env={"HANG": "1"})
    wait_for(lambda: (project / "pids").exists() and (project / "pids").read_text())
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    wait_for(lambda: not any(map(is_alive, (project / "pids").read_text().split())))
    project.write("out/Slow.case/y.bin", "half")
    project.write("golden/Slow.case/notes.txt", "mine")
    assert "incomplete" in project.run("check", "out", "golden", "--dtype", "int8", status=2).stderr
    unproven = [".moved-aside/Slow.case/y.bin"] if number == signal.SIGKILL else []  # Nothing took its checksum.
    assert project.run("gen", "-p", "s").stderr.count("moved golden") == 1 + len(unproven)
    assert sorted(tree(project / "golden")) == [
        ".moved-aside/Slow.case/notes.txt",
        *unproven,
        "Slow.case/.goldenctl-files",
        "Slow.case/y.bin",
    ]


def kill_in_script(project):
    process = project.start("gen", "-p", "s", env={"HANG": "1"})
    wait_for(lambda: (project / "pids").exists() and (project / "pids").read_text())
    process.kill()
    process.communicate(timeout=30)
    wait_for(lambda: not any(map(is_alive, (project / "pids").read_text().split())))


@pytest.mark.parametrize("command", [("clean",), ("gen", "-p", "s"), ("gen", "-f", "other.toml")])
def test_other_bytes_in_a_killed_scripts_case_are_moved_aside(project, command):
    project.write("s/slow.py", SLOW_SCRIPT)
    project.write("other.toml", 'suite.Slow.cases.case = { op = "exp", shape = [2] }')
    kill_in_script(project)
    project.write("golden/Slow.case/y.bin", "mine")
    project.write("golden/Slow.case/below/z.bin", "also")
    assert project.run(*command).stderr.count("moved golden") == 2
    assert tree(project / "golden/.moved-aside") == {"Slow.case/y.bin": b"mine", "Slow.case/below/z.bin": b"also"}


def test_an_index_that_was_made_since_the_kill_is_still_ours(project):
    script = SLOW_SCRIPT.replace("Slow.case", "Run/Slow.case").replace("output):", "output, case_index=None):")
    project.write("s/slow.py", script)
    kill_in_script(project)
    project.run("gen", "-p", "s", "Run/Slow.case/1")
    project.run("gen", "-p", "s", "Run/Slow.case")
    assert tree(project / "golden/.moved-aside") == {"Run/Slow.case/y.bin": b"half"}


def test_ctrl_c_ends_a_long_matmul(project):
    project.write(
        "cases.toml", 'suite.S.cases.c = { op = "attention", batch = 1, heads = 64, q_len = 8192, head_dim = 32 }'
    )
    process = project.start("gen")
    wait_for((project / "golden/S.c/out_golden.allow").exists)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert (process.returncode, project.states()) == (130, {"S.c": "stale"})


@pytest.fixture
def many(project):
    project.write(
        "cases.toml", f'[suite.S.cases."c{{m}}"]\nop = "matmul"\nk = 300\nn = 500\nsweep.m = {list(range(1, 25))}'
    )
    for made in project.gen(output="undisturbed"):
        project.dump(made.name, goldenctl.load(project / "undisturbed" / made.name).outputs["c"])
    return project


def test_eight_at_once_build_each_case_once(many):
    outputs = [process.communicate(timeout=120)[0] for process in [many.start("gen") for _ in range(8)]]
    built = [line.split()[-1] for output in outputs for line in output.splitlines() if line.startswith("built")]
    assert len(built) == len(set(built)) == 24
    assert tree(many / "golden") == tree(many / "undisturbed")


def test_check_and_clean_among_them(many):
    many.gen()
    commands = [("gen", "--force"), ("clean",), ("gen",), ("check", "out", "golden", "--json")] * 4
    for command, process in [(command, many.start(*command)) for command in commands]:
        out, err = process.communicate(timeout=120)
        if command[0] == "check":
            assert {case["status"] for case in json.loads(out)["cases"]} <= {"pass", "error"}
        else:
            assert (process.returncode, "moved" in err) == (0, False), err
    many.gen()
    assert tree(many / "golden") == tree(many / "undisturbed")


def in_own_mounts(project, script):
    """Runs shell lines where they may mount things unseen by anyone else."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run(
        [*unshare, "mount -t tmpfs none ."], cwd=project.path, capture_output=True, check=False
    ).returncode:
        pytest.skip("this system allows no private mounts")
    return subprocess.run(
        [*unshare, script], cwd=project.path, env=ENVIRONMENT, capture_output=True, text=True, check=False
    )


def test_a_read_only_folder_checks_and_is_fresh_but_is_not_written(matmuls):
    mount = "cp -r golden ro; mount --bind ro ro; mount -o remount,ro,bind ro; "
    done = in_own_mounts(
        matmuls, mount + "goldenctl check out ro; goldenctl gen -o ro; goldenctl gen -q -o ro --seed 1"
    )
    assert ("PASSED" in done.stdout, "3 already fresh" in done.stdout, done.returncode) == (True, True, 2)
    assert done.stderr.splitlines()[1:] == ["error: cannot write to ro: ro is read-only"]


def test_a_full_disk(project):
    mount = "mkdir -p small; mount -t tmpfs -o size=64k,nr_inodes=12 none small; "
    for pattern, words in (("MlpTest.*", "not enough disk space"), ("TestApiReduceProd.*", "No space left")):
        done = in_own_mounts(project, f"{mount} goldenctl gen -q -o small '{pattern}'")
        assert (done.returncode, len(done.stderr.splitlines()), words in done.stderr) == (2, 1, True)


def test_a_run_that_cannot_fit_is_refused_before_it_writes(project):
    project.write(
        "cases.toml",
        '[suite.S.cases."c{m}"]\nop = "matmul"\nk = 500000\nn = 500000\nsweep.m = ' + str(list(range(1, 999))),
    )
    assert "not enough disk space" in project.run("gen", status=2).stderr
    assert not (project / "golden").exists()


def test_a_failed_write_leaves_the_case_incomplete_and_the_others_whole(matmuls):
    matmuls.write("cases.toml", (matmuls / "cases.toml").read_text().replace("k = 40", "k = 4000"))
    done = matmuls.run(
        "gen", "--force", status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    )
    assert "a.bin: File too large" in done.stderr
    assert [case.status for case in matmuls.check().cases] == ["pass", "error", "pass"]


def test_a_file_where_the_root_should_be(project):
    project.write("golden", "mine")
    for command in (("gen", "TestApi*"), ("gen", "TestApi*", "-o", "golden/below"), ("clean",)):
        (line,) = project.run(*command, status=2).stderr.splitlines()
        assert "is a file, not a folder" in line


def test_what_is_in_the_way_is_moved_aside_and_links_are_not_followed(matmuls):
    matmuls.run("clean")
    matmuls.write("outside/a.bin", "outside")
    matmuls.write("golden/S.one/a.bin", "mine")
    matmuls.write("golden/S.one/notes.txt", "notes")
    (matmuls / "golden/S.one/b.bin").symlink_to(matmuls / "outside/a.bin")
    (matmuls / "golden/S.two").symlink_to(matmuls / "outside")
    matmuls.write("golden/S.int", "a file")
    assert matmuls.run("gen").stderr.count("which goldenctl did not write") == 4
    matmuls.run("check", "out", "golden")
    (matmuls / "golden/S.two/a.bin").unlink()
    (matmuls / "golden/S.two/a.bin").symlink_to(matmuls / "outside/a.bin")
    matmuls.run("gen", "--clean")
    matmuls.run("clean")
    assert tree(matmuls / "outside") == {"a.bin": b"outside"}
    assert {b"mine", b"notes", b"a file"} <= set(tree(matmuls / "golden").values())


def test_clean_does_not_follow_a_link_to_other_goldens(matmuls):
    (matmuls / "links").mkdir()
    (matmuls / "links/S.one").symlink_to(matmuls / "golden/S.one")
    matmuls.run("check", "out", "links", "S.one")
    matmuls.run("clean", "-o", "links")
    matmuls.run("check", "out", "golden")


@pytest.mark.parametrize("file", [".goldenctl-files", "golden_desc.json"])
def test_a_record_that_points_outside_is_an_error(matmuls, file):
    path = matmuls / "golden/S.one" / file
    path.write_text(path.read_text().replace('"a.bin"', '"../../cases.toml"'))
    assert "../../cases.toml" in matmuls.run("clean", status=2).stderr
    matmuls.run("gen", "--force", status=None)
    assert (matmuls / "cases.toml").exists()


def test_a_rebuild_does_not_write_through_a_hard_link(matmuls):
    subprocess.run(["cp", "-al", "golden", "snapshot"], cwd=matmuls.path, check=True)
    before = tree(matmuls / "snapshot")
    subprocess.run([*COMMAND, "gen", "-q", "--seed", "9"], cwd=matmuls.path, check=True)
    assert tree(matmuls / "snapshot") == before != tree(matmuls / "golden")


def test_a_name_that_was_claimed_but_never_written_is_not_ours(matmuls):
    matmuls.write("golden/S.int/c_golden.allow", "mine")
    matmuls.run("clean")
    assert tree(matmuls / "golden") == {"S.int/c_golden.allow": b"mine"}


MINE = bytes(range(256)) * 5  # as long as a.bin of S.one


@pytest.mark.parametrize("command", [("gen",), ("gen", "--force"), ("clean",)])
@pytest.mark.parametrize("lost", [None, "golden_desc.json", ".goldenctl-files"])
def test_other_bytes_under_our_name_are_moved_aside(matmuls, command, lost):
    matmuls.write("golden/S.one/a.bin", MINE)
    if lost:
        (matmuls / "golden/S.one" / lost).unlink()
    assert matmuls.run(*command).stderr.count("moved golden") == 1
    assert tree(matmuls / "golden/.moved-aside") == {"S.one/a.bin": MINE}


def test_other_bytes_in_a_killed_case_are_moved_aside(project):
    project.write(
        "cases.toml", 'suite.S.cases.c = { op = "attention", batch = 1, heads = 64, q_len = 8192, head_dim = 32 }'
    )
    process = project.start("gen")
    wait_for((project / "golden/S.c/out_golden.bin").exists)
    process.kill()
    process.communicate()
    project.write("golden/S.c/out_golden.bin", MINE)
    project.run("clean")
    assert tree(project / "golden") == {".moved-aside/S.c/out_golden.bin": MINE}


def test_other_bytes_in_a_scripts_case_are_moved_aside(project):
    project.write("s/slow.py", SLOW_SCRIPT)
    for command in (("gen", "-p", "s"), ("clean",)):
        project.run("gen", "-p", "s")
        project.write("golden/Slow.case/y.bin", "mine")
        project.run(*command)
    assert list(tree(project / "golden").values()) == [b"mine", b"mine"]


def test_a_file_that_a_case_reads_is_kept(project):
    first = project.case('op = "exp", shape = [8]')
    reader = '[suite.S.cases]\nreader = { op = "neg", shape = [8], inputs.x.file = "golden/S.c/y_golden.bin" }\n'
    project.write("cases.toml", reader + 'c = { op = "exp", shape = [8], inputs.x.file = "golden/S.c/x.bin" }')
    assert "keep that file elsewhere" in project.run("gen", status=2).stderr
    project.write("cases.toml", reader + 'c = { op = "exp", shape = [8], inputs.x.fill = 0 }')
    assert "which a case reads" in project.run("gen").stderr
    assert goldenctl.load(project / "golden/S.reader").outputs["y"].tolist() == [-1] * 8
    project.run("clean")
    assert set(tree(project / "golden").values()) == {first.outputs["y"].tobytes(), b"\0\0\x80?" * 8}


def test_a_lock_that_its_holder_renamed_away_is_not_held(tmp_path):
    """NFS renames an open file that is unlinked."""
    root = Root(tmp_path)
    with root.locked("S.c"):
        (lock,) = root.home.glob("*.lock")
    holder = lock.open("w")
    fcntl.flock(holder, fcntl.LOCK_EX)

    def let_go(_):
        lock.rename(lock.with_name(".nfs0001"))
        holder.close()

    with root.locked("S.c", let_go), pytest.raises(BusyError), root.locked("S.c", None):
        pass
