"""Reads and writes the JSON files of a golden folder, and refuses a newer format."""

import json
import os
from pathlib import Path
from typing import Any

from goldenctl.errors import GoldenctlError, RefusedError
from goldenctl.tensors.buffers import FileBuffer

FORMAT = 3
_LARGEST = 1 << 28


def read_document(path: Path) -> dict[str, Any] | None:
    """Reads a JSON object. Gives None if there is no such file, and an empty table if the file holds no object."""
    try:
        with FileBuffer(path, summed=False) as file:
            document = json.loads(file.get(0, min(file.nbytes, _LARGEST)).tobytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError, GoldenctlError):
        return {}
    if not isinstance(document, dict):
        return {}
    version = ours(document).get("format")
    if isinstance(version, int) and version > FORMAT:
        raise RefusedError(
            f"{path} is in folder format {version}, newer than this goldenctl's format {FORMAT}: upgrade goldenctl"
        )
    return document


def ours(document: dict[str, Any] | None) -> dict[str, Any]:
    section = (document or {}).get("goldenctl")
    return section if isinstance(section, dict) else {}


def write_new(path: Path, text: str) -> None:
    """Writes a new file, so never through a link, and never into a file that another folder shares."""
    path.unlink(missing_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


def draft_of(name: str) -> str:
    return f".{name}.goldenctl-draft"


def publish(path: Path, document: dict[str, Any]) -> None:
    """Writes a JSON file so that it appears whole or not at all."""
    draft = path.with_name(draft_of(path.name))
    write_new(draft, json.dumps(document))
    os.replace(draft, path)
