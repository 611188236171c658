"""Ways in which a case or an output could escape being judged, or be judged by the wrong golden or rule."""

import json
import os
import shutil

import ml_dtypes
import numpy as np
import pytest

import goldenctl
from goldenctl.verdict.standards.selection import STANDARDS
from tests.helpers import BF16, passes, statuses, with_standard

ONES, TWOS = np.ones(4, np.float32), np.full(4, 2, np.float32)


def foreign_case(project, name):
    tensor = {"bin_file": "y.bin", "shape": [4], "dtype": "DT_FP32", "opFormat": 0}
    project.write(f"golden/{name}/y.bin", ONES.tobytes())
    project.write(f"golden/{name}/config.json", json.dumps({"inputs": {}, "golden_outputs": {"y": tensor}}))


def hide_change(path):
    """As if the disk itself had changed the file."""
    marker = path.with_name("golden_desc.json")
    document, now = json.loads(marker.read_text()), path.stat()
    document["goldenctl"]["files"][path.name]["seen"] = [now.st_mtime_ns, now.st_ctime_ns, now.st_ino]
    marker.write_text(json.dumps(document))
    os.utime(marker, ns=(0, now.st_ctime_ns + 1))


@pytest.mark.parametrize("file", ["c_golden.bin", "c_golden.allow", "config.json"])
def test_damage_that_leaves_size_and_times_alone(matmuls, file):
    path = matmuls / "golden/S.one" / file
    content = path.read_bytes()
    path.write_bytes(content.replace(b"S.one", b"S.two") if file == "config.json" else content[:-4] + bytes(4))
    hide_change(path)
    assert "altered" in matmuls.check("S.one").cases[0].outputs[0].message


def test_such_damage_to_a_scripts_golden(project):
    register = "from golden_register import GoldenRegister\nGoldenRegister.reg_golden_func('S.c')"
    project.write("s/make.py", f"{register}(lambda case_name, output: (output / 'y_golden.bin').write_bytes(b'a'))")
    project.run("gen", "-p", "s")
    hide_change(project.write("golden/S.c/y_golden.bin", "b"))
    project.write("out/S.c/y.bin", "b")
    assert "altered" in project.check(dtype="int8").cases[0].outputs[0].message


def test_no_kind_of_case_hides_beside_others(matmuls):
    foreign_case(matmuls, "foreign")
    (matmuls / "golden/foreign/y.bin").unlink()
    matmuls.write("golden/newer/config.json", '{"goldenctl": {"format": 7}}')
    foreign_case(matmuls, "damaged")
    matmuls.write("golden/damaged/config.json", "{")
    matmuls.write("golden/bare/y_golden.bin", ONES.tobytes())
    matmuls.dump("bare", TWOS, "y.bin")
    matmuls.write("golden/each/3/y_golden.bin", ONES.tobytes())
    matmuls.write("golden/notes/config.json", '{"theme": "dark"}')
    shutil.move(matmuls / "golden/S.one", matmuls / "elsewhere")
    (matmuls / "golden/S.one").symlink_to(matmuls / "elsewhere")
    shutil.rmtree(matmuls / "out/S.one")
    (matmuls / "out/linked").symlink_to(matmuls / "out/S.two")
    for file in ("golden_desc.json", ".goldenctl-files"):
        (matmuls / "golden/S.two" / file).unlink()
    assert statuses(matmuls.check(dtype="float32")) == {
        **dict.fromkeys(("foreign", "each/3", "S.one"), "missing"),
        **dict.fromkeys(("damaged", "newer", "linked", "S.two"), "error"),
        "bare": "fail",
        "S.int": "pass",
    }


def test_a_case_with_only_its_record_left_is_an_error(matmuls):
    shutil.rmtree(matmuls / "out/S.one")
    for path in (matmuls / "golden/S.one").glob("[!.]*"):
        path.unlink()
    assert statuses(matmuls.check())["S.one"] == "error"


def test_selections_lose_no_case(matmuls):
    with pytest.raises(goldenctl.GoldenctlError, match=r"S\.three"):
        matmuls.check("S.one", "S.three")
    shards = [name for shard in ("1/2", "2/2") for name in statuses(matmuls.check(shard=shard))]
    assert sorted(shards) == ["S.int", "S.one", "S.two"]


@pytest.mark.parametrize("size", [2**20 - 1, 2**20, 2**20 + 1])
def test_cases_on_either_side_of_the_batching_limit(project, size):
    project.write("golden/S.c/y_golden.bin", bytes(size))
    project.write("out/S.c/y.bin", b"\1" * size)
    assert statuses(project.check(dtype="int8")) == {"S.c": "fail"}


