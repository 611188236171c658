"""Every selected golden output ends as compared, missing or an error."""

import json
import os
import random
import shutil

import ml_dtypes
import numpy as np
import pytest

import goldenctl
from goldenctl import GoldenctlError
from tests.helpers import statuses

RAMP = np.arange(1, 65, dtype=np.float32)
SCRIPT = """
import numpy as np
from golden_register import GoldenRegister

def maker(files):
    def make(case_name, output, case_index=None):
        for folder in [output / "0", output / "1"] if "/" in case_name else [output]:
            for number, file in enumerate(files):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (np.arange(1, 65, dtype="f4") * (number + 1)).tofile(folder / file)
        return True
    return make

for name, files in {cases}.items():
    GoldenRegister.reg_golden_func(name)(maker(files))
"""
# A case's inputs, and the dump of each of its outputs.
LAYOUTS = [
    (["x.bin"], {"y_golden.bin": "y.bin"}),
    (["input0.bin"], {"output0.bin": "output0.bin", "output1.bin": "output1_out.bin"}),
    ([], {"res.bin": "res.bin", "idx.bin": "idx_npu.bin"}),
    (["x.bin"], {"golden_y.bin": "y.bin", "z_golden.data": "z.data", "rank/1/w_golden.bin": "rank/1/w.bin"}),
]


def scripted(project, **cases):
    project.write("s/make.py", SCRIPT.format(cases={f"T.{name}": files for name, files in cases.items()}))
    project.run("gen", "-p", "s")


def random_tree(project, chance):
    """Returns the golden file of each dump."""
    generated = [f"{chance.choice(['G', 'Deep/er/G'])}.c{number}" for number in range(chance.randint(0, 2))]
    scripts = {f"{chance.choice(['T', 'Run/T'])}.c{n}": chance.choice(LAYOUTS) for n in range(chance.randint(0, 2))}
    places = ["", "B.c", "G.hand", "B.p/7", "a/b/c/d/e/f/g/h/i/j/k", "Run/B.c", "Deep/B.c"]
    bare = {place: chance.choice(LAYOUTS) for place in chance.sample(places, chance.randint(1, 3))}
    tables = (
        f'[suite."{name.split(".")[0]}".cases.{name.split(".")[1]}]\nop = "abs"\nshape = [9]' for name in generated
    )
    project.write("cases.toml", 'scripts = ["s"]\n' * bool(scripts) + "\n".join(tables))
    project.write("s/make.py", SCRIPT.format(cases={name: [*each[0], *each[1]] for name, each in scripts.items()}))
    project.gen(allow_unknown=True)
    folders = {name: ([], {"y_golden.bin": "y.bin"}) for name in generated} | bare
    for name, layout in scripts.items():
        folders |= dict.fromkeys([f"{name}/0", f"{name}/1"] if "/" in name else [name], layout)
    for place, (inputs, outputs) in bare.items():
        for number, file in enumerate([*inputs, *outputs]):
            project.write(f"golden/{place}/{file}", (RAMP + number).tobytes())
    return {
        project / f"out/{name}/{dump}": project / f"golden/{name}/{file}"
        for name, (_, outputs) in folders.items()
        for file, dump in outputs.items()
    }


@pytest.mark.parametrize("seed", range(16))
def test_a_spoilt_or_missing_dump_never_passes_in_a_random_tree(project, seed):
    dumps = random_tree(project, random.Random(seed))
    near = {
        dump: (np.fromfile(golden, "f4") * np.float32(1 if "/G.c" in str(dump) else 1.000001))
        for dump, golden in dumps.items()
    }
    for dump, values in near.items():
        project.write(dump, values.tobytes())
    assert project.check(dtype="float32").exit_status == 0
    for dump, values in near.items():
        dump.write_bytes((values + np.float32(1)).tobytes())
        assert project.check(dtype="float32").exit_status == 1, dump
        dump.unlink()
        assert project.check(dtype="float32").exit_status != 0, dump
        if dump.parent != project / "out":
            dump.parent.rename(project / "away")
            assert project.check(dtype="float32").exit_status != 0, dump
            (project / "away").rename(dump.parent)
        dump.write_bytes(values.tobytes())


