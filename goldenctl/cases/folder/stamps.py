"""Tells whether a file is what it was, without reading it if that can be helped."""

import os
import stat
from pathlib import Path
from typing import Any

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.buffers import path_checksum

Stamp = dict[str, Any]  # "xxh3", "size" and "seen"


def _seen(status: os.stat_result) -> list[int]:
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def stamp(path: Path, checksum: str | None = None) -> Stamp:
    """Takes the checksum, size and times of a file or of the names in a folder, or notes that there is neither."""
    try:
        status = os.stat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        return {"xxh3": checksum or path_checksum(path), "size": size, "seen": _seen(status)}
    except (FileNotFoundError, NotADirectoryError):
        return {"xxh3": None, "size": 0, "seen": []}


def restamp(path: Path, old: Stamp, recorded_ns: int) -> Stamp | None:
    """Gives the file's present stamp if its contents are unchanged, and None otherwise.

    Size and times are trusted, unless they fall in the clock tick in which the stamp was recorded: a
    second write in that tick would leave them the same.
    """
    try:
        status = os.stat(path)
        if _seen(status) == old["seen"] and status.st_size == old["size"] and status.st_ctime_ns < recorded_ns:
            return old
        if stat.S_ISREG(status.st_mode) and status.st_size != old["size"]:
            return None
        new = stamp(path)
    except (FileNotFoundError, NotADirectoryError):
        return old if old["xxh3"] is None else None
    except (OSError, GoldenctlError):
        return None
    return {**old, **new} if new["xxh3"] == old["xxh3"] else None


def are_stamps(stamps: object) -> bool:
    return isinstance(stamps, dict) and all(
        isinstance(each, dict) and {"xxh3", "seen"} <= each.keys() and isinstance(each.get("size"), int)
        for each in stamps.values()
    )
