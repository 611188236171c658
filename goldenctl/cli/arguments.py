"""Defines the options that commands share, and reads the forms of argument that typer would misread."""

import itertools
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from goldenctl.errors import GoldenctlError
from goldenctl.report.files import VIEWS

Patterns = Annotated[
    list[str] | None,
    Argument(metavar="[PATTERN]...", show_default=False, help="gtest filters: * ? : and - [default: every case]"),
]
Cases = Annotated[list[str] | None, Option("-c", "--cases", metavar="FILTER", help="A filter, as an option.")]
CasesFrom = Annotated[
    str | None,
    Option("--cases-from", metavar="FILE", help="Filters, one a line, or --gtest_list_tests output; - is stdin."),
]
Exclude = Annotated[list[str] | None, Option("--exclude", metavar="PATTERN", help="Leave these cases out.")]
Shard = Annotated[str | None, Option("--shard", metavar="I/N", help="Only part I of N, counted from 1.")]
AllowUnknown = Annotated[bool, Option("--allow-unknown", help="Skip patterns that match no case.")]
Output = Annotated[Path, Option("-o", "--output", metavar="DIR", help="The golden folder.")]
Catalog = Annotated[
    Path | None,
    Option(
        "-f",
        "--catalog",
        metavar="FILE",
        help="The catalog, or PyPTO's tables [default: ./cases.toml, else the shipped one]",
    ),
]
Scripts = Annotated[
    list[Path] | None, Option("-p", "--path", metavar="DIR", help="A folder of GoldenRegister scripts.")
]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="Overrides the catalog's seed.")]
Regime = Annotated[
    str | None,
    Option(
        "--inputs",
        metavar="REGIME",
        help="One kind of values for every case: mixed, ordinary, large, huge, outliers, offset, negative, positive, "
        "zeros, tiny, ties, masked, rounding, ends, nonfinite, nans, infinities, signed_zeros, subnormals or "
        "integer_ties.",
    ),
]
Jobs = Annotated[
    int | None,
    Option(
        "-j",
        "--jobs",
        "--job_num",
        min=0,
        max=1024,
        metavar="N",
        help="Threads or workers [default: cores, as memory allows]",
    ),
]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Dtypes = Annotated[
    list[str] | None,
    Option("--dtype", metavar="[FILE=]DTYPE", help="The dtype of raw files that no config.json names."),
]
ShapeText = Annotated[str | None, Option("--shape", metavar="MxN", help="Their shape, as 32x64 or 32,64.")]


def normalised(arguments: list[str]) -> list[str]:
    """Rewrites `-o=DIR` as `-o DIR`, and `-Suite.*` as a filter with only a negative part, which is no option."""
    result: list[str] = []
    for place, argument in enumerate(arguments):
        if argument == "--":
            return result + arguments[place:]
        if re.match(r"-[a-z]=", argument):
            result += [argument[:2], argument[3:]]
        elif re.match(r"-(?![-\d.cfhjopqv])[^=]*[.*?]", argument):
            result.append(":" + argument)
        else:
            result.append(argument)
        if result[-2:] in (["-o", ""], ["--output", ""]) or argument == "--output=":
            raise GoldenctlError("-o is empty; is a variable unset?")
    return result


def report_files(arguments: list[str]) -> list[tuple[str, Path]]:
    """Finds the view and the path of each report that is asked for, even on a command line that does not parse."""
    words = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("--") else [argument]
    return [(VIEWS[option], Path(file)) for option, file in itertools.pairwise(words) if option in VIEWS]


def selection(patterns: list[str] | None, cases: list[str] | None, file: str | None) -> list[str] | None:
    """Gathers all the filters, or gives None if none was given. An empty list, from an empty file, selects nothing."""
    from goldenctl.cases.catalog.filters import parse_selection

    given = [*(patterns or []), *(cases or [])]
    if file is None:
        return given or None
    try:
        text = (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise GoldenctlError(f"{file} is not UTF-8 text") from None
    return given + parse_selection(text)


def assignments(option: str, given: list[str] | None, bare: bool = False) -> dict[str, str]:
    """Parses an option's NAME=VALUE pairs. If `bare`, a value alone goes under the empty name."""
    found: dict[str, str] = {}
    for text in given or []:
        name, sign, value = text.rpartition("=") if bare else text.partition("=")
        if not value or not (bare or (sign and name)):
            raise GoldenctlError(f"{option} takes NAME=VALUE, not {text!r}")
        if found.setdefault(name, value) != value:
            raise GoldenctlError(f"{option} is given twice for {name or 'all files'}")
    return found


def parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = [size for size in re.split(r"[x×*,\s]+", text.strip("[]() ").lower()) if size]
    if not sizes or not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", size) for size in sizes):
        raise GoldenctlError(f"--shape takes sizes of at least 1, as in 32x64, not {text!r}")
    return tuple(map(int, sizes))
