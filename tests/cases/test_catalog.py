import re
import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st

import goldenctl
from goldenctl import GoldenctlError
from goldenctl.cases.catalog.filters import Filter, parse_selection
from goldenctl.cases.catalog.resolve import resolve
from goldenctl.cases.folder.inspection import parse_slice
from goldenctl.cli.arguments import parse_shape
from goldenctl.frontends.operators import builtin_operators
from tests.helpers import REPOSITORY, tree

MATMUL = 'op = "matmul", m = 2, k = 2, n = 2'


def listed(project, *patterns, **options):
    return goldenctl.list_cases(list(patterns) or None, project / "golden", catalog=project / "cases.toml", **options)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (MATMUL + ", transpos_b = true", "'transpos_b'; did you mean 'transpose_b'"),
        ('op = "matmull"', "did you mean 'matmul'"),
        ('op = "matmul", m = 2, k = 2', "n is missing"),
        ('op = "matmul", m = 0, k = 2, n = 2', "m must be a whole number of at least 1"),
        ('op = "matmul", m = true, k = 2, n = 2', "m must be"),
        ('op = "exp", shape = [4, -1]', "shape must be"),
        ('op = "exp", shape = [1000000, 1000000, 1000000]', "too large"),
        (MATMUL + ', dtype = "fp17"', "dtype: unknown dtype 'fp17'"),
        (MATMUL + ", inputs.x.fill = 1", "unknown input 'x'"),
        (MATMUL + ", inputs.a.unifrom = [0, 1]", "did you mean 'uniform'"),
        (MATMUL + ", inputs.a = { fill = 1, uniform = [0, 1] }", "two sources"),
        (MATMUL + ", inputs.a.uniform = [1, 0]", "inputs.a.uniform"),
        (MATMUL + ", inputs.a.values = [1, 2, 3]", "3 values"),
        (MATMUL + ", inputs.a.set = { 4 = 1 }", "from 0 to 3"),
        (MATMUL + ", inputs.a.shape = [3, 3]", "needs [2, 2]"),
        (MATMUL + ', dtype = "float8_e4m3fn", inputs.a.fill = 465', "-448 to 448"),
        (MATMUL + ', dtype = "int8", inputs.a.integers = [0, 300]', "-128 to 127"),
        (MATMUL + ', dtype = "int8", inputs.a.fill = 1.5', "whole number"),
        (MATMUL + ', inputs.a.bin_file = "../a.bin"', "inputs.a.bin_file"),
        (MATMUL + ', inputs.a.bin_file = "/tmp/a.bin"', "inputs.a.bin_file"),
        (MATMUL + ', inputs.a.bin_file = "b.bin"', "two files"),
        (MATMUL + ', outputs.c.bin_file = "config.json"', "two files"),
        (MATMUL + ", outputs.c.padded_shape = [1, 8]", "padded_shape"),
        (MATMUL + ', check = { standard = "ulp", atol = 1 }', "check: atol is a setting of the allclose"),
        ('op = "softmax", shape = [4], axis = 1', "axis 1 is out of range"),
        ('op = "add", shape = [4], inputs.x2.shape = [3]', "do not broadcast"),
        ('op = "exp", shape = [4], dtype = "int8"', "takes floats"),
        (MATMUL + ", sweep.m = [1, 2]", "needs {m} in the name"),
    ],
)
def test_a_mistake_names_its_file_case_and_key(project, keys, words):
    with pytest.raises(GoldenctlError, match=f"cases.toml: case S.c: .*{re.escape(words)}"):
        project.case(keys)
    assert not (project / "golden").exists()


@pytest.mark.parametrize("name", ["../up", "a/../../up", "a//b", "nul\\u0000", "x" * 300, "a/.hidden"])
def test_names_stay_inside_the_folder(project, name):
    with pytest.raises(GoldenctlError, match="case name"):
        project.case(MATMUL, f'"{name}"')


