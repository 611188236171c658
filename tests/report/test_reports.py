import os
import pty
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from goldenctl.report import terminal
from goldenctl.report.text import Screen
from goldenctl.verdict.results import CaseResult, OutputResult, Report
from tests.helpers import tool

ODD_NAME = "S.<img src=x onerror=alert(1)>[bold red]&amp;\"'"


@pytest.fixture
def failing(matmuls):
    c = matmuls.product("S.one")
    c[:, 32:] = 0
    matmuls.dump("S.one", c)
    matmuls.dump(ODD_NAME, c)
    matmuls.dump("S.escape\x1b[2J\x01", c)
    return matmuls


def test_terminal(failing):
    text = failing.run("check", "out", "golden", status=2).stdout
    assert text.startswith("ERROR: 2 of 5 cases passed, 1 failed, 2 could not be judged")
    assert text.index("columns 32..34 are zeros") < text.index("48 of 560 elements differ") < text.index("worst")
    assert "." * 32 + "###" in text
    assert ODD_NAME in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert re.search(r"^pass +\d+% .* S.two$", text, re.MULTILINE)


def test_colour_only_on_a_terminal(matmuls):
    for extra, has_colour in (({}, True), ({"NO_COLOR": "1"}, False)):
        ours, theirs = pty.openpty()
        matmuls.run("check", "out", "golden", stdout=theirs, env={"TERM": "xterm", "NO_COLOR": "", **extra})
        assert (b"\x1b[" in os.read(ours, 4096)) == has_colour
        os.close(ours)
        os.close(theirs)


def test_a_thousand_cases_fit_a_few_screens():
    cases = [
        CaseResult(f"Suite{n % 4}.case{n}", [OutputResult("y", "pass" if n % 50 else "missing")]) for n in range(1000)
    ]
    text = terminal.render(Report(cases), Screen())
    assert len(text.splitlines()) < 80
    assert all(case.name in text for case in cases if not case.passed)
    assert all(case.name in terminal.render(Report(cases), Screen(), verbose=True) for case in cases[:3])


def test_junit(failing):
    failing.run("check", "out", "golden", "--junit", "reports/r.xml", status=2)
    (suite,) = ElementTree.parse(failing / "reports/r.xml").getroot()
    assert [suite.get(key) for key in ("name", "tests", "failures", "errors")] == ["S", "5", "1", "2"]
    cases = {f"{case.get('classname')}.{case.get('name')}": [child.tag for child in case] for case in suite}
    assert (cases["S.one"], cases["S.two"], cases[ODD_NAME]) == (["failure"], [], ["error"])
    assert "columns 32..34" in suite.find("*/failure").get("message")


PROBE = """<iframe id="report" src="r.html" width="1000" height="2000"></iframe><pre id="seen"></pre><script>
report.onload = () => { const page = report.contentDocument, one = [...page.querySelectorAll("section")][2];
  const map = one.querySelector("svg").getBoundingClientRect(),
    red = {left: Math.min(...[...one.querySelectorAll("path")].map(path => path.getBoundingClientRect().left))};
  seen.textContent = ["images", page.images.length, "from", Math.round(35 * (red.left - map.left) / map.width),
    "tall", map.height > 100, "bars", [...one.querySelectorAll(".histogram i")].filter(bar => bar.offsetHeight).length > 1,
    one.innerText.includes("columns 32..34 are zeros"), page.body.innerText.includes("<img src=x")].join(" "); }
</script>"""


def test_html_in_a_browser(failing):
    failing.run("check", "out", "golden", "--html", "r.html", status=2)
    assert not re.search(r"https?:|<script|<link|url\(", (failing / "r.html").read_text())
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    options = [
        *quiet.split(),
        "--disable-component-update",
        "--allow-file-access-from-files",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command = [
        tool("chromium"),
        *options,
        f"--user-data-dir={failing / 'profile'}",
        "--dump-dom",
        failing.write("probe.html", PROBE).as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "images 0 from 32 tall true bars true true true" in page


def test_show(project):
    case = project.case('op = "exp", dtype = "bf16", shape = [2, 20, 40], inputs.x.layout = "nz"')
    x = case.inputs["x"].astype(np.float32)
    assert "x bfloat16[2x20x40] NZ" in project.run("show", "S.c").stdout
    (shown,) = project.json("show", "golden/S.c", "x", "--slice", "1,-2:,3:5", "--npy", "x.npy")
    assert shown["values"] == x[1:, -2:, 3:5].tolist()
    assert [shown[key] for key in ("min", "max", "mean", "std")] == pytest.approx(
        [x.min(), x.max(), x.mean(), x.std()], abs=1e-6
    )
    np.testing.assert_array_equal(np.load(project / "x.npy"), x)
    assert project.json("show", project.write("raw.bin", bytes(8)), "--dtype", "fp16")[0]["zeros"] == 4
    assert "did you mean 'S.c'" in project.run("show", "S.cc", status=2).stderr
