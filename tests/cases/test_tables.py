"""PyPTO's tables, written here in its form, and judged against what NumPy gives for the files that gen wrote."""

import csv
import io
import json
import re

import numpy as np
import pytest

import goldenctl
from goldenctl import GoldenctlError
from goldenctl.cases.tables.operations import OPERATIONS
from goldenctl.frontends.operators import builtin_operators
from tests.helpers import BF16, tree

TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": BF16, "bool": np.bool_}
ADD = "TestAdd/AddOperationTest.TestAdd"


def tensor(shape, dtype="fp32", low=-3, high=3):
    return {"shape": shape, "dtype": dtype, "format": "ND", "data_range": {"min": low, "max": high}}


def row(inputs, outputs, **params):
    sides = {"input": inputs, "output": outputs}
    named = {
        f"{side}_tensors": [{"name": f"{side}{i}", **each} for i, each in enumerate(sides[side])] for side in sides
    }
    return {**named, "view_shape": [2, 3], "params": params}


def add_row(size=4, **params):
    return row([tensor([size, 8]), tensor([1, 8])], [tensor([size, 8])], **params)


def as_json(rows):
    return json.dumps(
        {"test_cases": [{"case_index": i, "case_name": f"row{i}", **each} for i, each in enumerate(rows)]}
    )


def as_csv(rows):
    def cells(each):
        for side in ("input", "output"):
            tensors = each[f"{side}_tensors"]
            yield f"{side}_shape", ",".join(str(t["shape"]) for t in tensors)
            yield f"{side}_dtype", ", ".join(t["dtype"] for t in tensors)
            yield f"{side}_format", ", ".join(t["format"] for t in tensors)
        yield "input_datarange", ",".join("[{min}, {max}]".format(**t["data_range"]) for t in each["input_tensors"])
        yield "view_shape", each["view_shape"]
        yield from (
            (key, str(value).upper() if isinstance(value, bool) else value) for key, value in each["params"].items()
        )

    text, tables = io.StringIO(), [{"case_name": f"row{i}", **dict(cells(each))} for i, each in enumerate(rows)]
    writer = csv.DictWriter(text, dict.fromkeys(key for table in tables for key in table), lineterminator="\n")
    writer.writeheader()
    writer.writerows(tables)
    return text.getvalue()


def write(project, operation, rows, suffix="json"):
    text = as_json(rows) if suffix == "json" else as_csv(rows)
    return project.write(f"tables/{operation}_st_test_cases.{suffix}", text.encode())


def generate(project, output="golden", **options):
    return goldenctl.gen(None, project / output, catalog=project / "tables", **options)


def read(folder, described):
    return np.fromfile(folder / f"{described['name']}.bin", TYPES.get(described["dtype"], described["dtype"])).reshape(
        described["shape"]
    )


def put(x, updates, *indices):
    x[indices] = updates
    return x


def added_at(x, updates, index):
    np.add.at(x, index, updates * np.float32(1.5))
    return x


