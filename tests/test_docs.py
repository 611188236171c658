"""The manual's examples run, and what it says of the code is so."""

import ast
import re
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import goldenctl
from docs import operator_table
from goldenctl.diagnose.explain import LAST_RESORTS, PATTERNS, PATTERNS_OF_INDICES
from goldenctl.verdict.standards.selection import STANDARDS
from tests.helpers import ENVIRONMENT, REPOSITORY, tool

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
TWINS = {REPOSITORY / "README.zh.md": REPOSITORY / "README.md"}
TWINS |= {page: page.parents[1] / page.name for page in sorted((REPOSITORY / "docs/zh").glob("*.md"))}
FOR_CONTRIBUTORS = ("architecture.md", "design.md")
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)#]*)#?([^)]*)\)")


def name_of(page):
    return str(page.relative_to(REPOSITORY))


def text(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


def headings(page):
    return re.findall(r"^(#+) (.*)", BLOCK.sub("", text(page)), re.MULTILINE)


def run_examples(project, page):
    """A block that starts with a file's name is that file, and a text block is what the last command printed.

    The others are run, in order. Indented blocks need the user's own files, and are not run.
    """
    printed = ""
    for language, code in BLOCK.findall(text(page)):
        if program := {"cpp": "g++", "cmake": "cmake"}.get(language):
            tool(program)
        if named := re.match(r"(?:#|//) (\S+\.\w+)\n", code):
            project.write(named[1], code.removeprefix(named[0]) if language == "csv" else code)
        elif language == "text":
            assert code in printed
        else:
            command = {"sh": ["bash", "-ec", code], "python": [sys.executable, "-c", code]}[language]
            done = subprocess.run(
                command, cwd=project.path, env=ENVIRONMENT, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, code + done.stdout + done.stderr
            printed = done.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if BLOCK.search(text(page)) and page.name not in FOR_CONTRIBUTORS], ids=name_of
)
def test_examples_run(project, page):
    run_examples(project, page)


def test_the_readmes_case_passes(project):
    run_examples(project, REPOSITORY / "README.md")
    project.run("gen")
    project.dump("Matmul.small", project.product("Matmul.small"))
    project.run("check", "out", "golden")


def test_the_spec_for_ops_test_kit_judges(project):
    run_examples(project, "python.md")
    spec = runpy.run_path(str(project / "softmax_spec.py"))
    x = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float16)
    context, y = SimpleNamespace(input_tensors=[x], attributes={}), spec["softmax"](x)
    assert spec["SoftmaxSpec"].compare(y, y, compare_context=context)[0]["pass"]
    assert not spec["SoftmaxSpec"].compare(y[::-1], y, compare_context=context)[0]["pass"]


@pytest.mark.parametrize(
    "page", [*PAGES, *TWINS, REPOSITORY / "CHANGELOG.md", REPOSITORY / "benchmarks/README.md"], ids=name_of
)
def test_links_lead_somewhere(page):
    for file, anchor in LINK.findall(text(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for _, title in headings(target)]


def outline(page):
    """What a translation keeps: code, the levels of headings, the counts of items and rows, and inline code."""
    prose = BLOCK.sub("", text(page))
    return {
        "blocks": BLOCK.findall(text(page)),
        "commands": [re.split(r" +# ", line)[0] for line in prose.splitlines() if line.startswith("    ")],
        "structure": re.findall(r"^(#+|-|\|) ", prose, re.MULTILINE),
        "names": set(re.findall(r"`([^`]+)`", prose)),
    }


@pytest.mark.parametrize("page", TWINS, ids=name_of)
def test_chinese_pages_are_level_with_the_english(page):
    assert outline(page) == outline(TWINS[page])


def test_each_job_has_a_chinese_page():
    jobs = re.findall(r"^\|.*\]\(docs/(\w+\.md)\) \|$", text(REPOSITORY / "README.md"), re.MULTILINE)
    assert sorted(jobs) == [page.name for page in TWINS if page.parent.name == "zh"]


def test_the_changelog_starts_with_this_version():
    assert (
        next(title for _, title in headings(REPOSITORY / "CHANGELOG.md") if title[0].isdigit()) == goldenctl.__version__
    )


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
    assert [kind for kind in kinds if f"`{kind}`" not in text("failures.md")] == []
    assert all(
        getattr(goldenctl, name) and f"`{name}" in text("python.md") + text("operators.md")
        for name in goldenctl.__all__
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