def test_unknown_files_without_a_dump_are_asked_about(project):
    scripted(project, c=["x.bin", "res.bin", "log.txt"])
    assert statuses(project.check(dtype="float32")) == {"T.c": "missing"}
    project.dump("T.c", RAMP, "x.bin")
    assert "--outputs" in project.run("check", "out", "golden", "--dtype", "float32", status=2).stderr
    assert statuses(project.check(dtype="float32", outputs="res")) == {"T.c": "missing"}
    (project / "out/T.c/x.bin").unlink()
    project.dump("T.c", RAMP * 2, "res.bin")
    assert project.check(dtype="float32").exit_status == 2
    for option in ("--outputs=res", "--outputs=r*.bin", "--ignore=x"):
        project.run("check", "out", "golden", "--dtype", "float32", option)


def test_inputs_alone_are_no_case_to_pass(project):
    scripted(project, c=["input0.bin", "input1.bin"])
    project.dump("T.c", RAMP, "input0.bin")
    assert project.check(dtype="float32").exit_status == 2


def test_a_golden_that_was_added_to_a_generated_case_counts(matmuls):
    matmuls.write("golden/S.one/mine.bin", RAMP.tobytes())
    assert "mine.bin" in matmuls.check().cases[1].outputs[0].notes[0]
    matmuls.write("golden/S.one/d_golden.bin", RAMP.tobytes())
    assert statuses(matmuls.check())["S.one"] == "missing"


def test_a_golden_that_cannot_be_read_is_an_error_until_it_is_ignored(project):
    for file in ("y_golden.bin", "z_golden.pt"):
        project.write(f"golden/S.c/{file}", RAMP.tobytes())
    project.dump("S.c", RAMP, "y.bin")
    project.dump("S.c", RAMP, "z.bin")
    assert project.check(dtype="float32").exit_status == 2
    assert project.check(dtype="float32", ignore="*.pt").passed


def test_loops_of_links_end_and_out_may_lie_in_golden(matmuls):
    (matmuls / "golden/S.one/up").symlink_to("..")
    (matmuls / "out").rename(matmuls / "golden/out")
    assert len(goldenctl.check(matmuls / "golden/out", matmuls / "golden").cases) == 3


@pytest.mark.parametrize("copy", [shutil.copyfile, shutil.copy2])
def test_copies_are_no_dumps_but_a_bit_exact_kernel_passes(matmuls, copy):
    (matmuls / "out/S.int/c.bin").unlink()
    exact = matmuls.product("S.int")
    matmuls.dump("S.int", exact, "c_golden.bin")
    assert matmuls.check("S.int").passed
    for file in (matmuls / "golden/S.int").glob("*.bin" if copy is shutil.copyfile else "c_golden.bin"):
        copy(file, matmuls / "out/S.int" / file.name)
    assert statuses(matmuls.check("S.int")) == {"S.int": "missing"}
    matmuls.dump("S.int", exact)
    assert matmuls.check("S.int").passed


@pytest.mark.parametrize("files", [["x.bin", "res.bin"], ["input0.bin", "output0.bin"], ["x.bin", "r/y_golden.bin"]])
def test_a_copy_of_a_bare_folder_is_no_dump(project, files):
    for number, file in enumerate(files):
        for root in ("golden", "out"):
            project.write(f"{root}/S.c/{file}", (RAMP + number).tobytes())
    assert statuses(project.check(dtype="float32")) == {"S.c": "missing"}


@pytest.mark.parametrize(
    "option",
    [
        {"dtype": {"": "float32", "indices": "int32"}},
        {"outputs": "indices"},
        {"ignore": "indices"},
        {"dumps": {"indices": "y.bin"}},
    ],
)
def test_an_option_that_names_nothing_is_an_error(project, option):
    project.write("golden/S.c/y_golden.bin", RAMP.tobytes())
    project.dump("S.c", RAMP, "y.bin")
    with pytest.raises(GoldenctlError, match="'indices'"):
        project.check(**{"dtype": "float32", **option})
    project.write("golden/S.d/indices_golden.bin", RAMP.tobytes())
    assert project.check("S.c", **{"dtype": "float32", **option}).passed


REPORTS = ("--json-file", "r.json", "--junit=r.xml", "--html", "r.html")


@pytest.mark.parametrize(
    "mistake", [("--rtol", ""), ("--no-such-option",), ("--shard", "0/0"), ("--dtype",), ("S.none",)]
)
def test_no_failure_leaves_a_passing_report(matmuls, mistake):
    (matmuls / "r.json").symlink_to("kept.json")
    matmuls.run("check", "out", "golden", *REPORTS)
    matmuls.run("check", "out", "golden", *REPORTS, *mistake, status=2)
    assert json.loads((matmuls / "kept.json").read_text())["passed"] is False
    assert 'errors="1"' in (matmuls / "r.xml").read_text()
    assert "PASSED" not in (matmuls / "r.html").read_text()


