"""The table for a spreadsheet."""

import csv
import io
import shutil

import pytest

from goldenctl.report import as_csv
from goldenctl.verdict.results import CaseResult, OutputResult, Report


def rows_of(data):
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def cells_for(name):
    (row,) = rows_of(as_csv.render(Report([CaseResult(name, [OutputResult(name, message=name, dump=name)])])).encode())
    return {row[column] for column in ("case", "output", "message", "dump")}


@pytest.mark.parametrize(
    "name",
    [
        "1e5",
        "007",
        "1-2",
        "=1+1",
        "+a",
        "-a",
        "@a",
        " =1",
        "\t=1",
        "＝1",
        "'a",
        ".5",
        "(1)",
        "$5",
        "TRUE",
        "Sept2",
        "三月一日",
    ],
)
def test_a_name_that_a_spreadsheet_would_convert_is_marked_as_text(name):
    assert cells_for(name) == {f"'{name}"}


@pytest.mark.parametrize("name", ["S.one", "矩阵乘.用例一", 'a,"b";=c\nd', "decode.1", "_x", "/tmp/y.bin", "e5"])
def test_other_names_are_unchanged(name):
    assert cells_for(name) == {name}


def test_the_table_has_the_figures_and_never_outlives_a_run(matmuls):
    shutil.copytree(matmuls / "out", matmuls / "gpu")
    shutil.rmtree(matmuls / "out/S.one")
    for more in ((), ("--baseline", "gpu", "--level", "L2")):
        report = matmuls.json("check", "out", "golden", "--csv", "r.csv", *more, status=1)
        rows = rows_of((matmuls / "r.csv").read_bytes())
        assert [(row["case"], row["status"]) for row in rows] == [
            ("S.int", "pass"),
            ("S.one", "missing"),
            ("S.two", "pass"),
        ]
        (output,) = report["cases"][2]["outputs"]
        for figure in ("mere", "mare", "rmse", "cosine"):
            assert float(rows[2][figure]) == output[figure] > 0
            assert rows[1][figure] == ""
    assert (rows[2]["level"], float(rows[2]["rmse_ratio"])) == ("L2", output["cross_check"]["rmse"]["ratio"])
    matmuls.run("check", "out", "golden", "--csv", "r.csv", "--no-such-option", status=2)
    assert [row["status"] for row in rows_of((matmuls / "r.csv").read_bytes())] == ["error"]
    assert not list(matmuls.path.glob("*.moved-aside"))