def test_every_bare_golden_and_every_file_with_a_dump_is_compared(project):
    for file, golden in (("y_golden.bin", ONES), ("golden_y.bin", TWOS), ("z.bin", TWOS), ("x.bin", TWOS)):
        project.write(f"golden/S.c/{file}", golden.tobytes())
        if file != "x.bin":
            project.dump("S.c", ONES, file)
    found = {each.name: each.status for each in project.check(dtype="float32").cases[0].outputs}
    assert found == {"y_golden.bin": "pass", "golden_y.bin": "fail", "z": "fail"}


def test_one_dump_does_not_stand_for_two_outputs(project):
    project.dump("S.c", project.case('op = "topk", shape = [4, 9], k = 2').outputs["values"], "values.bin")
    assert goldenctl.check(project / "out/S.c/values.bin", project / "golden/S.c").exit_status == 2


def test_only_a_bare_golden_is_judged_at_a_narrower_dumps_precision(project):
    foreign_case(project, "S.c")
    (project / "out/S.c").mkdir(parents=True)
    np.save(project / "out/S.c/y.npy", (ONES + 2**-10).astype(np.float16))
    assert project.check().exit_status == 1
    assert passes((ONES + 2**-10).astype(np.float16), ONES)
    assert passes(ONES + 2**-7, ONES.astype(BF16))


def test_a_copy_of_another_tools_folder_is_no_dump(project):
    foreign_case(project, "S.c")
    project.write("golden/S.c/golden_desc.json", '{"version": 0, "timestamp": 1.5}')
    shutil.copytree(project / "golden", project / "out")
    assert statuses(project.check()) == {"S.c": "missing"}
    project.dump("S.c", ONES + np.float32(1e-7), "y.bin")
    assert project.check().passed


def test_a_copy_of_an_earlier_golden_is_no_dump(matmuls):
    shutil.rmtree(matmuls / "out")
    shutil.copytree(matmuls / "golden", matmuls / "out")
    matmuls.gen(seed=1)
    assert set(statuses(matmuls.check(atol=1e9)).values()) == {"missing"}


def test_nz_dumps_saved_in_their_stored_shape(project):
    project.case('op = "exp", dtype = "fp16", shape = [20, 24], outputs.y.layout = "nz"')
    stored = np.fromfile(project / "golden/S.c/y_golden.bin", np.float16)
    (project / "out/S.c").mkdir(parents=True)
    dumps = [stored.reshape(shape) for shape in ((2, 2, 16, 16), (2, 32, 16), (32, 32))]
    outcomes = []
    for dump in (*dumps, stored.reshape((2, 32, 16), order="F")):
        np.save(project / "out/S.c/y.npy", dump)
        outcomes.append(project.check().passed)
    assert outcomes == [True, True, False, False]


def test_the_same_bits_in_another_format_are_other_values():
    halves = np.full(40, 1.5, np.float16)
    assert not passes(halves.view(BF16), halves)
    assert not passes(np.int8([-1]), np.uint8([255]))


@pytest.mark.parametrize("standard", STANDARDS)
def test_finite_values_whose_difference_overflows(standard):
    assert not passes(np.float32([3e38]), np.float32([-3e38]), **with_standard(standard, np.float32([-3e38])))


@pytest.mark.parametrize("sign", [1, -1])
def test_infinity_passes_only_on_the_side_that_reaches_it(sign):
    def passing(x1, x2):
        reference = goldenctl.reference("add", np.float32([sign * x1]), np.float32([sign * x2]), out_dtype="float16")
        dumps = (np.float16([sign * each]) for each in (65504, np.inf, -np.inf, np.nan))
        return [passes(dump, reference) for dump in dumps]

    assert passing(65520, 0.001) == passing(65520, -0.004) == [True, True, False, False]
    assert passing(65504, 1) == [True, False, False, False]
    assert passing(65504, 1000) == [True, True, False, False]
    assert passing(np.inf, 1) == [False, True, False, False]
    overflowed = goldenctl.reference("mul", np.float16([sign * 400]), np.float16([400]))
    assert not passes(np.float32([sign * 1e5]), overflowed)


def test_scales_of_e8m0_must_be_equal():
    one, two = (np.array([each], ml_dtypes.float8_e8m0fnu) for each in (1, 2))
    assert not passes(one, two)