def test_one_report_that_cannot_be_written_voids_the_others(matmuls):
    matmuls.run("check", "out", "golden", "--json-file", "r.json", "--html", "cases.toml/r.html", status=2)
    assert json.loads((matmuls / "r.json").read_text())["passed"] is False


def test_a_report_overwrites_only_a_report(matmuls):
    dump = (matmuls / "out/S.one/c.bin").read_bytes()
    (matmuls / "link.json").symlink_to("out/S.one/c.bin")
    for path in ("out/S.one/c.bin", "link.json", "golden/S.one/config.json"):
        assert "would overwrite" in matmuls.run("check", "out", "golden", "--json-file", path, status=2).stderr
    os.link(matmuls / "out/S.one/c.bin", matmuls / "hard.json")
    assert "moved hard.json" in matmuls.run("check", "out", "golden", "--json-file", "hard.json").stderr
    assert (matmuls / "out/S.one/c.bin").read_bytes() == (matmuls / "hard.json.moved-aside").read_bytes() == dump
    for _ in range(2):
        assert not matmuls.run("check", "out", "golden", "--junit", "out/r.xml").stderr


def test_a_report_on_standard_output(matmuls):
    assert json.loads(matmuls.run("check", "out", "golden", "--json-file", "-", "-j", "0").stdout)["passed"]
    assert not (matmuls / "-").exists()
    matmuls.run("check", "out", "golden", "--json", "--junit", "-", status=2)


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float4_e2m1fn", "int4", "uint4", "float8_e4m3fn"])
def test_narrow_arrays_saved_by_numpy(project, dtype):
    y = project.case(f'op = "transpose", dtype = "{dtype}", shape = [5, 7]').outputs["y"]
    assert y.dtype == getattr(ml_dtypes, dtype)
    (project / "out/S.c").mkdir(parents=True)
    for dump, status in ((y, 0), (np.asfortranarray(y), 0), (y[::-1], 1)):
        np.save(project / "out/S.c/y.npy", dump)
        assert project.check().exit_status == status


def test_several_plain_goldens_are_compared_one_by_one():
    small, large = RAMP[:3] / 1000, RAMP * 1000
    goldenctl.assert_matches((small, large), [small, large])
    goldenctl.assert_matches({"b": large, "a": small}, {"a": small, "b": large})
    report = goldenctl.judge((RAMP / 999, large), (RAMP / 1000, large))
    assert [output.status for output in report.cases[0].outputs] == ["fail", "pass"]
    with pytest.raises(GoldenctlError, match="one array for each"):
        goldenctl.judge((small,), (small, large))


def test_show_tells_of_an_altered_golden_and_keeps_what_it_would_overwrite(matmuls):
    mine = matmuls.write("c.npy", "mine")
    assert "altered" not in matmuls.run("show", "S.one", "c", "--npy", "c.npy").stderr
    assert "moved" not in matmuls.run("show", "S.one", "c", "--npy", "c.npy").stderr
    assert mine.with_name("c.npy.moved-aside").read_text() == "mine"
    matmuls.write("golden/S.one/c_golden.bin", bytes(2240))
    for target in ("S.one", "golden/S.one/c_golden.bin"):
        assert "c_golden.bin was altered" in matmuls.run("show", target).stderr


@pytest.mark.parametrize(
    "files",
    [
        ["a/y_golden.bin", "a/other_case/res.bin"],
        ["a/y_golden.bin", "b/res.fp16"],
        ["a/y_golden.bin", "a/y_out_golden.bin"],
    ],
)
def test_one_dump_does_not_account_for_other_goldens(project, files):
    for file in files:
        project.write(f"golden/{file}", RAMP.tobytes())
    project.dump("a", RAMP, "y_out.bin")
    assert not project.check(dtype="float32").passed


def test_a_link_that_leads_nowhere_is_a_case_that_did_not_pass(matmuls):
    (matmuls / "golden/S.lost").symlink_to(matmuls / "nowhere")
    assert statuses(matmuls.check())["S.lost"] == "error"


def test_a_text_file_that_is_named_as_an_output_is_not_dropped(project):
    scripted(project, c=["y_golden.bin", "loss.txt"])
    project.dump("T.c", RAMP, "y.bin")
    assert project.check(dtype="float32").passed
    assert not project.check(dtype="float32", outputs="loss").passed


def test_foreign_bytes_under_the_markers_name_are_kept(matmuls):
    matmuls.write("golden/S.one/golden_desc.json", "my notes")
    matmuls.run("clean")
    assert (matmuls / "golden/.moved-aside/S.one/golden_desc.json").read_text() == "my notes"
