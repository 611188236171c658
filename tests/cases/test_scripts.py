"""GoldenRegister scripts, run as PyPTO's driver runs them."""

import json
import os
import shutil

import numpy as np
import pytest

from tests.helpers import tree

HEADER = """
import os, random, sys
from pathlib import Path
import numpy as np
from golden_register import GoldenRegister
HERE = Path(__file__).parent
with open(HERE.parent / "imports.log", "a") as log:
    print(Path(__file__).stem, file=log)
"""
PLAIN = """
from helper import SIZE

@GoldenRegister.reg_golden_func(case_names=["A.one", "A.two"], version=3)
def make(case_name, output):
    assert not os.listdir(output) and "torch" not in sys.modules
    count = SIZE + int((HERE.parent / "table.txt").read_text())
    (np.random.rand(count) + random.random()).astype("f4").tofile(output / "x.bin")
    np.arange(count, dtype="f2").tofile(output / "y_golden.bin")
    return True
"""
INDEXED = """
@GoldenRegister.reg_golden_func("Run/B.each")
def make(case_name: str, output: Path, case_index: int = None):
    for index in range(3) if case_index is None else [case_index]:
        folder = output / str(index) if case_index is None else output
        folder.mkdir(exist_ok=True)
        np.int32([index]).tofile(folder / "out.bin")
    return True
"""


@pytest.fixture
def scripts(project):
    files = {
        "s/plain.py": HEADER + PLAIN,
        "s/indexed.py": HEADER + INDEXED,
        "s/helper.py": "SIZE = 4",
        "table.txt": "2",
    }
    for name, text in files.items():
        project.write(name, text)
    return project


def add(project, name, body, options=""):
    project.write(
        f"s/{name}.py",
        f'{HEADER}\n@GoldenRegister.reg_golden_func("C.{name}"{options})\ndef make(case_name, output):\n    {body}\n',
    )


def gen(project, *arguments, **options):
    return project.run("gen", "--path=s", *arguments, **options)


def test_the_old_drivers_command_line(scripts):
    assert "Other.test" in gen(scripts, "-o=g", "-c=A.one:Other.test", status=2).stderr
    gen(scripts, "-o=g", "-c=A.one:Run/B.each/2:Other.test", "--job_num", "2", "--allow-unknown")
    assert {name for name in tree(scripts / "g") if name.endswith(".bin")} == {
        "A.one/x.bin",
        "A.one/y_golden.bin",
        "Run/B.each/2/out.bin",
    }
    assert json.loads((scripts / "g/A.one/golden_desc.json").read_text())["version"] == 3
    assert sorted(os.listdir(scripts / "s")) == ["helper.py", "indexed.py", "plain.py"]
    assert "1 built" in gen(scripts, "-o=g", "-c=A.one", "--clean").stdout
    assert (scripts / "g/Run/B.each/2/golden_desc.json").exists()


@pytest.mark.parametrize("ending", ["", "/", "*", "/*"])
def test_a_parameterised_name_makes_every_index(scripts, ending):
    gen(scripts, f"Run/B.each{ending}")
    assert [np.fromfile(scripts / f"golden/Run/B.each/{index}/out.bin", "i4").item() for index in range(3)] == [0, 1, 2]
    assert "moved" not in gen(scripts, "Run/B.each/1").stderr + gen(scripts, "Run/B.each").stderr
    (scripts / "golden/Run/B.each/2/out.bin").unlink()
    assert scripts.states("-p", "s", "Run*") == {"Run/B.each": "stale"}
    assert "Run/B.each" not in scripts.states("-p", "s", "--exclude", f"Run/B.each{ending}")


def test_bytes_do_not_depend_on_order_or_workers(scripts):
    add(scripts, "late", 'import torch; return (output / "t.bin").write_bytes(torch.rand(4).numpy().tobytes())')
    gen(scripts, "-j2")
    for name in ("C.late", "A.two", "*"):
        gen(scripts, "-o", "other", "-j1", name)
    files = tree(scripts / "golden")
    assert files == tree(scripts / "other")
    assert files["A.one/x.bin"] != files["A.two/x.bin"]
    gen(scripts, "--seed", "1", "C.late")
    assert (scripts / "golden/C.late/t.bin").read_bytes() != files["C.late/t.bin"]


def test_after_the_first_run_nothing_is_imported(scripts):
    gen(scripts)
    (scripts / "imports.log").unlink()
    assert "0 built, 3 already fresh" in gen(scripts).stdout
    assert set(scripts.states("--path", "s").values()) == {"fresh"}
    assert not (scripts / "imports.log").exists()


@pytest.mark.parametrize(
    ("file", "text"), [("s/helper.py", "SIZE = 5"), ("table.txt", "3"), ("s/plain.py", HEADER + PLAIN + "#")]
)
def test_what_a_script_read_makes_it_stale(scripts, file, text):
    gen(scripts)
    scripts.write(file, text)
    assert scripts.states("-p", "s") == {"A.one": "stale", "A.two": "stale", "Run/B.each": "fresh"}


def test_a_moved_checkout_stays_fresh(scripts, tmp_path_factory):
    gen(scripts)
    moved = shutil.copytree(scripts.path, tmp_path_factory.mktemp("elsewhere") / "tree")
    assert "0 built" in gen(scripts, cwd=moved).stdout


