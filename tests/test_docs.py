"""The manual's examples run, and what it says of the code is so."""

import ast
import re
import subprocess
import sys

import pytest

import goldenctl
from docs import operator_table
from goldenctl.diagnose.explain import LAST_RESORTS, PATTERNS, PATTERNS_OF_INDICES
from goldenctl.verdict.standards.selection import STANDARDS
from tests.helpers import ENVIRONMENT, REPOSITORY

PAGES = sorted((REPOSITORY / "docs").rglob("*.md"))
BLOCK = re.compile(r"^```(sh|python|toml|csv)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(REPOSITORY))


def text(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text(page))], ids=name_of)
def test_examples_run(project, page):
    """A block that starts with a file's name is that file. The others are run, in order."""
    for language, code in BLOCK.findall(text(page)):
        if named := re.match(r"# (\S+\.\w+)\n", code):
            project.write(named[1], code.removeprefix(named[0]) if language == "csv" else code)
        else:
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(
                command, cwd=project.path, env=ENVIRONMENT, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, code + done.stdout + done.stderr


@pytest.mark.parametrize("page", [*PAGES, *REPOSITORY.glob("*.md")], ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_operator_table_is_current():
    assert text("operators.md") == operator_table.current_page(), "run `make docs`"


def test_every_name_is_documented(matmuls):
    matmuls.dump("S.one", matmuls.product("S.one") * 2)
    report = matmuls.json("check", "out", "golden", "S.one", status=1)
    (output,) = report["cases"][0]["outputs"]
    keys = [
        *report,
        *report["summary"],
        *report["cases"][0],
        *output,
        *output["worst"],
        *output["findings"][0],
        *matmuls.json("list")[0],
    ]
    assert [name for name in (*keys, *STANDARDS) if f"`{name}`" not in text("checking.md")] == []
    kinds = ["step", "terms", "stage", "range", *dict([*PATTERNS, *PATTERNS_OF_INDICES, *LAST_RESORTS])]
    assert [kind for kind in kinds if f"`{kind}`" not in text("findings.md")] == []
    assert all(
        getattr(goldenctl, name) and name in text("python.md") + text("operators.md")
        for name in goldenctl.__all__
        if name != "Reference"
    )


def test_help_version_and_completion(project):
    for command in ("gen", "record", "check", "hunt", "list", "show", "clean"):
        assert f"goldenctl {command} " in project.run(command, "--help").stdout.partition("Example:")[2]
    assert project.run("--version").stdout == f"goldenctl {goldenctl.__version__}\n"
    for words, place, offered in (("goldenctl che", 1, "check"), ("goldenctl check --jun", 2, "--junit")):
        asked = {"_GOLDENCTL_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(place)}
        assert project.run(env=asked).stdout.split() == [offered]


def test_imports_point_down_the_architectures_table():
    layers = re.findall(r"^\| `(\w+)` \|", text("architecture.md"), re.MULTILINE)
    for rank, layer in enumerate(layers):
        for file in (REPOSITORY / "goldenctl").glob(f"{layer}/**/*.py"):
            modules = [
                node.module
                for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
                if isinstance(node, ast.ImportFrom)
            ]
            assert {module.split(".")[1] for module in modules if module.startswith("goldenctl.")}.isdisjoint(
                layers[:rank]
            ), file