def test_catalogs_as_people_save_them(project):
    text = '[suite."Suïte 矩阵".cases]\n"größe-1 [a]" = { op = "exp", dtype = "BF16", shape = [3] } # café\n'
    project.write("cases.toml", text.replace("BF16", "bfloat16"))
    project.write("我的 cases.toml", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    project.run("gen")
    project.run("gen", "-f", "我的 cases.toml", "-o", "gölden 2", "Suïte 矩阵.größe-1 [a]")
    assert tree(project / "gölden 2") == tree(project / "golden") != {}
    project.write("cases.toml", text.encode("utf-16"))
    assert "not UTF-8" in project.run("list", status=2).stderr


def test_a_case_overrides_its_suite_key_by_key(project):
    project.write(
        "cases.toml",
        """
        [suite.S]
        op = "add"
        shape = [2]
        inputs.x1 = { fill = 1, bin_file = "first.bin" }
        inputs.x2.fill = 10
        cases.c.inputs.x1.values = [3, 4]
        """,
    )
    project.gen()
    assert goldenctl.load(project / "golden/S.c").outputs["y"].tolist() == [13, 14]
    assert (project / "golden/S.c/first.bin").exists()


def test_sweeps(project):
    project.write(
        "cases.toml",
        """
        [suite.S.cases."{op}_{shape}_{axis}_{inputs.x.dtype}"]
        op = "softmax"
        sweep = { shape = [[16, 32]], axis = [0, -1], inputs.x.dtype = ["fp16"] }
        """,
    )
    assert [(case.name, case.inputs[0].dtype.name) for case in listed(project)] == [
        ("S.softmax_16x32_0_fp16", "float16"),
        ("S.softmax_16x32_m1_fp16", "float16"),
    ]


def test_the_example_sweep_generates(project):
    assert "58 built" in project.run("gen", "-f", REPOSITORY / "examples/sweep.toml").stdout


def test_includes(project):
    project.write("cases.toml", 'include = ["more/a.toml", "more/b.toml"]')
    project.write("more/a.toml", f'include = ["b.toml"]\nsuite.A.cases.c = {{ {MATMUL} }}')
    project.write("more/b.toml", f"suite.B.cases.c = {{ {MATMUL} }}")
    assert sorted(case.name for case in listed(project)) == ["A.c", "B.c"]
    for text, words in (('include = ["a.toml"]', "cycle"), (f"suite.A.cases.c = {{ {MATMUL} }}", "already used")):
        project.write("more/b.toml", text)
        with pytest.raises(GoldenctlError, match=words):
            listed(project)


def test_a_sweep_of_millions_is_refused_under_a_memory_cap(project):
    sizes = list(range(1, 1001))
    project.write(
        "cases.toml",
        f'[suite.S.cases."{{m}}_{{k}}_{{n}}"]\nop = "matmul"\nsweep = {{ m = {sizes}, k = {sizes}, n = {sizes} }}',
    )
    done = project.run("gen", status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)))
    assert "1,000,000,000 cases; the limit is" in done.stderr


scalars = st.one_of(
    st.integers(-3, 5), st.integers(), st.floats(), st.booleans(), st.sampled_from(["fp16", "int4", "nz", "", "."])
)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3), max_leaves=5)
tensor_keys = st.sampled_from(
    [
        "uniform",
        "normal",
        "integers",
        "signed",
        "fill",
        "values",
        "file",
        "shape",
        "dtype",
        "set",
        "edges",
        "layout",
        "c0",
        "padded_shape",
    ]
)
tensors = st.dictionaries(
    st.sampled_from(["x", "a", "x2", "y"]), st.dictionaries(tensor_keys, values, max_size=2), max_size=1
)


@pytest.mark.parametrize(
    "op", ["matmul", "add", "reduce_prod", "topk", "pad", "slice", "concat", "scatter", "quantize", "attention", "rope"]
)
@given(data=st.data())
def test_any_table_resolves_or_is_refused_in_words(op, data):
    operator = builtin_operators()[op]
    sound = {"shape": [4, 4], "index_shape": [2, 4], "pads": [[0, 1], [1, 0]], "input_shapes": [[2], [3]]}
    table = {
        key: sound.get(key, 2)
        for key in operator.parameters
        if key in sound or key in ["m", "k", "n", "batch", "heads", "q_len", "head_dim"]
    }
    table |= data.draw(
        st.dictionaries(st.sampled_from([*operator.parameters, "dtype", "compute", "check"]), values, max_size=1)
    )
    table |= data.draw(st.dictionaries(st.sampled_from(["inputs", "outputs"]), tensors | values, max_size=1))
    try:
        case = resolve("S.c", {**table, "op": operator}, None, REPOSITORY)
    except GoldenctlError as error:
        assert str(error)
    else:
        assert len(case.key()) == 32
        assert all(size >= 0 for spec in case.specs for size in spec.shape)


def gtest_matches(pattern, name):
    if not pattern:
        return not name
    if pattern[0] == "*":
        return any(gtest_matches(pattern[1:], name[skip:]) for skip in range(len(name) + 1))
    return bool(name) and pattern[0] in ("?", name[0]) and gtest_matches(pattern[1:], name[1:])


