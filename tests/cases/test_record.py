"""`goldenctl record` runs a plain script once, and `check` then judges the dumps that lie beside its goldens."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import goldenctl
from goldenctl.frontends.scripts.recorder import Budget
from tests.helpers import BF16, ENVIRONMENT

HEAD = """\
import copy, math, os, struct
import numpy as np
np.random.seed(3)
x = np.random.uniform(-2, 2, (24, 40)).astype(np.float32)
w = np.random.uniform(-2, 2, (40, 40)).astype(np.float32)
"""
TAIL = """
x.tofile("x.bin")
w.tofile("w.bin")
y.tofile("golden.bin")
"""


def record(project, body, *arguments, head=HEAD, tail=TAIL, status=0):
    project.write("gen_data.py", head + body + tail)
    return project.run("record", "gen_data.py", *arguments, status=status)


def inputs(project):
    return (np.fromfile(project / f"{name}.bin", np.float32).reshape(-1, 40).astype(float) for name in "xw")


def judged(project, dump, file="output.bin"):
    project.write(file, np.ascontiguousarray(dump).tobytes())
    (output,) = goldenctl.check(project.path).cases[0].outputs
    return output


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


# How a script may spell it, and the same in float64.
SPELLINGS = {
    "calls": ("y = np.matmul(x, w)", lambda x, w: x @ w),
    "in place": (
        "y = x.copy()\ny[:, 8:] *= w[:24, 8:]\nnp.exp(y, out=y)",
        lambda x, w: np.exp(np.hstack([x[:, :8], (x * w[:24])[:, 8:]])),
    ),
    "views": ("y = np.zeros_like(x)\nfor row, a in zip(y[::-1], x):\n    row += a / 3", lambda x, w: x[::-1] / 3),
    "elements": (
        "y = np.zeros((24, 3), 'f4')\nfor i in range(24):\n  for j in range(3):\n    for k in range(40):\n      y[i][j] += x[i, k] * w[k, j]",
        lambda x, w: x @ w[:, :3],
    ),
    "python floats": (
        "y = np.empty(24, 'f4')\nfor i in range(24):\n    y[i] = math.exp(float(x[i, 0])) * (i + 1)",
        lambda x, w: np.exp(x[:, 0]) * np.arange(1, 25),
    ),
    "lists": ("y = np.array([np.exp(row) / np.exp(row).sum() for row in x], np.float32)", lambda x, w: softmax(x)),
    "python's sum": (
        "y = np.float32([sum(x[i, k] * w[i, k] for k in range(40)) for i in range(24)]) - sum(w[0])",
        lambda x, w: (x * w[:24]).sum(1) - w[0].sum(),
    ),
    "full": ("y = np.full((24, 40), x[0, 1] / 3) * x", lambda x, w: x[0, 1] / 3 * x),
    "positional out": ("y = np.empty_like(x)\nnp.exp(x, y)\ny = y + w[:24]", lambda x, w: np.exp(x) + w[:24]),
    "pytorch": (
        "import torch\ny = torch.softmax(torch.from_numpy(x) @ torch.tensor(w) / 8, 1).numpy()",
        lambda x, w: softmax(x @ w / 8),
    ),
    "autograd": (
        "import torch\nt = torch.tensor(x, requires_grad=True)\nt.tanh().backward(torch.tensor(w[:24]))\ny = t.grad.numpy()",
        lambda x, w: w[:24] / np.cosh(x) ** 2,
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_script_writes_its_own_bytes_and_gets_a_derived_verdict(project, name):
    body, exact = SPELLINGS[name]
    record(project, body)
    recorded = (project / "golden.bin").read_bytes()
    right = exact(*inputs(project))
    outputs = [judged(project, np.float32(right * factor)) for factor in (1, 1 + 6e-5)]
    assert [(each.status, each.rule.startswith("derived")) for each in outputs] == [("pass", True), ("fail", True)]
    subprocess.run([sys.executable, "gen_data.py"], cwd=project.path, env=ENVIRONMENT, check=True)
    assert (project / "golden.bin").read_bytes() == recorded


def test_a_failure_names_the_scripts_line(project):
    project.write(
        "helpers.py", "import numpy as np\n\ndef norm(x):\n    return x / np.sqrt((x * x).mean(1)[:, None] + 0.25)\n"
    )
    record(project, "from helpers import norm\ny = norm(x) @ w")
    x, w = inputs(project)
    (finding, *_) = judged(project, np.float32(x / np.sqrt((x * x).mean(1)[:, None] + 0.5) @ w)).findings
    assert (finding.file, finding.line) == ("helpers.py", 4)
    assert not (project / "__pycache__").exists()


def test_the_kernel_starts_from_the_input_files(project):
    """The roundings by which the script made its inputs are not the kernel's, and must not widen its allowance."""
    record(project, "x, w = x.astype('f2'), w.astype('f2')\ny = x.astype('f4') @ w.astype('f4')")
    x, w = (np.fromfile(project / f"{name}.bin", np.float16).reshape(-1, 40).astype(float) for name in "xw")
    assert [judged(project, np.float32(x @ w * each)).status for each in (1, 1.0001)] == ["pass", "fail"]


