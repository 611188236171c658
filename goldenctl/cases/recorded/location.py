"""Where the recording of a script's golden lies, and what it says of that file."""

import os
from dataclasses import dataclass
from pathlib import Path

from goldenctl.support.file_names import RECORDED


@dataclass(frozen=True)
class Provenance:
    """How a script's golden was recorded. It is stored among the parameters of the hidden case."""

    checksum: str  # of the script's file
    written_beside: list[str]  # the other files that the script wrote into the same folder
    is_intermediate: bool  # whether a kernel need not dump it
    no_formula: str  # why the dtype rule applies, with the script's line; empty for a derived verdict


def recording_of(golden: Path) -> Path:
    """Gives the hidden case's folder for a script's golden."""
    return golden.parent / RECORDED / golden.name


def is_recorded(golden: Path) -> bool:
    return os.path.isdir(recording_of(golden))
