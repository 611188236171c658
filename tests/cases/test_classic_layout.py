"""Cases whose files lie in subfolders, as those of Ascend C's samples do."""

import os
import random
import shutil

import numpy as np
import pytest

import goldenctl
from goldenctl import GoldenctlError
from tests.helpers import statuses, tree

ADD = 'op = "add", shape = [4, 8]'
CLASSIC = f'{ADD}, file_layout = "classic"'


def tensor_files(project):
    return sorted(name for name in tree(project / "golden/S.c") if name.endswith(".bin"))


def sum_of_inputs(project):
    x1, x2 = (np.fromfile(project / f"golden/S.c/input/{name}.bin", np.float32) for name in ("x1", "x2"))
    return x1 + x2


def test_one_key_lays_out_a_suite(project):
    project.write(
        "cases.toml",
        """
        [suite.S]
        file_layout = "classic"
        shape = [4, 8]
        [suite.S.cases]
        c = { op = "add", inputs.x1.bin_file = "input/input_x.bin", inputs.x2.scalar = 2, extra_inputs.tiling.shape = [2] }
        top = { op = "topk", k = 2 }
        flat = { op = "abs", file_layout = "flat" }
        """,
    )
    project.gen()
    assert sorted(name for name in tree(project / "golden") if name.endswith(".bin")) == [
        "S.c/input/input_x.bin",
        "S.c/input/tiling.bin",
        "S.c/output/golden.bin",
        "S.flat/x.bin",
        "S.flat/y_golden.bin",
        "S.top/input/x.bin",
        "S.top/output/golden_indices.bin",
        "S.top/output/golden_values.bin",
    ]
    assert set(project.states().values()) == {"fresh"}


@pytest.mark.parametrize("seed", range(4))
def test_the_place_of_a_file_changes_neither_its_bytes_nor_the_verdict(project, seed):
    draw, keys = random.Random(seed), 'op = "matmul", dtype = "float16", m = 5, k = 40, n = 7'
    flat = project.case(keys)
    files = {
        name: "/".join([*draw.choices(["in", "a b", "输出"], k=draw.randint(1, 3)), f"{name}.bin"]) for name in "abc"
    }
    sides = {"a": "inputs", "b": "inputs", "c": "outputs"}
    project.case(", ".join([keys, *(f'{sides[name]}.{name}.bin_file = "{file}"' for name, file in files.items())]))
    assert tensor_files(project) == sorted(files.values())
    for name, array in {**flat.inputs, **flat.outputs}.items():
        assert (project / "golden/S.c" / files[name]).read_bytes() == array.tobytes()
    for factor, status in ((1, "pass"), (1.01, "fail")):
        project.dump("S.c", project.product("S.c") * np.float16(factor))
        assert statuses(project.check()) == {"S.c": status}
    project.run("clean")
    assert not (project / "golden/S.c").exists()


@pytest.mark.parametrize("out", ["out", "golden"])
def test_the_dump_has_the_classic_name(project, out):
    project.case(CLASSIC)
    assert statuses(goldenctl.check(project / out, project / "golden")) == {"S.c": "missing"}
    for offset, status in ((0, "pass"), (1, "fail")):
        project.write(f"{out}/S.c/output/output.bin", (sum_of_inputs(project) + offset).tobytes())
        assert statuses(goldenctl.check(project / out, project / "golden")) == {"S.c": status}


def test_a_copy_of_the_folder_is_no_dump(project):
    project.case(CLASSIC)
    shutil.copytree(project / "golden", project / "out")
    assert statuses(project.check()) == {"S.c": "missing"}


def test_a_changed_file_is_stale_and_is_kept(project):
    project.case(CLASSIC)
    before = tree(project / "golden/S.c")
    project.dump("S.c", sum_of_inputs(project), "y.bin")
    project.write("golden/S.c/input/x1.bin", b"mine")
    assert project.states() == {"S.c": "stale"}
    assert "x1.bin was altered" in project.check().cases[0].outputs[0].message
    project.gen()
    assert tree(project / "golden/S.c") == before
    assert tree(project / "golden/.moved-aside") == {"S.c/input/x1.bin": b"mine"}


def test_other_peoples_files_stay_or_are_moved_aside(project):
    project.write("golden/S.c/input", b"a file where a folder belongs")
    project.write("golden/S.c/output/golden.bin", b"an old golden")
    project.write("golden/S.c/output/output.bin", b"a dump")
    project.case(CLASSIC)
    assert tree(project / "golden/.moved-aside") == {
        "S.c/input": b"a file where a folder belongs",
        "S.c/output/golden.bin": b"an old golden",
    }
    (cleaned,) = goldenctl.clean(None, project / "golden")
    assert cleaned.kept == 1
    assert tree(project / "golden/S.c") == {"output/output.bin": b"a dump"}
    assert os.listdir(project / "golden/S.c") == ["output"]


@pytest.mark.parametrize("command", [["clean"], ["gen", "--force"]])
def test_nothing_is_written_or_removed_through_a_link(project, command):
    project.case(f'{CLASSIC}, inputs.x2.bin_file = "input/empty/x2.bin"')
    (project / "golden/S.c/input").rename(project / "elsewhere")
    (project / "elsewhere/empty/x2.bin").unlink()
    (project / "golden/S.c/input").symlink_to(project / "elsewhere")
    before = tree(project / "elsewhere")
    project.run(*command)
    assert tree(project / "elsewhere") == before
    assert (project / "elsewhere/empty").is_dir()
    assert (project / "golden/.moved-aside/S.c/input").is_symlink() == (command[0] == "gen")


def test_another_layout_leaves_no_empty_folders(project):
    project.case(CLASSIC)
    (project / "golden/S.c/output/golden.bin").write_bytes(b"mine")
    project.case(ADD)
    assert not [path for path in (project / "golden/S.c").iterdir() if path.is_dir()]


def test_a_case_may_not_read_what_it_writes(project):
    project.case(CLASSIC)
    project.write("cases.toml", f'suite.S.cases.c = {{ {CLASSIC}, inputs.x2.file = "golden/S.c/input/x1.bin" }}')
    done = project.run("gen", status=2)
    assert "which it would also write" in " ".join((done.stdout + done.stderr).split())


def test_one_file_is_shown_and_checked_by_its_case(project):
    project.case(CLASSIC)
    (shown,) = project.json("show", "golden/S.c/input/x1.bin")
    assert (shown["name"], shown["tensor"]) == ("x1", "float32[4x8]")
    dump = project.write("y.bin", sum_of_inputs(project).tobytes())
    (output,) = goldenctl.check(dump, project / "golden/S.c/output/golden.bin").cases[0].outputs
    assert (output.status, output.rule.split()[0].rstrip(":,")) == ("pass", "derived")


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("input/../../x.bin", "stays inside"),
        ("input/.x.bin", "hidden"),
        (".input/x.bin", "hidden"),
        ("0/x.bin", "case of its own"),
        ("input/config.json", "case of its own"),
        ("Input/X2.bin", "two files"),
        ("output", "both a file and a folder"),
        ("config.json/x.bin", "both a file and a folder"),
    ],
)
def test_bad_names(project, file, words):
    with pytest.raises(GoldenctlError, match=words):
        project.case(f'{CLASSIC}, inputs.x1.bin_file = "{file}"')
