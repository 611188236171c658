"""The files and variables that a script or a plugin read while it made a case."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from goldenctl import watching
from goldenctl.store.folder import Marker, first_change
from goldenctl.store.stamps import Stamp, stamp


def stamp_reads(folder: Path, reads: Iterable[str], started_ns: int) -> dict[str, Stamp]:
    """By their place from the code's folder, so that a checkout can move. A file that was edited while the
    code ran gets a stamp that nothing matches."""
    stamps = {}
    for read in reads:
        with suppress(OSError):
            found = stamp(Path(read))
            is_later = found["seen"] and found["seen"][1] > started_ns and os.path.isfile(read)
            stamps[os.path.relpath(read, folder)] = {**found, "xxh3": "", "seen": []} if is_later else found
    return dict(sorted(stamps.items()))


def changed_read(folder: Path, marker: Marker, environment: Mapping[str, str]) -> str | None:
    """Why the case is stale, if something that its code read has changed."""
    changed = first_change(folder, marker.reads, marker)
    changed = changed or watching.first_changed(marker.variables, environment, folder)
    return changed and f"{changed} changed"
