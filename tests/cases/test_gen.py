import hashlib
import json
import os
import shutil
from collections import Counter

import numpy as np
import pytest

import goldenctl
from tests.helpers import tree

MIXED = """
[suite.S.cases]
half = { op = "matmul", dtype = "float16", out_dtype = "float32", m = 33, k = 1100, n = 300 }
single = { op = "matmul", m = 20, k = 700, n = 90, transpose_b = true, inputs.a.normal = [0, 2] }
int8 = { op = "matmul", dtype = "int8", m = 8, k = 301, n = 40 }
gated = { op = "gated_attention", dtype = "bfloat16", b = 2, s1 = 2, n = 40, d = 512 }
mlp = { op = "swiglu_mlp", tokens = 4, hidden = 300, intermediate = 70 }
cast = { op = "cast", out_dtype = "e4m3", shape = [999], inputs.x.edges = true }
"""
PINNED = {
    "mixed": {
        "S.cast": "b8912aeb5da6f51f",
        "S.gated": "db1b6d4cdc7da429",
        "S.half": "d46ae81427dc4d57",
        "S.int8": "d42212e96a841dca",
        "S.mlp": "555c3d1e95e23da2",
        "S.single": "f66886d73051aad2",
    },
    "ordinary": {
        "S.cast": "b8912aeb5da6f51f",
        "S.gated": "db1b6d4cdc7da429",
        "S.half": "2d3cd2a7d6b9eb83",
        "S.int8": "b25bc6548f877c82",
        "S.mlp": "0f4d0a1aa8557a90",
        "S.single": "e5cb41b7750d7bfd",
    },
}


def test_the_shipped_catalog(project):
    done = project.run("list", "--json")
    cases = {case["name"]: case for case in json.loads(done.stdout)}
    assert "shipped" in done.stderr
    assert Counter(case["op"] for case in cases.values()) == {
        "matmul": 40,
        "gated_attention": 6,
        "swiglu_mlp": 1,
        "reduce_prod": 4,
    }
    for name, case in cases.items():
        if case["op"] == "matmul":
            m, k, n = [int(part) for part in name.split("_") if part.isdigit()]
            assert case["inputs"]["a"]["shape"] == [m, k]
            assert case["inputs"]["b"]["shape"] == ([n, k] if name.endswith("_bt") else [k, n])
    assert not (project / "golden").exists()


def test_the_products_of_the_shipped_catalog(project):
    project.run("gen", "TestApiReduceProd.*")
    expected = {"a": [-8, 3] + [1] * 14, "2": [-10], "a_unalign": [128] * 8}
    expected["b"] = [{5: 2, 6: -2, 20: 2, 52: 3}.get(column, 1) for column in range(64)]
    for name, values in expected.items():
        assert project.tensors(f"TestApiReduceProd.test_ab_to_{name}")["y"].tolist() == values
    for first, status in ((-10.000008, 0), (-10.00002, 1)):
        project.dump("TestApiReduceProd.test_ab_to_2", np.float32([first] + [np.nan] * 31), "y.bin")
        project.run("check", "out", "golden", "--only-present", status=status)


def test_config_is_what_pyptos_loader_reads(project):
    project.case('op = "matmul", dtype = "fp16", m = 3, k = 4, n = 5, batch = [2], transpose_b = true')
    config = json.loads((project / "golden/S.c/config.json").read_text())
    assert config["inputs"]["b"] == {"bin_file": "b.bin", "shape": [2, 5, 4], "dtype": "DT_FP16", "opFormat": 0}
    assert config["golden_outputs"]["c"]["bin_file"] == "c_golden.bin"
    assert config["parameters"]["dtype"] == "DT_FP16"
    assert all(isinstance(value, int | float | str) for value in config["parameters"].values())
    assert {"version", "timestamp"} <= json.loads((project / "golden/S.c/golden_desc.json").read_text()).keys()


@pytest.mark.parametrize("regime", ["ordinary", "mixed"])
def test_bytes_are_pinned(project, regime):
    """A change here changes every user's goldens. If it is meant, raise REVISION and say so in the changelog."""
    project.write("cases.toml", MIXED)
    project.gen(inputs=regime)
    files = tree(project / "golden")
    found = {
        case: hashlib.sha256(
            b"".join(files[name] for name in sorted(files) if name.startswith(case) and name.endswith(".bin"))
        ).hexdigest()[:16]
        for case in sorted(os.listdir(project / "golden"))
    }
    assert found == PINNED[regime]