def test_a_golden_from_values_that_the_kernel_gets_rounded(project):
    record(project, "y = (x - w[:24]).astype('f2')\nx, w = x.astype('f2'), w.astype('f2')")
    x, w = (np.fromfile(project / f"{name}.bin", np.float16).reshape(-1, 40) for name in "xw")
    assert [judged(project, (x - w[:24]) * np.float16(each)).status for each in (1, 1.01)] == ["pass", "fail"]


@pytest.mark.parametrize(
    "bits",
    [
        "import ml_dtypes\ny = np.exp(x).astype(ml_dtypes.bfloat16).view(np.uint16)",
        "y = np.exp(x).view(np.uint32)\ny = ((y + 0x7FFF + ((y >> 16) & 1)) >> 16).astype(np.uint16)",
        "y = np.exp(x).view('u4')\ny = ((y + 0x7FFF + ((y >> 16) & 1)) >> 16 << 16).view('f4')\ny = (y.view('u4') >> 16).astype('u2')",
        "def bits(a):\n    a = a.view('u4')\n    return ((a + 0x7FFF + ((a >> 16) & 1)) >> 16).astype('u2')\n"
        "y = (bits(np.exp(x)).astype('u4') << 16).view('f4')\ny[24:] = 0\ny = bits(y)",
    ],
)
def test_bfloat16_that_is_written_as_integers(project, bits):
    record(project, bits)
    right = np.exp(next(inputs(project))).astype(BF16).view(np.uint16)
    assert [judged(project, right + np.uint16(steps)).status for steps in (0, 1, 3)] == ["pass", "pass", "fail"]


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("y = np.float32([math.exp(each) for each in x.ravel().tolist()])", 6),
        ("y = x * 2\ny = np.vectorize(lambda each: print('called') or each / 3, otypes='f')(y[:1, :1])", 7),
        ("y = np.float32([each * each for each in x[0]])", 6),
        ("y = np.frombuffer(struct.pack('3f', 0.1, 0.2, 0.3), 'f4')", 9),
        ("y = np.zeros_like(x)\ny.flat[:] = np.exp(x)\ny = y + w[:24]", 8),
        ("a, b, *_ = np.exp(x[0])\ny = w - a * b", 6),
        ("y = w - __import__('statistics').fmean(x[0])", 6),
        ("y = np.ma.masked_less(x, 0).sum(0).filled(0) + w", 6),
        ("y = x + 1j\ny *= y\ny = np.abs(y) + x", 8),
        ("y = np.exp(x)\ny.resize(24, 40, 2)\ny = y[..., 0] + x", 7),
    ],
)
def test_what_cannot_be_recorded_falls_to_the_dtype_rule(project, body, line):
    done = record(project, body)
    assert f"gen_data.py:{line}" in done.stderr
    assert done.stdout.count("called") <= 1
    golden = np.fromfile(project / "golden.bin", np.float32)
    output = judged(project, np.nextafter(golden, np.float32(99)))
    assert (output.status, output.rule.startswith("derived")) == ("pass", False)
    assert f"gen_data.py:{line}" in " ".join(output.notes)
    assert judged(project, golden * np.float32(1.01)).status == "fail"


