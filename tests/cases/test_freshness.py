"""Whatever a plugin or a script read makes its cases stale."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import goldenctl
from tests.helpers import ENVIRONMENT, tree

PLUGIN = """
    import functools, os
    from pathlib import Path
    from goldenctl import operator
    import early

    HERE = Path(__file__).parent
    AT_IMPORT = float((HERE / "at_import.txt").read_text()) * float(os.getenv("AT_IMPORT", 1))

    @functools.cache
    def table():
        return float((HERE / "later.txt").read_text())

    @operator(inputs={"x": "n"}, outputs={"y": "n"})
    def gain(x):
        from package import late
        return x * (early.GAIN * late.GAIN * AT_IMPORT * table() * float(os.environ.get("LATER", 1)))
"""
CATALOG = """
    plugins = ["ops.py"]
    suite.S.cases = { a = { op = "gain", n = 8 }, b = { op = "gain", n = 9 }, other = { op = "exp", shape = [3] } }
"""
SCRIPT = """
    import os
    from golden_register import GoldenRegister

    @GoldenRegister.reg_golden_func("T." + os.environ.get("NAME", "c"))
    def make(case_name, output):
        return (output / "y_golden.bin").write_text(str(len({expression})))
"""
STALE = {"S.a": "stale", "S.b": "stale", "S.other": "fresh"}


@pytest.fixture
def plugin(project):
    files = {"ops.py": PLUGIN, "cases.toml": CATALOG, "at_import.txt": "1", "later.txt": "1"}
    for name, text in (files | {"early.py": "GAIN = 1", "package/late.py": "GAIN = 1"}).items():
        project.write(name, text)
    project.gen()
    return project


def gains(project):
    cases = [goldenctl.load(project / "golden" / name) for name in ("S.a", "S.b")]
    return {float(ratio) for case in cases for ratio in np.unique(case.outputs["y"] / case.inputs["x"])}


@pytest.mark.parametrize("file", ["early.py", "package/late.py", "at_import.txt", "later.txt"])
def test_a_plugins_modules_and_data(plugin, file):
    assert set(plugin.states().values()) == {"fresh"}
    plugin.write(file, (plugin / file).read_text().replace("1", "2"))
    assert plugin.states() == STALE
    assert [made.status for made in plugin.gen()] == ["built", "built", "fresh"]
    assert gains(plugin) == {2}


@pytest.mark.parametrize("name", ["AT_IMPORT", "LATER"])
def test_a_plugins_variables(plugin, monkeypatch, name):
    monkeypatch.setenv("UNREAD", "1")
    assert {made.status for made in plugin.gen()} == {"fresh"}
    monkeypatch.setenv(name, "4.000000")
    plugin.gen()
    assert gains(plugin) == {4}
    assert plugin.states() == STALE
    assert b"4.000000" not in (plugin / "golden/S.a/golden_desc.json").read_bytes()


def test_modules_that_the_caller_imported_first(plugin):
    caller = """
import pathlib, early, package.late, goldenctl
for file in ("early.py", "package/late.py"):
    pathlib.Path(file).write_text("GAIN = 2")
    print(goldenctl.gen("S.a:S.b")[0].status)
