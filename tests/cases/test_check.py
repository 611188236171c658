import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import goldenctl
from goldenctl.cases.checking import dump_files
from tests.helpers import BF16, tree


def output_of(report, name="S.one"):
    return next(case for case in report.cases if case.name == name).outputs[0]


def pair(project, dump, golden, *options, status):
    np.save(project / "dump.npy", dump)
    np.save(project / "golden.npy", golden)
    return project.json("check", "dump.npy", "golden.npy", *options, status=status)


def test_roots_cases_and_files(matmuls):
    report = matmuls.json("check", "out", "golden")
    assert (report["passed"], report["summary"]["total"], report["summary"]["pass_rate"]) == (True, 3, 1.0)
    for out, golden in (
        ("out/S.one", "golden/S.one"),
        ("out", "golden/S.one"),
        ("out/S.one/c.bin", "golden/S.one/c_golden.bin"),
    ):
        (case,) = matmuls.json("check", out, golden)["cases"]
        assert case["outputs"][0]["rule"] == "derived per element"


def test_a_failure_gives_counts_indices_and_what_was_allowed(matmuls):
    c = matmuls.product("S.one")
    c[1, 2] += 1
    c[9:, 30:] += 0.5
    matmuls.dump("S.one", c)
    (result,) = matmuls.json("check", "out", "golden", "S.one", status=1)["cases"][0]["outputs"]
    assert (result["status"], result["elements"], result["mismatches"], len(result["samples"])) == ("fail", 560, 36, 10)
    assert (result["max_abs_error"], result["mean_abs_error"]) == pytest.approx((1, 18.5 / 560), rel=1e-3)
    first = result["samples"][0]
    assert (first["index"], first["actual"], result["samples"][1]["index"]) == ([1, 2], c[1, 2], [9, 30])
    assert 0 < first["allowed"] < 1e-3


@pytest.mark.parametrize("place", [0, 131071, 131072, 399999])
@pytest.mark.parametrize("by", [-1e-4, 1e-4])
def test_one_wrong_element_in_any_block_fails(project, place, by):
    y = project.case('op = "add", shape = [400, 1000]').outputs["y"]
    y.flat[place] += by
    project.dump("S.c", y, "y.bin")
    result = output_of(project.check(), "S.c")
    assert (result.status, result.mismatches, result.worst.index) == ("fail", 1, divmod(place, 1000))


@pytest.mark.parametrize("file", ["c_golden.bin", "c_out.bin", "c_npu.npy", "c_actual.bin", "c.npy"])
def test_names_of_dumps(matmuls, file):
    path = matmuls / "out/S.one" / file
    np.save(path, matmuls.product("S.one")) if file.endswith(".npy") else shutil.copy(matmuls / "out/S.one/c.bin", path)
    assert "2 dumps" in output_of(matmuls.check()).message
    assert matmuls.check("S.one", dumps={"c": file}).passed
    (matmuls / "out/S.one/c.bin").unlink()
    assert matmuls.check().passed


def test_missing_dumps_and_missing_goldens(matmuls):
    (matmuls / "out/S.one/c.bin").rename(matmuls / "out/S.one/result.bin")
    shutil.rmtree(matmuls / "out/S.two")
    report = matmuls.check()
    assert ([case.status for case in report.cases], report.exit_status) == (["pass", "missing", "missing"], 1)
    assert all(word in output_of(report).message for word in ("c_npu", "result.bin"))
    report = matmuls.check(only_present=True, exclude="S.one")
    assert (report.passed, report.left_out) == (True, 1)
    assert matmuls.check("S.two", only_present=True).exit_status == 2
    matmuls.dump("S.new", np.zeros(1))
    assert matmuls.check(exclude="S.one:S.two").exit_status == 2
    assert "unknown tensor" in matmuls.run("check", "out", "golden", "S.int", "--map", "d=c.bin", status=2).stderr


def test_comparing_nothing_is_never_a_pass(project):
    for name in ("out", "golden"):
        (project / name).mkdir()
        project.write(f"{name}.bin", b"")
    assert project.json("check", "out", "golden", status=2)["passed"] is False
    project.run("check", "out.bin", "golden.bin", "--dtype", "fp16", status=2)
    project.run("check", "out", "nowhere", status=2)