def test_integers_that_are_divided_through_floats_must_be_exact(project):
    record(project, "x, w = np.random.randint(1, 10, (2, 99), np.int32)\ny = (x / w).astype(np.int32)")
    x, w = (np.fromfile(project / f"{name}.bin", np.int32) for name in "xw")
    assert [judged(project, each // w).status for each in (x, x - 1)] == ["pass", "fail"]


def test_the_script_runs_once_as_python_would_run_it(project):
    script = """\
        import sys
        from dataclasses import dataclass
        from typing import ClassVar

        @dataclass
        class Base:
            count: ClassVar[int] = 0
            def name(self):
                return "base"

        class Derived(Base):
            __hidden = [1]
            def name(self):
                self.__hidden[0] += 1
                Base.count += 1
                return f"{super().name()} {sorted(locals())} {self.__hidden} {Base.count}"

        table = {"a": [0, 1, 2]}
        table["a"][1:] += [3]
        del table["a"][0]
        match table:
            case {"a": [-1 | 1, *_]}:
                print(Derived().name(), table, __name__, sys.argv, file=open("log", "a"))
        sys.exit(3)
    """
    project.write("s.py", script)
    project.run("record", "s.py", "--help", "-j", "", status=3)
    subprocess.run([sys.executable, "s.py", "--help", "-j", ""], cwd=project.path, check=False)
    recorded, plain = (project / "log").read_text().splitlines()
    assert recorded == plain


def test_a_script_that_raises_shows_its_own_traceback(project):
    done = record(project, "y = x @ x", status=1)
    assert 'gen_data.py", line 6' in done.stderr
    assert "hooks.py" not in done.stderr


def test_a_recording_never_judges_another_runs_golden(project):
    record(project, "y = x * w[:24]")
    other = np.ones(960, np.float32)
    project.write("golden.bin", other.tobytes())
    output = judged(project, other)
    assert (output.status, "record" in output.message) == ("error", True)


def test_what_the_script_wrote_is_no_dump(project):
    record(project, "y = x * w[:24]\ny.tofile('output.bin')")
    assert goldenctl.check(project.path).cases[0].status == "missing"


def test_the_classic_layout_in_a_build_folder(project):
    tail = "\nos.mkdir('input'), os.mkdir('output')\nx.tofile('input/x.bin')\n"
    tail += "(x / 3).tofile('output/golden_y.bin')\nnp.exp(x).tofile('output/golden_z.bin')"
    record(project, "", tail=tail)
    project.write("CMakeFiles/3.25/CMakeDetermineCompilerABI_C.bin", b"ELF")
    x = np.fromfile(project / "input/x.bin", np.float32)
    project.write("output/output_y.bin", (x * np.float32(1 / 3)).tobytes())
    assert [each.status for each in goldenctl.check(project.path).cases[0].outputs] == ["pass", "missing"]
    project.write("output/output_z.bin", np.exp(x).tobytes())
    project.run("check", ".")


def test_goldens_that_no_name_tells(project):
    record(
        project,
        "p = x @ w\no = np.tanh(p / 9)\np.tofile('p.bin')\no.tofile('o.bin')",
        tail="\nx.tofile('q.bin')\nw.tofile('k.bin')",
    )
    assert judged(project, np.fromfile(project / "o.bin", np.float32) + 0, "o_out.bin").status == "pass"
    project.write("p_out.bin", bytes(3840))
    assert {each.name: each.status for each in goldenctl.check(project.path).cases[0].outputs} == {
        "o": "pass",
        "p": "fail",
    }


def test_a_folder_that_was_not_recorded(project):
    golden = np.linspace(0, 1, 64, dtype=np.float32)
    for name, values in {"input1": golden, "golden": golden, "output_z": golden * np.float32(1 + 2**-23)}.items():
        project.write(f"t/Exp.a/{name}.bin", values.tobytes())
    project.run("check", "t", "--dtype", "float32")
    (project / "t/Exp.a/output_z.bin").unlink()
    project.run("check", "t", "--dtype", "float32", status=1)


def test_a_script_goes_on_when_the_time_is_up(project):
    project.write("gen_data.py", HEAD + "y = x * w[:24]" + TAIL)
    start = f"from {Budget.__module__} import Budget; Budget.SECONDS = Budget.MULTIPLE = 0; "
    start += "from goldenctl.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", start, "record", "gen_data.py"],
        cwd=project.path,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "too long" in done.stderr
    x, w = inputs(project)
    assert judged(project, np.float32(x * w[:24])).status == "pass"


def test_a_registered_script_is_recorded_too(project):
    script = """\
        import numpy as np
        from golden_register import GoldenRegister

        @GoldenRegister.reg_golden_func(case_names="S.exp")
        def make(case_name, output):
            x = np.random.rand(64).astype(np.float32)
            x.tofile(output / "x.bin")
            np.exp(x).tofile(output / "y_golden.bin")
            return True
    """
    project.write("scripts/make.py", script)
    project.run("gen", "S.exp", "--path", "scripts")
    right = np.exp(np.fromfile(project / "golden/S.exp/x.bin", np.float32).astype(float))
    for factor, status in ((1, "pass"), (1.00002, "fail")):
        project.dump("S.exp", np.float32(right * factor), "y_out.bin")
        assert project.check().cases[0].status == status
    project.run("clean")
    assert not (project / "golden/S.exp").exists()


def test_floats_that_are_written_as_integers_row_by_row(project):
    tail = "x.tofile('x.bin'), w.tofile('w.bin')\nfile = open('golden.bin', 'wb')\n"
    record(project, "", tail=tail + "for row in np.exp(x):\n    file.write(row.view('i4').tobytes())")
    right = np.exp(next(inputs(project)))
    assert [judged(project, np.float32(right * each)).status for each in (1 + 1e-7, 1.0001)] == ["pass", "fail"]


def test_a_float_from_item_keeps_its_error(project):
    """The kernel's mean is off by a rounding of its large terms, which is far more than a rounding of the results."""
    body = "import torch\nx = x / 64 + 100\nt = torch.from_numpy(x)\ny = (t - t.mean().item()).numpy()"
    record(project, body)
    x, _ = inputs(project)
    outputs = [judged(project, np.float32(x - x.mean() - off)) for off in (np.spacing(np.float32(100)), 0.005)]
    assert [(each.status, each.rule.startswith("derived")) for each in outputs] == [("pass", True), ("fail", True)]


def test_a_computed_input_is_not_the_kernels_work(project):
    body = "x = np.exp(x).astype('f2')\nnp.log(x).tofile('input_log.bin')\n"
    record(project, body + "y = np.log(x).astype('f4') * w[:24]")
    log, w = np.fromfile(project / "input_log.bin", np.float16), np.fromfile(project / "w.bin", np.float32)[:960]
    assert [judged(project, log * w * np.float32(each)).status for each in (1, 1.0001)] == ["pass", "fail"]


def test_a_rounded_copy_of_an_input_widens_nothing(project):
    record(project, "y = x * 3", tail=TAIL + "x.astype('f2').tofile('half.bin')")
    x, _ = inputs(project)
    assert [judged(project, np.float32(x * each)).status for each in (3, 3.0003)] == ["pass", "fail"]


def test_a_golden_that_is_moved_and_copied(project):
    body = "import pathlib, shutil\npathlib.Path('new').write_bytes((x / 3).tobytes())\n"
    body += "os.rename('new', 'golden.bin')\nshutil.copy('golden.bin', 'output.bin')\nx.tofile('x.bin')"
    record(project, body, tail="")
    assert goldenctl.check(project.path).cases[0].status == "missing"
    x = np.fromfile(project / "x.bin", np.float32)
    assert [judged(project, x / np.float32(each)).status for each in (3, 3.0001)] == ["pass", "fail"]


def test_no_golden_is_passed_over(project):
    script = """\
        for case in "abcde":
            os.mkdir(case)
            x.tofile(f"{case}/x.bin") if case != "e" else np.random.rand(3).tofile("e/x.bin")
        for case in "ab":
            (x / 3).tofile(f"{case}/expect_y.bin")
        open("b/expect_z.bin", "wb").write(struct.pack("2f", 1, 2))
        np.concatenate([x, x]).tofile("c/y.bin")
        (x / 3).tofile("d/y.bin")
        np.vectorize(math.exp)(w).tofile("d/z.bin")
        np.random.rand(3).tofile("e/y.bin")
    """
    record(project, textwrap.dedent(script), tail="")
    for golden in ("a/expect_y", "b/expect_y", "d/y"):
        project.write(f"{golden}_out.bin", (project / f"{golden}.bin").read_bytes())
    passed = {case.name: case.status == "pass" for case in goldenctl.check(project.path).cases}
    assert passed == {"a": True, "b": False, "c": False, "d": False, "e": False}


def test_a_baseline_may_equal_the_dump(project):
    project.write("case/gen.py", HEAD + "os.chdir('case')\ny = x / 3" + TAIL)
    project.run("record", "case/gen.py")
    for folder in ("case", "rival"):
        project.write(f"{folder}/output.bin", (project / "case/golden.bin").read_bytes())
    project.run("check", "case", "--standard", "cross-check", "--baseline", "rival")


def test_the_hooks_change_nothing_that_a_script_shows(project):
    script = """\
        import xxhash
        class Noisy:
            def scale(self, row):
                return row * np.random.rand()
        records = np.zeros(2, [("a", "f4"), ("b", "i4")])
        records["a"] = x[0, :2] / 3
        records.sort(order="a")
        wide = x.astype(np.longdouble)
        wide += 1
        for _ in range(2):
            np.log(x)
        np.log(w)
        y = np.apply_along_axis(Noisy().scale, 1, x) + np.frompyfunc(Noisy().scale, 1, 1)(x).astype("f4")
        print(xxhash.名字, records[0], wide.sum(), y.sum(), np.random.rand())
    """
    project.write("xxhash.py", "# coding: gbk\r\n名字 = 2 * 3\r\n".encode("gbk"))
    recorded = record(project, textwrap.dedent(script))
    plain = subprocess.run(
        [sys.executable, "gen_data.py"], cwd=project.path, env=ENVIRONMENT, capture_output=True, text=True, check=True
    )
    assert recorded.stdout == plain.stdout
    assert plain.stderr.count("RuntimeWarning") == 2
    assert recorded.stderr.startswith(plain.stderr)


def test_arrays_that_the_script_has_dropped_are_not_kept(project):
    body = "import tracemalloc\nkept = x / 3\ntracemalloc.start()\nfor _ in range(100):\n    np.ones(1 << 20) * 2\n"
    done = record(project, body + "print(tracemalloc.get_traced_memory()[1])\ny = kept * w[:24]")
    assert int(done.stdout) < 100 * (8 << 20) / 2
    x, w = inputs(project)
    assert [judged(project, np.float32(x / each * w[:24])).status for each in (3, 3.0001)] == ["pass", "fail"]
