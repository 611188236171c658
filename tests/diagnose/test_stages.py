"""Marked intermediates, and cases of several outputs."""

import numpy as np
import pytest
import torch

import goldenctl
from benchmarks.accumulators import F16, F32

PLUGIN = """
    import numpy as np
    import goldenctl

    TOKEN = "not part of the formula"

    @goldenctl.operator(inputs={"x": "m k", "w1": "k n", "w2": "n k"}, outputs={"y": "m k"})
    def block(x, w1, w2):
        hidden = goldenctl.stage("hidden", x @ w1)
        active = goldenctl.stage("active", hidden * goldenctl.sigmoid(hidden))  # <b>SiLU</b> 激活
        return active @ w2
"""


@pytest.fixture
def run(project):
    """Runs a kernel with some activation, and dumps the tensors that are named."""
    project.write("ops.py", PLUGIN)
    project.write(
        "cases.toml",
        'plugins = ["ops.py"]\n[suite.S.cases]\nc = { op = "block", dtype = "f16", m = 24, k = 32, n = 40 }',
    )
    project.gen()
    (project / "ops.py").unlink()
    x, w1, w2 = (each.astype(F32) for each in goldenctl.load(project / "golden/S.c").inputs.values())

    def kernel(activation, **dumped):
        tensors = {"hidden": x @ w1, "active": activation(x @ w1), "y": activation(x @ w1) @ w2}
        for name, dtype in {"y": F16, **dumped}.items():
            project.dump("S.c", tensors[name].astype(dtype), f"{name}.bin")

    return kernel


def silu(x):
    return x / (1 + np.exp(-x))


def relu(x):
    return np.maximum(x, 0)


def test_a_stages_dump_is_optional_and_may_be_wider(project, run):
    run(silu)
    assert [each.name for each in project.check().cases[0].outputs] == ["y"]
    run(silu, hidden=F32, active=F16)
    report = project.check()
    assert report.passed
    assert [(each.name, each.dtype) for each in report.cases[0].outputs] == [
        ("hidden", "float32"),
        ("active", "float16"),
        ("y", "float16"),
    ]
    project.dump("S.c", np.ones((24, 40), F16), "hidden.bin")
    assert project.check().exit_status == 1


def test_the_first_wrong_stage_leads_in_every_report(project, run):
    run(relu, hidden=F16, active=F16)
    done = project.run("check", "out", "golden", "--html", "r.html", "--junit", "r.xml", status=1)
    shown = " ".join(done.stdout.split())
    assert 'stage: ops.py:10 active = goldenctl.stage("active"' in shown
    assert "active is the first stage that is wrong; hidden before it is right" in shown
    assert "the activation is ReLU, not SiLU" in shown
    assert shown.count("worst") == 1
    assert "which follows from the fault in active" in shown
    _, active, y = project.json("check", "out", "golden", status=1)["cases"][0]["outputs"]
    assert [(each["kind"], each["file"], each["line"]) for each in active["findings"]] == [
        ("stage", "ops.py", 10),
        ("step", "ops.py", 10),
    ]
    assert (y["findings"], y["follows"]) == ([], "active")
    page = (project / "r.html").read_text(encoding="utf-8")
    assert "# &lt;b&gt;SiLU&lt;/b&gt; 激活</mark>" in page
    assert "return active @ w2" in page
    assert page.count('<path class="shade') > 2
    assert "not part of" not in page + (project / "golden/S.c/formula.json").read_text()
    assert 'type="stage" message="ops.py:10: active' in (project / "r.xml").read_text(encoding="utf-8")


def two_steps(x, w, activation=torch.nn.functional.silu, scale=0.5):
    hidden = goldenctl.stage("hidden", activation(x))
    return {"y": hidden @ w * scale + 1}


def test_a_second_fault_is_found_behind_a_wrong_stage():
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randn(shape, generator=generator).half() for shape in ((32, 64), (64, 40)))
    reference = goldenctl.reference(two_steps, x, w)
    assert list(reference.outputs) == ["y"]
    garbage = torch.randn(x.shape, generator=generator).half()
    hidden, y = goldenctl.judge({"hidden": garbage, **two_steps(x, w, lambda _: garbage)}, reference).cases[0].outputs
    assert ([each.kind for each in hidden.findings], y.findings, y.follows) == (["stage"], [], "hidden")
    _, y = goldenctl.judge({"hidden": garbage, **two_steps(x, w, lambda _: garbage, 0.25)}, reference).cases[0].outputs
    assert y.follows is None
    assert "the scale is 0.25, not 0.5" in y.findings[0].message


def test_an_output_that_follows_from_another():
    x = np.random.default_rng(0).uniform(-1, 1, (32, 100)).astype(F32)
    scale = np.abs(x[:, :80]).max(-1) / 127
    codes = np.rint(x / scale[:, None]).clip(-128, 127).astype(np.int8)
    y, of_scale = goldenctl.judge((codes, scale), goldenctl.reference("dynamic_quantize", x)).cases[0].outputs
    assert (y.status, y.findings, y.follows, of_scale.follows) == ("fail", [], "scale", None)


@pytest.mark.parametrize(
    ("names", "words"), [(["a", "a"], "marked twice"), (["out"], "the name of an output"), (["../a"], "relative path")]
)
def test_names_that_would_be_ambiguous(names, words):
    def formula(x):
        for name in names:
            x = goldenctl.stage(name, x + 1)
        return x

    with pytest.raises(goldenctl.GoldenctlError, match=words):
        goldenctl.reference(formula, np.ones(3, F32))


@pytest.mark.parametrize(("wrong", "first"), [(None, []), (10, ["step10"]), (12, ["out"])])
def test_each_stage_is_judged_from_the_dump_before_it(wrong, first):
    """Each step triples the errors before it, so from the inputs nothing can be said of the last ones."""

    def chain(x, wrong=None, mark=goldenctl.stage):
        for step in range(13):
            x = torch.sin(x * (4.2 if step == wrong else 4))
            x = mark(f"step{step}", x) if step < 12 else x
        return x

    x, dumps = torch.linspace(0.1, 0.7, 256).half(), {}
    dumps["out"] = chain(x, wrong, dumps.setdefault)
    report = goldenctl.judge(dumps, goldenctl.reference(chain, x))
    assert [each.name for each in report.cases[0].outputs if each.status == "fail" and not each.follows] == first
    assert report.passed == (wrong is None)