def test_timeout_and_the_last_registration(scripts):
    add(scripts, "always", "return True", ", timeout=0")
    add(scripts, "later", "return True", ", timeout=1000")
    scripts.write(
        "s/zz.py",
        HEADER + 'GoldenRegister.reg_golden_func("A.one")(lambda case_name, output: (output / "z").write_text("z"))',
    )
    gen(scripts)
    assert scripts.states("-p", "s", "C.*") == {"C.always": "stale", "C.later": "fresh"}
    assert (scripts / "golden/A.one/z").exists()


def test_a_bad_script_costs_only_its_own_cases(scripts):
    bodies = {"raises": 'print("clue"); 1 / 0', "falsy": "return None", "exits": "sys.exit(0)", "dies": "os._exit(0)"}
    for name, body in {**bodies, "crashes": '(output / "half.bin").write_text("x"); os.abort()'}.items():
        add(scripts, name, body)
    add(scripts, "unloadable", "return True\nimport no_such_module")
    scripts.write("s/garbled.py", "def (")
    errors = gen(scripts, status=1).stderr
    assert all(
        words in errors
        for words in (
            "clue",
            "ZeroDivisionError",
            "returned None",
            "exit(0)",
            "SIGABRT",
            "no_such_module",
            "garbled.py",
        )
    )
    assert [name for name, state in scripts.states("-p", "s").items() if state == "fresh"] == [
        "Run/B.each",
        "A.one",
        "A.two",
    ]
    gen(scripts, "A.one")
    gen(scripts, "C.unloadable", "--allow-unknown", status=1)
    scripts.write("out/C.crashes/half.bin", "x")
    assert "incomplete" in scripts.run("check", "out", "golden", "C.crashes", "--dtype", "int8", status=2).stderr


def test_files_of_the_old_driver_are_moved_aside(scripts):
    scripts.write("golden/A.one/x.bin", "old")
    scripts.write("golden/A.one/sub/notes.txt", "mine")
    scripts.write("golden/A.one/golden_desc.json", '{"version": 3, "timestamp": 1}')
    add(scripts, "beside", 'return (output.parent / "shared.bin").write_text("beside")')
    assert gen(scripts).stderr.count("moved golden") == 3
    scripts.run("clean")
    assert tree(scripts / "golden") == {
        ".moved-aside/A.one/x.bin": b"old",
        ".moved-aside/A.one/sub/notes.txt": b"mine",
        "shared.bin": b"beside",
    }


def test_a_catalog_takes_over_case_by_case(scripts):
    gen(scripts)
    scripts.write("cases.toml", 'scripts = ["s"]\nsuite.A.cases.one = { op = "exp", shape = [2] }')
    sources = {case["name"]: os.path.basename(case["source"]) for case in scripts.json("list")}
    assert sources == {"A.one": "cases.toml", "A.two": "plain.py", "Run/B.each": "indexed.py"}
    assert "1 built, 2 already fresh" in scripts.run("gen").stdout


def test_check_pairs_files_by_name(scripts):
    gen(scripts)
    for index in range(3):
        scripts.dump(f"Run/B.each/{index}", np.int32([index % 2]), "out.bin")
    assert [case.status for case in scripts.check("Run/B.each", dtype="int32").cases] == ["pass", "pass", "fail"]
    scripts.write("out/A.one/x.bin", (scripts / "golden/A.one/x.bin").read_bytes())
    assert scripts.check("A.one", dtype="float32").exit_status == 1  # Its input alone proves nothing.
    scripts.dump("A.one", np.arange(6, dtype="f2"), "y.bin")
    assert scripts.check("A.one").exit_status == 2
    scripts.run("check", "out", "golden", "A.one", "--dtype", "float32", "--dtype", "y_golden.bin=fp16")
    scripts.write("golden/A.one/y_golden.bin", bytes(12))
    scripts.dump("A.one", np.zeros(6, "f2"), "y.bin")
    assert "altered" in scripts.run("check", "out", "golden", "A.one", "--dtype", "fp16", status=2).stderr


def test_goldens_in_subfolders_are_guarded_like_any_other(scripts):
    add(scripts, "ranks", '(output / "r0").mkdir(); return (output / "r0/y_golden.bin").write_bytes(b"abcd")')
    gen(scripts, "C.ranks")
    shutil.copytree(scripts / "golden", scripts / "out")
    assert scripts.check(dtype="int8").cases[0].status == "missing"
    scripts.write("golden/C.ranks/r0/y_golden.bin", "abce")
    dump = scripts.write("y.bin", "abce")
    assert "altered" in scripts.run("check", dump, "golden/C.ranks/r0/y_golden.bin", "--dtype", "int8", status=2).stderr


def test_every_golden_of_a_script_is_required(scripts):
    body = 'global f; f = open(output / "y_golden.bin", "wb"); f.write(b"ab"); os.symlink("y_golden.bin", output / "golden_y.bin"); return 1'
    add(scripts, "two", body)
    gen(scripts, "C.two:Run/B.each")
    scripts.write("out/C.two/y_golden.bin", "ab")
    assert [output.status for output in scripts.check("C.two", dtype="int8").cases[0].outputs] == ["missing", "pass"]
    shutil.rmtree(scripts / "golden/Run/B.each/2")
    assert scripts.check("Run/B.each/2").exit_status == 2
    scripts.run("clean")
    assert os.listdir(scripts / "golden") == []


def test_a_helper_that_now_comes_from_elsewhere_makes_a_case_stale(scripts):
    (scripts / "s/helper.py").unlink()
    scripts.write("h1/helper.py", "SIZE = 1")
    scripts.write("h2/helper.py", "SIZE = 2")
    gen(scripts, "-p", "h1")
    assert scripts.states("-p", "s", "-p", "h2") == {"A.one": "stale", "A.two": "stale", "Run/B.each": "fresh"}