def test_the_golden_is_never_its_own_dump(matmuls):
    shutil.rmtree(matmuls / "out")
    shutil.copytree(matmuls / "golden", matmuls / "out")
    assert {case.status for case in matmuls.check().cases} == {"missing"}
    matmuls.run("check", "golden", "golden", status=1)
    for dump in ("golden/S.one/c_golden.bin", "out/S.one/c_golden.bin"):
        matmuls.run("check", dump, "golden/S.one/c_golden.bin", status=2)
    (matmuls / "out/S.one/c.bin").symlink_to(matmuls / "golden/S.one/c_golden.bin")
    os.link(matmuls / "golden/S.two/c_golden.bin", matmuls / "out/S.two/c.bin")
    matmuls.dump("S.int", matmuls.product("S.int"))
    assert [case.status for case in matmuls.check().cases] == ["pass", "missing", "missing"]


@pytest.mark.parametrize("length", [0, 1120, 2239, 2241, 4480])
def test_wrong_sizes(matmuls, length):
    matmuls.write("out/S.one/c.bin", (matmuls.product("S.one").tobytes() * 2)[:length])
    report = matmuls.check()
    assert (report.exit_status, output_of(report).findings[0].kind) == (1, "size")


def test_dumps_that_are_not_files(matmuls):
    for name, make in (("S.one", os.mkdir), ("S.two", os.mkfifo)):
        (matmuls / "out" / name / "c.bin").unlink()
        make(matmuls / "out" / name / "c.bin")
    assert "is not a file" in " ".join(matmuls.run("check", "out", "golden", status=1).stdout.split())


def test_a_dump_that_is_still_being_written(matmuls, monkeypatch):
    judge = dump_files.judge_output

    def while_growing(*arguments):
        with (matmuls / "out/S.one/c.bin").open("ab") as file:
            file.write(b"more")
        return judge(*arguments)

    monkeypatch.setattr(dump_files, "judge_output", while_growing)
    assert "still being written" in output_of(matmuls.check("S.one")).message


def test_a_dump_of_more_than_4_gb(project):
    for name, last in (("dump.bin", b"\x01"), ("golden.bin", b"\x00")):
        with (project / name).open("wb") as file:
            file.seek(2**32 + 8)
            file.write(last + bytes(7))
    (result,) = project.json("check", "dump.bin", "golden.bin", "--dtype", "int64", "--max-bad", "1")["cases"][0][
        "outputs"
    ]
    assert [sample["index"] for sample in result["samples"]] == [[2**29 + 1]]


def test_npy_pairs(project):
    x = np.arange(6).reshape(2, 3)
    summary = pair(project, x.astype(np.int32), x, status=0)["summary"]
    assert (summary["bitwise_match"], summary["value_match"]) == (0, 1)
    assert pair(project, np.asfortranarray(x.astype(">i8")), x, status=0)["summary"]["bitwise_match"] == 1
    pair(project, x.ravel(), x, status=0)
    pair(project, x[:1].T, x[:1], status=1)
    pair(project, np.zeros(0), np.ones(1), status=1)
    message = pair(project, x.astype(np.float32), x, status=2)["cases"][0]["outputs"][0]["message"]
    assert "float32" in message and "int64" in message
    (result,) = pair(project, np.asfortranarray(np.where(x == 5, np.nan, x)), x * 1.0, status=1)["cases"][0]["outputs"]
    assert (result["samples"][0]["index"], result["samples"][0]["actual"], result["max_abs_error"]) == (
        [1, 2],
        "nan",
        "nan",
    )


def test_bfloat16_saved_by_numpy(project):
    y = project.case('op = "exp", dtype = "bf16", shape = [4, 5]').outputs["y"]
    (project / "out/S.c").mkdir(parents=True)
    for dump, status in ((y, "pass"), (y.astype(np.float32), "pass"), (y * BF16(2), "fail")):
        np.save(project / "out/S.c/y.npy", dump)
        assert project.check().cases[0].status == status


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_pickles_and_broken_npy_files_are_refused(project):
    np.save(project / "golden.npy", np.ones(1))
    np.save(project / "dump.npy", np.array([Trap()]), allow_pickle=True)
    assert "pickled" in project.run("check", "dump.npy", "golden.npy", status=2).stderr
    assert not (project / "sprung").exists()
    good, rng = (project / "golden.npy").read_bytes(), np.random.default_rng(0)
    for place in range(0, len(good), 2):
        for content in (good[:place], good[:place] + bytes([rng.integers(33, 127)]) + good[place + 1 : -8] + bytes(8)):
            project.write("dump.npy", content)
            assert not goldenctl.check(project / "dump.npy", project / "golden.npy").passed


def test_raw_pairs_need_a_dtype(project):
    project.write("a.bin", np.float16([1, 2, 3, 4, 5, 7]).tobytes())
    project.write("b.bin", np.float16([1, 2, 3, 4, 5, 6]).tobytes())
    assert "--dtype" in project.run("check", "a.bin", "b.bin", status=2).stderr
    project.run("check", "a.bin", "b.bin", "--dtype", "fp16", "--shape", "2x4", status=2)
    report = project.json("check", "a.bin", "b.bin", "--dtype", "half", "--shape", "2,3", status=1)
    assert report["cases"][0]["outputs"][0]["samples"][0]["index"] == [1, 2]