def test_bytes_do_not_depend_on_selection_threads_or_the_cpu(project):
    project.write("cases.toml", MIXED)
    project.run("gen", "-j", "4")
    older = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": "AVX512F AVX512_SKX AVX2 FMA3 X86_V3 X86_V4"}
    project.run("gen", "-o=other", "-j1", "S.mlp:S.i*", env=older)
    project.run("gen", "-o", "other", "-j1", env=older)
    assert tree(project / "other") == tree(project / "golden")
    project.run("gen", "-o", "other", "--seed", "1")
    assert (project / "other/S.half/a.bin").read_bytes() != (project / "golden/S.half/a.bin").read_bytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_distributions(project, dtype):
    def draw(source):
        return (
            project.case(f'op = "neg", dtype = "{dtype}", shape = [200000], inputs.x.{source}')
            .inputs["x"]
            .astype(float)
        )

    uniform, normal, signed = draw("uniform = [0.01, 0.02]"), draw("normal = [3, 2]"), draw("signed = [1, 2]")
    assert 0.01 <= uniform.min() < 0.0101 and 0.0198 < uniform.max() <= 0.02
    assert uniform.std() == pytest.approx(0.01 / 12**0.5, rel=0.01)
    assert (normal.mean(), normal.std(), np.mean(np.abs(normal - 3) > 4)) == pytest.approx((3, 2, 0.0455), rel=0.05)
    assert (np.abs(signed).min(), np.abs(signed).max(), np.mean(signed < 0)) == pytest.approx((1, 2, 0.5), rel=0.02)
    assert abs(np.corrcoef(uniform[1:], uniform[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("int8", -4, 4), ("uint8", 3, 60), ("int32", -500, 99), ("int64", 2**62, 2**62 + 5000)]
)
def test_integers_are_even_and_include_both_ends(project, dtype, low, high):
    x = project.case(f'op = "neg", dtype = "{dtype}", shape = [500000], inputs.x.integers = [{low}, {high}]').inputs[
        "x"
    ]
    counts = np.bincount(x.astype(np.int64) - low)
    assert len(counts) == high - low + 1
    assert np.abs(counts - counts.mean()).max() < 5 * counts.mean() ** 0.5 + counts.mean() / 80


def test_float32_inputs_vary_in_every_mantissa_bit(project):
    bits = project.case('op = "neg", shape = [20000]').inputs["x"].view(np.uint32)
    assert all(0.45 < np.mean(bits >> bit & 1) < 0.55 for bit in range(23))


def test_edges_and_set(project):
    x = project.case(
        'op = "neg", dtype = "fp16", shape = [40, 9], inputs.x = { edges = true, set = { 7 = 5 } }'
    ).inputs["x"]
    assert {0x0000, 0x8000, 0x0001, 0x03FF, 0x7BFF, 0xFBFF, 0x7C00, 0xFC00, 0x7E00} <= set(
        x.view(np.uint16).ravel().tolist()
    )
    assert x[0, 7] == 5


@pytest.mark.parametrize("keys", ['op = "relu"', 'op = "eq"', 'op = "cast", out_dtype = "int8"', 'op = "trunc"'])
def test_default_inputs_never_make_a_golden_of_zeros(project, keys):
    project.write(
        "cases.toml",
        f'[suite.S.cases."c{{shape}}"]\n{keys.replace(", ", chr(10))}\nsweep.shape = [1, 2, 3, [1, 1], [1, 2]]',
    )
    assert all(goldenctl.load(project / "golden" / made.name).outputs["y"].any() for made in project.gen())


def test_input_files(project):
    x = np.arange(6.0).reshape(2, 3)
    np.save(project / "x.npy", np.asfortranarray(x))
    assert project.case('op = "neg", shape = [2, 3], inputs.x.file = "x.npy"').outputs["y"].tolist() == (-x).tolist()
    np.save(project / "x.npy", x + 1)
    assert project.states() == {"S.c": "stale"}
    for content, cause, status in ((x.T, "shape 3x2", 2), (x * 1e40, "outside the range", 1)):
        np.save(project / "x.npy", content)
        assert cause in project.run("gen", status=status).stderr
    assert not (project / "golden/S.c/golden_desc.json").exists()


def flip(path):
    times, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


DAMAGE = {"cut": lambda path: os.truncate(path, 10), "deleted": os.remove, "edited in place": flip}


@pytest.mark.parametrize("file", ["c_golden.bin", "c_golden.allow", "a.bin", "config.json"])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("is_identical", [False, True])
def test_a_damaged_case_is_never_judged_and_is_rebuilt(matmuls, file, damage, is_identical):
    before = tree(matmuls / "golden")
    if is_identical:
        matmuls.write("out/S.one/c.bin", before["S.one/c_golden.bin"])
    DAMAGE[damage](path := matmuls / "golden/S.one" / file)
    if path.exists():
        before[f".moved-aside/S.one/{file}"] = path.read_bytes()
    report = matmuls.check()
    assert [case.status for case in report.cases] == ["pass", "error", "pass"]
    assert (report.exit_status, "altered" in report.cases[1].outputs[0].message) == (2, True)
    assert [made.status for made in matmuls.gen()] == ["built", "fresh", "fresh"]
    assert tree(matmuls / "golden") == before


def test_states(matmuls):
    (matmuls / "golden/S.one/golden_desc.json").unlink()
    shutil.rmtree(matmuls / "golden/S.int")
    assert matmuls.states() == {"S.one": "stale", "S.two": "fresh", "S.int": "missing"}
    assert "incomplete" in matmuls.run("check", "out", "golden", "S.one", status=2).stderr
    assert "moved" not in matmuls.run("gen").stderr
    assert set(matmuls.states("--seed", "5").values()) == {"stale"}
    matmuls.write("cases.toml", (matmuls / "cases.toml").read_text().replace("k = 64", "k = 65"))
    assert matmuls.states() == {"S.one": "fresh", "S.two": "stale", "S.int": "fresh"}


def test_a_run_with_nothing_to_do_touches_nothing(matmuls):
    def times():
        return {path: path.stat().st_mtime_ns for path in (matmuls / "golden").rglob("*")}

    before = times()
    assert "0 built, 3 already fresh" in matmuls.run("gen").stdout
    assert times() == before
    assert "3 built" in matmuls.run("gen", "--force").stdout


def test_a_copied_folder_is_fresh_and_checks(matmuls):
    shutil.copytree(matmuls / "golden", matmuls / "copy", copy_function=shutil.copyfile)
    matmuls.run("check", "out", "copy")
    assert {made.status for made in matmuls.gen(output="copy")} == {"fresh"}
    matmuls.run("check", "out", "copy")


def test_the_shipped_catalog_replaces_nobodys_case(project):
    name = "TestApiReduceProd.test_ab_to_a"
    project.write("mine.toml", '[suite.TestApiReduceProd.cases]\ntest_ab_to_a = { op = "exp", shape = [3] }')
    project.run("gen", "-f", "mine.toml")
    (project / "golden" / name / ".goldenctl-files").unlink()
    before = tree(project / "golden" / name)
    assert "another catalog" in project.run("gen", "TestApiReduceProd.*", "--force", status=2).stderr
    assert tree(project / "golden" / name) == before
    assert len(os.listdir(project / "golden")) == 4


def test_clean(matmuls):
    matmuls.write("golden/S.one/notes.txt", "mine")
    matmuls.write("golden/Old.case/golden_desc.json", '{"version": 0, "timestamp": 1}')
    matmuls.write("golden/Old.case/a.bin", "theirs")
    before = tree(matmuls / "golden")
    assert "would remove 3 cases" in matmuls.run("clean", "--dry-run").stdout
    assert "S.two" in matmuls.run("clean", "S.twoo", status=2).stderr
    assert tree(matmuls / "golden") == before
    matmuls.run("clean", "--exclude", "S.two")
    assert matmuls.states() == {"S.one": "missing", "S.two": "fresh", "S.int": "missing"}
    matmuls.run("clean")
    assert sorted(os.listdir(matmuls / "golden")) == ["Old.case", "S.one"]
    assert tree(matmuls / "golden") == {"S.one/notes.txt": b"mine", "Old.case/a.bin": b"theirs"}


def test_edges_of_integers(project):
    x = project.case('op = "abs", dtype = "int16", shape = [999], inputs.x.edges = true').inputs["x"]
    assert {-32768, -1, 0, 257, 2049, 32767} <= set(x.tolist())


def test_pyptos_loader_reads_all_of_an_nz_file(project):
    case = project.case('op = "neg", dtype = "fp16", shape = [35, 40], inputs.x.layout = "nz"')
    assert project.tensors("S.c")["x"].nbytes == (project / "golden/S.c/x.bin").stat().st_size == 4608
    assert case.inputs["x"].shape == (35, 40)