X, H, I32 = tensor([4, 8]), tensor([4, 8], "fp16"), tensor([4, 8], "int32", -99, 99)
TRUTHS = tensor([4, 8], "bool", 0, 1)
# fmt: off
ROWS = [
    ("Add", add_row(), np.add),
    ("Add", add_row(0), np.add),
    ("Abs", row([tensor([3], "fp16", "max", "max")], [tensor([3], "fp16")]), lambda x: np.full(3, np.inf) + 0 * np.isinf(x)),
    ("IsNan", row([tensor([3], "bf16", "nan", "nan")], [tensor([3], "bool")]), lambda x: np.ones(3)),
    ("Exp2", row([tensor([4, 8], "int16")], [X]), np.exp2),
    ("Log", row([tensor([4, 8], "fp32", 1, 9)], [X], base="10"), np.log10),
    ("Subs", row([X], [X], scalar=0.1, scalar_type="fp32"), lambda x: x - np.float32(0.1)),
    ("RemainderRS", row([I32], [I32], scalar=34.0, scalar_type="int32"), lambda x: 34 % x),
    ("Maximum", row([H], [H], scalar=1.5, scalar_type="fp16"), lambda x: np.maximum(x, 1.5)),
    ("Cmps", row([H], [tensor([4, 1], "uint8")], scalar=0, scalar_dtype="fp16", compare_op="ge", mode="bit"),
     lambda x: np.packbits(x >= 0, -1, "little")),
    ("Where", row([TRUTHS, X, X], [X], flag=1, x_scalar=64, y_scalar=32), lambda c, x, _: np.where(c, x, 32)),
    ("Clip", row([X], [X], min_value=1, min_dtype="fp32", max_value=2, max_dtype="fp32", test_type=8), lambda x: x.clip(None, 2)),
    ("Clip", row([X, X, X], [X], min_dtype="", max_dtype="", test_type=5), lambda x, low, _: np.maximum(x, low)),
    ("Sum", row([X], [tensor([8])], dims=[0], keepDim=False), lambda x: x.sum(0)),
    ("Var", row([X], [tensor([1, 1])], dim=[], correction=1.0, keepDim=True), lambda x: x.var(ddof=1)),
    ("CumSum", row([I32], [tensor([4, 8], "int64")], axis=-1), lambda x: x.cumsum(-1)),
    ("TopK", row([X], [tensor([4, 2]), tensor([4, 2], "int32")], dims=[-1], count=[2], islargest=[0]),
     lambda x: (np.sort(x)[:, :2], x.argsort()[:, :2])),
    ("Gather", row([X, tensor([50], "int64", 0, 4)], [tensor([50, 8])], axis=0), lambda x, index: x[index]),
    ("GatherMask", row([X], [tensor([4, 2])], patternMode=5), lambda x: x[:, 2::4]),
    ("IndexPut_", row([X, tensor([30]), tensor([30], "int32", 0, 4), tensor([30], "int32", 0, 8)], [X], accumulate=False), put),
    ("IndexAdd_", row([X, tensor([9, 8]), tensor([9], "int32", 0, 4)], [X], axis=0, alpha=1.5), added_at),
    ("ScatterUpdate", row([tensor([3, 8]), tensor([3, 1], "int64", 0, 4), X], [X]), lambda new, index, x: put(x, new, index[:, 0])),
    ("FillPad", row([X], [X], pad_value_type="min"), lambda x: np.pad(x[:2, :3], [(0, 2), (0, 5)], constant_values=-np.inf)),
    ("Full", row([X], [X], scalar=-0.05, scalar_type="fp32"), lambda x: np.full_like(x, -0.05)),
    ("Range", row([tensor([1])] * 3, [tensor([5], "int32")], start=-204.0, end=807.0, step=247.0), lambda *_: np.arange(-204, 807, 247)),
    ("Pack", row([H], [tensor([64], "uint8")]), lambda x: x.view(np.uint8)),
    ("Quantize", row([X, tensor([8], "fp32", 9, 50), tensor([8], "fp32", 99, 150)], [tensor([4, 8], "uint8")], axis=-2),
     lambda x, scale, zero: np.rint(x * scale + zero).clip(0, 255)),
]
# fmt: on


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize(("operation", "given", "oracle"), ROWS, ids=[each[0] for each in ROWS])
def test_a_row_has_the_scripts_files_and_meaning(project, operation, given, oracle, suffix):
    write(project, operation, [given], suffix)
    (made,) = generate(project)
    assert made.name == f"Test{operation}/{operation}OperationTest.Test{operation}/0"
    folder, tensors = project / "golden" / made.name, [*given["input_tensors"], *given["output_tensors"]]
    assert sorted(file.stem for file in folder.glob("*.bin")) == [each["name"] for each in tensors]
    inputs = [read(folder, each) for each in given["input_tensors"]]
    for x, ends in zip(inputs, (each["data_range"] for each in given["input_tensors"]), strict=True):
        assert isinstance(ends["min"], str) or ((x >= ends["min"]) & (x <= ends["max"])).all()
    results = oracle(*inputs)
    for result, each in zip(results if isinstance(results, tuple) else [results], given["output_tensors"], strict=True):
        project.dump(made.name, np.asarray(result).astype(read(folder, each).dtype), f"{each['name']}.bin")
    assert project.check().passed