import early as again
assert again is early and early.GAIN == 1
"""
    done = subprocess.run(
        [sys.executable, "-c", caller], cwd=plugin.path, env=ENVIRONMENT, capture_output=True, text=True, check=True
    )
    assert (done.stdout.split(), gains(plugin)) == (["built", "built"], {4})


def test_a_moved_plugin_stays_fresh(plugin, tmp_path_factory):
    moved = shutil.copytree(plugin.path, tmp_path_factory.mktemp("elsewhere") / "tree")
    assert "0 built" in plugin.run("gen", cwd=moved).stdout


@pytest.mark.parametrize(
    "expression", ['os.getenv("TOKEN", "")', 'dict(os.environ).get("TOKEN", "")', 'os.path.expandvars("$TOKEN")']
)
def test_a_scripts_variables(project, expression):
    project.write("s/make.py", SCRIPT.format(expression=expression))
    runs = [
        project.run("gen", "-p", "s", env=env).stdout for env in ({}, {}, {"TOKEN": "hunter2"}, {"TOKEN": "hunter2"})
    ]
    assert ["1 built" in text for text in runs] == [True, False, True, False]
    assert tree(project / "golden")["T.c/y_golden.bin"] == b"7"
    assert not any(b"hunter2" in path.read_bytes() for path in (project / "golden").rglob("*") if path.is_file())
    assert "T.d" in project.run("list", "-p", "s", env={"NAME": "d"}).stdout


READERS = {
    "script": """
        import os
        from pathlib import Path
        from golden_register import GoldenRegister

        AT_IMPORT = {early}
        AT_IMPORT and AT_IMPORT.read_text()

        @GoldenRegister.reg_golden_func("S.a")
        def make(case_name, output):
            return (output / "y_golden.bin").write_bytes((AT_IMPORT or {late}).read_bytes())
    """,
    "plugin": """
        import os
        from pathlib import Path
        from goldenctl import operator

        AT_IMPORT = {early}

        @operator(inputs=dict(x="n"), outputs=dict(y="n"))
        def gain(x):
            return x * len((AT_IMPORT or {late}).read_bytes())
    """,
}


def write_reader(project, kind, early=None, late=None):
    project.write("s/reader.py", READERS[kind].format(early=early, late=late))
    plugin = 'plugins = ["s/reader.py"]\nsuite.S.cases.a = { op = "gain", n = 8 }'
    project.write("cases.toml", plugin if kind == "plugin" else 'scripts = ["s"]')


def is_stored(project, text):
    return any(text.encode() in path.read_bytes().lower() for path in (project / "golden").rglob("*") if path.is_file())


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("when", ["early", "late"])
@pytest.mark.parametrize(
    ("expression", "value", "file"),
    [
        ('Path(os.environ["DATA"], "w.txt")', "{project}/xyzzy/", "xyzzy/w.txt"),
        ('Path("w_%s.txt" % dict(os.environ)["DATA"].lower())', "XYZZY", "w_xyzzy.txt"),
        ('Path(os.path.expandvars("golden/$DATA.txt"))', "xyzzy", "golden/xyzzy.txt"),
    ],
)
def test_a_variable_in_a_path_is_watched_but_not_stored(project, kind, when, expression, value, file):
    write_reader(project, kind, **{when: expression})
    value = value.format(project=project.path)

    def state(data=value):
        return project.json("list", env={"DATA": data})[0]["state"]

    project.write(file, "1")
    project.write(file.replace("xyzzy", "other"), "1")
    project.run("gen", env={"DATA": value})
    assert not is_stored(project, "xyzzy")
    project.write(file, "1")  # The marker is written again, with the new times.
    assert "0 built" in project.run("gen", env={"DATA": value}).stdout
    assert not is_stored(project, "xyzzy")
    assert (state(), state(value.lower().replace("xyzzy", "other"))) == ("fresh", "stale")
    project.write(file, "2")
    assert state() == "stale"


def test_a_variable_that_names_the_scripts_own_folder_is_not_stored(project):
    write_reader(project, "script", late='Path(os.environ["DATA"], "cases.toml")')
    project.run("gen", env={"DATA": str(project.path)})
    assert not is_stored(project, project.path.name)


def test_clean_spares_a_file_that_was_read_through_a_variable(project):
    golden = project.case('op = "exp", shape = [8]').outputs["y"].tobytes()
    write_reader(project, "script", late='Path(os.environ["DATA"])')
    project.run("gen", env={"DATA": "golden/S.c/y_golden.bin"})
    assert "which a case reads" in project.run("clean").stderr
    assert tree(project / "golden") == {".moved-aside/S.c/y_golden.bin": golden}


def test_plain_paths_of_an_earlier_version_are_replaced(project):
    write_reader(project, "script", late='Path(os.environ["DATA"])')
    project.write("xyzzy", "1")
    project.run("gen", env={"DATA": "xyzzy"})
    marker, index = project / "golden/S.a/golden_desc.json", project / "golden/.goldenctl/scripts.json"
    for path, key in ((marker, "reads"), (index, "scripts")):
        document = json.loads(path.read_text())
        document["goldenctl"][key] = {"../xyzzy/reader.py": next(iter(document["goldenctl"][key].values()))}
        path.write_text(json.dumps(document))
    project.write("out/S.a/y.bin", "1")
    project.run("check", "out", "golden", "--dtype", "int8")
    done = project.run("gen", env={"DATA": "xyzzy"})
    assert ("1 built" in done.stdout, "moved" in done.stderr, is_stored(project, "xyzzy")) == (True, False, False)


def test_a_file_that_is_read_from_the_working_folder(project):
    project.write("s/make.py", SCRIPT.format(expression='open("table.txt").read()'))
    for folder, text in (("one", "a"), ("two", "bb")):
        project.write(f"{folder}/table.txt", text)
        project.run("gen", "-p", "../s", "-o", "../golden", cwd=project / folder)
    assert (project / "golden/T.c/y_golden.bin").read_text() == "2"


INDIRECT = """
    import importlib.util, multiprocessing, os
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    from goldenctl import operator

    HERE = Path(__file__).parent
    spec = importlib.util.spec_from_file_location("by_path", HERE / "by_path.py")
    spec.loader.exec_module(by_path := importlib.util.module_from_spec(spec))

    def one(_):
        return 1

    @operator(inputs={"x": "n"}, outputs={"y": "n"})
    def gain(x):
        with ThreadPoolExecutor() as threads, multiprocessing.get_context("fork").Pool(1) as processes:
            text = threads.submit((HERE / "threaded.txt").read_text).result()
            return x * (by_path.GAIN * float(text) * float(os.environ.pop("TAKEN", 1)) * processes.apply(one, [0]))
"""


@pytest.mark.parametrize("change", ["by_path.py", "threaded.txt", "TAKEN"])
def test_indirect_reads_count_too(project, change):
    project.write("ops.py", INDIRECT)
    project.write("cases.toml", 'plugins = ["ops.py"]\nsuite.S.cases.a = { op = "gain", n = 8 }')
    project.write("by_path.py", "GAIN = 2")
    project.write("threaded.txt", "3")
    project.run("gen", env={"TAKEN": "5"})
    assert project.json("list", env={"TAKEN": "5"})[0]["state"] == "fresh"
    if change != "TAKEN":
        project.write(change, (project / change).read_text() + "0")
    assert project.json("list", env={} if change == "TAKEN" else {"TAKEN": "5"})[0]["state"] == "stale"