@given(st.text("ab.[]^*?:-", min_size=1, max_size=8), st.text("ab.[]^", min_size=1, max_size=4))
def test_filters_select_as_gtest_does(text, name):
    wanted, dash, unwanted = text.partition("-")
    wanted = wanted if wanted.strip(":") or not dash else "*"
    is_in = [any(gtest_matches(each, name) for each in side.split(":")) for side in (wanted, unwanted)]
    assert (name in Filter([text], [], [name])) == (is_in == [True, False])


@given(st.text("0123456789x,:- []#.\n", max_size=12))
def test_our_small_parsers_answer_or_refuse(text):
    assert all(name == name.strip() != "" for name in parse_selection(text))
    for parse, is_sound in (
        (parse_shape, lambda sizes: min(sizes) > 0),
        (lambda t: parse_slice(t, (4, 5)), lambda box: 0 <= box[1].start < box[1].stop <= 5),
    ):
        try:
            assert is_sound(parse(text))
        except GoldenctlError as error:
            assert str(error).startswith("--s")


def test_selection_on_the_command_line(matmuls):
    assert list(matmuls.states("-S.t*")) == list(matmuls.states("S.*-*two")) == ["S.one", "S.int"]
    assert list(matmuls.states("S.one", "-c=S.int", "--exclude", "*n?e:*ne")) == ["S.int"]
    assert "did you mean 'S.one'" in matmuls.run("gen", "S.onee", "S.two", status=2).stderr
    assert list(matmuls.states("S.one:Other.test", "--allow-unknown")) == ["S.one"]
    matmuls.write("tests.txt", "Running main() from gtest_main.cc\r\nS.\r\n  two  # GetParam() = 1\r\n  DISABLED_x\r\n")
    assert list(matmuls.states("--cases-from", "tests.txt")) == ["S.two"]
    matmuls.write("tests.txt", "")
    assert matmuls.states("--cases-from", "tests.txt", "--allow-unknown") == {}


def test_shards_split_cases_the_same_way_for_every_command(project):
    project.write("cases.toml", f'[suite.S.cases."c{{shape}}"]\nop = "neg"\nsweep.shape = {list(range(1, 31))}')
    shards = [{case.name for case in listed(project, shard=f"{index}/3")} for index in (1, 2, 3)]
    assert sum(map(len, shards)) == len(set.union(*shards)) == 30
    assert all(shards)
    assert {made.name for made in project.gen(shard="2/3")} == shards[1]
    project.gen()
    assert {case.name for case in project.check(shard="2/3").cases} == shards[1]
    project.run("list", "--shard", "0/3", status=2)


MISTAKEN = """
    [suite.S.cases]
    good = { op = "exp", shape = [3] }
    keys = { op = "exp", shpe = [3], dtyp = "fp16" }
    tensors = { op = "add", shape = [3], inputs.x1.fill = "a", inputs.x2.uniform = [2, 1] }
    "swept_{shape}" = { op = "exp", sweep.shape = 3 }
"""


def test_a_mistake_blocks_only_the_runs_that_select_it(project):
    project.write("cases.toml", MISTAKEN)
    errors = project.run("gen", status=2).stderr
    assert all(word in errors for word in ("5 mistakes", "'shpe'", "'dtyp'", "x1.fill", "x2.uniform", "sweep.shape"))
    assert not (project / "golden").exists()
    for pattern in ("S.good", "S.g*", "*-S.keys:S.tensors:S.swept*"):
        project.run("gen", pattern)
    for pattern in ("S.keys", "S.swept_3", "S.sw*", "*_3"):
        assert "case S." in project.run("gen", "S.good", pattern, status=2).stderr


def test_an_exclusion_sees_the_index_as_gtest_does(project):
    project.write("cases.toml", '[suite."I/P".cases."p/0"]\nop = "exp"\nshape = [3]')
    assert list(project.states("*-*.p")) == list(project.states("*.p")) == ["I/P.p/0"]
    for pattern in ("*-*.p/*", "*-I/P.p"):
        project.run("list", pattern, status=2)


def test_an_empty_gtest_listing_selects_nothing(project):
    project.write("tests.txt", "Running main() from ./googletest/src/gtest_main.cc\n")
    assert "is selected" in project.run("gen", "--cases-from", "tests.txt", status=2).stderr
    assert "skipped" not in project.run("gen", "--cases-from", "tests.txt", "--allow-unknown").stderr