def test_a_matmul_with_its_further_files(project):
    given = row(
        [{**tensor([32, 16], "int8"), "format": "NZ"}, tensor([32, 5], "int8")],
        [tensor([16, 5], "fp16")],
        input_trans="TRUE,FALSE",
        bias_info="{bias_shape:[1, 5], bias_dtype:int32, bias_range:[-10,10]}",
        fixpipe_info="{quant_type:2, relu_type:1, scale_tensor_range:[-5, 5], scale_shape:[1, 5]}",
    )
    write(project, "Matmul", [given], "csv")
    (made,) = generate(project)
    folder = project / "golden" / made.name
    a, b = np.fromfile(folder / "input0.bin", np.int8).reshape(32, 32), read(folder, given["input_tensors"][1])
    bias, bits = np.fromfile(folder / "bias_tensor.bin", np.int32), np.fromfile(folder / "scale_tensor.bin", np.uint64)
    scale = (bits.astype(np.uint32) >> 13 << 13).view(np.float32)
    expected = np.maximum(a[:, :16].T.astype(int) @ b + bias, 0) * scale
    assert read(folder, given["output_tensors"][0]).tolist() == expected.astype(np.float16).tolist()


def test_every_operation_names_an_operator():
    named = {each.keys["op"] for each in OPERATIONS.values() if isinstance(each.keys["op"], str)}
    assert named <= set(builtin_operators())


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: ("\n" + text.replace("\n", "\n,,,,,,,,\n\n")).encode(),
        lambda text: text.replace("\n", "\r").rstrip().encode(),
        lambda text: text.replace("row1", "第二行").encode("gbk"),
        lambda text: text.replace("[4, 8]", "[4，8]").replace("case_name,", "case_name , ").encode(),
        lambda text: re.sub(r'"[^"]*"|,', lambda found: ";" if found[0] == "," else found[0], text).encode(),
        lambda text: text.replace("input_", "Input_").encode(),
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_cases(project, saved):
    path = write(project, "Add", [add_row(4), add_row(5)], "csv")
    generate(project)
    path.write_bytes(saved(path.read_text()))
    generate(project, "other")
    assert tree(project / "other") == tree(project / "golden")


def sizes(project, **options):
    listed = goldenctl.list_cases(catalog=project / "tables", output=project / "golden", **options)
    return {each.name.removeprefix(ADD): each.outputs[0].shape[0] for each in listed}


def test_indices_are_those_of_the_test(project):
    rows = [add_row(1, enable=1), add_row(2, enable=0), add_row(3, enable=True), add_row(4, enable=1, skip=1)]
    write(project, "Add", rows, "csv")
    assert sizes(project) == {"/0": 1, "/1": 3}
    write(project, "Add", rows)
    assert sizes(project) == {"/0": 1, "/2": 3}
    for pattern in (f"{ADD}/2", "*/2", f"{ADD}-*/0", "TestAdd/*-*/0"):
        assert sizes(project, patterns=pattern) == {"/2": 3}


@pytest.mark.parametrize("suffix", ["csv", "json"])
@pytest.mark.parametrize("column", ["enable", "skip"])
def test_a_word_that_may_mean_true_drops_no_row(project, suffix, column):
    write(project, "Add", [add_row(1, **{"enable": 1, column: "yes"}), add_row(2, enable=1)], suffix)
    with pytest.raises(GoldenctlError, match=rf"\(row0\): {column} is 'yes'"):
        generate(project)
    write(project, "Add", [add_row(1, enable="no"), add_row(2, enable=""), add_row(3, enable=1, skip="no")], suffix)
    assert list(sizes(project).values()) == [3]


@pytest.mark.parametrize("out", ["out", "golden"])
@pytest.mark.parametrize("ending", ["_out.bin", "_npu.bin"])
def test_dumps_are_named_after_the_rows_files(project, out, ending):
    top = row([X], [tensor([4, 2]), tensor([4, 2], "int32")], dims=[-1], count=[2], islargest=[0])
    write(project, "TopK", [top])
    generate(project)
    name = "TestTopK/TopKOperationTest.TestTopK/0"
    x = read(project / "golden" / name, top["input_tensors"][0])
    project.write(f"{out}/{name}/input0.bin", x.tobytes())
    project.write(f"{out}/{name}/output0{ending}", np.sort(x)[:, :2].tobytes())
    for first, status in ((0, "pass"), (1, "fail")):
        project.write(f"{out}/{name}/output1{ending}", x.argsort()[:, first : first + 2].astype(np.int32).tobytes())
        (case,) = goldenctl.check(project / out, project / "golden").cases
        assert [output.status for output in case.outputs] == ["pass", status]


