"""Names that become paths, and the files that a case's folder reserves."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from goldenctl.errors import GoldenctlError, RefusedError
from goldenctl.tensors.suffixes import ARCHIVE_SUFFIXES

CONFIG = "config.json"
FORMULA = "formula.json"
MARKER = "golden_desc.json"
RECORD = ".goldenctl-files"
RECORDED = ".goldenctl-recorded"  # beside a script's goldens, with a case's folder for each
DATA_SUFFIXES = (".bin", ".npy", *ARCHIVE_SUFFIXES)

_LONGEST_PART = 240  # bytes; file systems allow 255, and some of our files add a suffix
_UNUSABLE = re.compile(r"[\x00-\x1f\x7f\\]")


def relative_path(what: str, text: object) -> str:
    """Checks that `text` is a path that stays below the folder that it starts from, and gives it."""
    if not isinstance(text, str) or _UNUSABLE.search(text):
        raise RefusedError(f"{what} {text!r} must be text without backslashes or control characters")
    parts = text.split("/")
    if any(part in ("", ".", "..") for part in parts) or text.startswith("..") or "../" in text:
        raise RefusedError(f"{what} {text!r} must be a relative path that stays inside the golden folder")
    if any(len(part.encode(errors="replace")) > _LONGEST_PART for part in parts):
        raise RefusedError(f"{what} {text[:40]!r}... is longer than {_LONGEST_PART} bytes")
    return text


def case_name(text: object) -> str:
    name = relative_path("case name", text)
    if any(part.startswith(".") for part in name.split("/")):
        raise GoldenctlError(f"case name {name!r} would make a hidden folder")
    return name


def family_of(name: str) -> str:
    """Gives the registered name of a parameterised case such as `Add/OpTest.Add/10`, or else the name itself."""
    parent, _, index = name.rpartition("/")
    return parent if parent and not index.strip("0123456789") else name


def is_index(name: str) -> bool:
    last = name.rpartition("/")[2]
    return last.isascii() and last.isdigit()


def folders_of(file: str) -> list[str]:
    """Gives the folders on the way to a relative path, outermost first: `a` and `a/b` for `a/b/c`."""
    return list(itertools.accumulate(file.split("/")[:-1], "{}/{}".format))


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))


def allowance_files(golden_file: str) -> tuple[str, str]:
    """Gives the file names of a golden's allowances: as written, and by the other route."""
    stem = golden_file.removesuffix(".bin")
    return f"{stem}.allow", f"{stem}.other.allow"