def test_a_padded_buffer_is_judged_in_its_corner(project):
    y = project.case('op = "exp", shape = [3, 5], outputs.y.padded_shape = [4, 8]').outputs["y"]
    padded = np.pad(y, [(0, 1), (0, 3)], constant_values=np.nan)
    for dump, passed in ((y, True), (padded, True), (padded[:3], False), (np.roll(padded, 1), False)):
        project.dump("S.c", dump, "y.bin")
        assert project.check().passed == passed


def test_every_output_must_pass_under_the_cases_own_standard(project):
    case = project.case('op = "topk", shape = [4, 9], k = 2, check = { atol = 0.5 }')
    project.dump("S.c", case.outputs["values"] + np.float32(0.25), "values.bin")
    assert project.check().cases[0].status == "missing"
    project.dump("S.c", case.outputs["indices"], "indices.bin")
    outcomes = [
        project.check(**options).passed
        for options in ({}, {"standard": "allclose"}, {"standard": "auto"}, {"atol": 0.1})
    ]
    assert outcomes == [True, True, False, False]


def test_a_config_from_another_tool(project):
    tensor = {"bin_file": "y.bin", "shape": [2], "dtype": "DT_FP32", "opFormat": 0}
    project.write("golden/S.c/y.bin", np.float32([1, 2]).tobytes())
    project.dump("S.c", np.float32([1, 2.00001]), "y.bin")
    for changes, status in (
        ({}, 0),
        ({"shape": [3]}, 2),
        ({"bin_file": "../../out/S.c/y.bin"}, 2),
        ({"bin_file": "/etc/passwd"}, 2),
    ):
        project.write(
            "golden/S.c/config.json", json.dumps({"inputs": {}, "golden_outputs": {"y": {**tensor, **changes}}})
        )
        assert project.check().exit_status == status


@pytest.mark.parametrize("file", ["config.json", "golden_desc.json"])
def test_a_newer_format_is_refused_by_name(matmuls, file):
    path = matmuls / "golden/S.one" / file
    path.write_text(path.read_text().replace('"format": 3', '"format": 7'))
    before = tree(matmuls / "golden/S.one")
    for command in (("check", "out", "golden"), ("gen",), ("clean", "S.one")):
        assert "format 7" in matmuls.run(*command, status=2).stderr
    assert tree(matmuls / "golden/S.one") == before


def test_check_writes_only_its_reports(matmuls):
    before = set(matmuls.path.rglob("*"))
    matmuls.run("check", "out", "golden", "--json-file", "r.json")
    assert set(matmuls.path.rglob("*")) - before == {matmuls / "r.json"}
    matmuls.run("check", "out", "golden", "S.nothing", "--json-file", "r.json", status=2)
    assert json.loads((matmuls / "r.json").read_text())["passed"] is False


def test_a_closed_pipe_is_quiet_and_keeps_the_status(matmuls):
    matmuls.dump("S.one", np.zeros(560, np.float32))
    for command, status in ((("list",), 0), (("check", "out", "golden"), 1)):
        read, write = os.pipe()
        os.close(read)
        done = matmuls.run(*command, status=status, stdout=write, stderr=subprocess.PIPE)
        os.close(write)
        assert done.stderr in ("", "using cases.toml\n")


def test_bare_goldens_pair_by_name_dtype_and_shape(project):
    x = np.arange(6, dtype=np.float16)
    project.write("golden/S.c/golden_y.bin", x.tobytes())
    project.write("golden/S.c/z_golden.bin", x.astype(np.int8).tobytes())
    project.dump("S.c", x, "y.bin")
    assert project.check(dtype={"y": "fp16", "z": "int8"}).cases[0].status == "missing"
    np.save(project / "out/S.c/z.npy", np.int8([[0, 1, 2], [3, 4, 9]]))
    y, z = project.check(dtype={"y": "fp16"}).cases[0].outputs
    assert (y.name, y.status, z.name, z.worst.index) == ("y", "pass", "z", (1, 2))
    np.save(project / "wide.npy", x.reshape(2, 3))
    np.save(project / "tall.npy", x.reshape(3, 2))
    assert goldenctl.check(project / "tall.npy", project / "wide.npy", shape=(3, 2)).exit_status == 2
    assert goldenctl.check(project / "tall.npy", project / "wide.npy").exit_status == 1