def test_a_row_in_e1m2(project):
    write(project, "Cast", [row([tensor([4, 8], "bf16")], [tensor([4, 8], "fp4_e1m2")], mode=0)], "csv")
    generate(project)
    case = goldenctl.load(project / "golden/TestCast/CastOperationTest.TestCast/0")
    expected = np.rint(case.inputs["x"].astype(float).clip(-1.75, 1.75) * 4) / 4
    assert case.outputs["y"].tolist() == expected.tolist()


BAD_ROWS = {
    "fp61": row([tensor([4], "fp61")] * 2, [tensor([4])]),
    "do not broadcast": row([tensor([4]), tensor([5])], [tensor([4])]),
    "says that output0": row([tensor([4])] * 2, [tensor([5])]),
    "too few inputs": row([tensor([4])], [tensor([4])]),
    "range of input0": row([tensor([4], "fp32", "nan", 1)] * 2, [tensor([4])]),
}


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_a_bad_row_stops_no_other(project, suffix):
    write(project, "Add", [add_row(), *BAD_ROWS.values(), add_row()], suffix)
    write(project, "Novel", [add_row()], suffix)
    project.write("tables/Sub_st_test_cases.json", "{")
    done = project.run("gen", "-f", "tables", status=1)
    assert "2 built" in done.stdout
    errors = done.stderr.splitlines()[1:]
    for place, (reason, line) in enumerate(zip(BAD_ROWS, errors, strict=False), 1):
        assert f"Add_st_test_cases.{suffix}, row {place + 2 * (suffix == 'csv')} (row{place})" in line
        assert reason in line
    assert "unknown operation 'Novel'" in errors[-2]
    assert "Sub_st_test_cases.json is not a valid table" in errors[-1]
    project.run("gen", "-f", "tables", f"{ADD}/0")


def test_a_row_that_goes_bad_leaves_no_golden(project):
    write(project, "Add", [add_row()])
    generate(project)
    write(project, "Add", [BAD_ROWS["fp61"]])
    with pytest.raises(GoldenctlError, match="fp61"):
        generate(project)
    assert not list((project / "golden").rglob("*.bin"))


def test_what_we_cannot_make_falls_to_the_script(project):
    gathers = [row([X, tensor([3], "int64", index, index)], [tensor([3, 8])], axis=0) for index in (1, 99)]
    write(project, "Gather", [*gathers, BAD_ROWS["fp61"]])
    project.write(
        "scripts/golden.py",
        """
        from golden_register import GoldenRegister

        @GoldenRegister.reg_golden_func("TestGather/GatherOperationTest.TestGather")
        def make(case_name, output, case_index=None):
            (output / "output0.bin").write_text(f"script {case_index}")
            return True
        """,
    )
    for built in (3, 1):  # A row that fails only while it is made is tried again.
        assert f"{built} built" in project.run("gen", "-f", "tables", "--path", "scripts").stdout
    outputs = [path.read_bytes() for path in sorted((project / "golden").rglob("output0.bin"))]
    assert (len(outputs[0]), outputs[1:]) == (96, [b"script 1", b"script 2"])


def test_a_catalog_names_tables_and_may_replace_a_row(project):
    write(project, "Add", [add_row(), add_row()])
    project.write(
        "cases.toml",
        'tables = ["tables"]\n[suite."TestAdd/AddOperationTest".cases]\n"TestAdd/1" = { op = "exp", shape = [3] }',
    )
    assert {each.name: each.op for each in goldenctl.list_cases(catalog=project / "cases.toml")} == {
        f"{ADD}/0": "add",
        f"{ADD}/1": "exp",
    }


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("Add.csv", "input_shape", "must be named"),
        ("Add_st_test_cases.csv", "a;shape;b", "must name the columns"),
        ("Add_st_test_cases.csv", "input_shape;scalar\n[4];0,5", "one number or two"),
        ("Add_st_test_cases.json", "[1]", "test_cases"),
    ],
)
def test_a_file_that_is_no_table(project, name, text, words):
    with pytest.raises(GoldenctlError, match=words):
        goldenctl.list_cases(catalog=project.write(name, text))
