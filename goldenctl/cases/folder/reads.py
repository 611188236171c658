"""Records the files and variables that a script or a plugin read while it made a case.

Code can build a path from a variable in any way, so no search for the value would find every trace of it. Instead,
all the paths of code that read a variable are sealed with the values. They are needed again only while the
variables are unchanged, and that is just when they can be unsealed.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from goldenctl.cases.folder.folder import Marker, first_change
from goldenctl.cases.folder.stamps import Stamp, stamp
from goldenctl.support import watching

_TAG = 8  # bytes


def stamp_reads(folder: Path, reads: Iterable[str], started_ns: int) -> dict[str, Stamp]:
    """Stamps files by their paths from the code's folder, so that a checkout can move.

    A file that was edited while the code ran gets a stamp that nothing matches.
    """
    stamps = {}
    for read in reads:
        with suppress(OSError):
            found = stamp(Path(read))
            is_later = found["seen"] and found["seen"][1] > started_ns and os.path.isfile(read)
            stamps[os.path.relpath(read, folder)] = {**found, "xxh3": "", "seen": []} if is_later else found
    return dict(sorted(stamps.items()))


def _masked(data: bytes, secret: str, tag: bytes) -> bytes:
    """XORs `data` with a stream that the secret and the tag determine. Masking twice gives it back."""
    import hashlib  # Most runs watch no variable.

    stream = hashlib.shake_256(tag + secret.encode()).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, stream, strict=True))


def _seal(path: str, secret: str) -> str:
    data = os.fsencode(path)
    tag = _masked(bytes(_TAG), secret, data + b"\0")  # Gives each path its own stream, and shows a wrong secret.
    return (tag + _masked(data, secret, tag)).hex()


def sealed(stamps: dict[str, Stamp], secret: str) -> dict[str, Stamp]:
    """Gives the stamps as they are stored: under names that tell nothing without the secret, if there is one."""
    return {_seal(path, secret): each for path, each in stamps.items()} if secret else stamps


def unsealed(stamps: dict[str, Stamp], secret: str) -> dict[str, Stamp] | None:
    """Gives the stamps by their paths again, or None if they were not sealed with this secret."""
    if not secret:
        return stamps
    try:
        names = [bytes.fromhex(name) for name in stamps]
    except ValueError:
        return None
    paths = [os.fsdecode(_masked(name[_TAG:], secret, name[:_TAG])) for name in names]
    found = dict(zip(paths, stamps.values(), strict=True))
    return found if sealed(found, secret) == stamps else None


def changed_read(
    folder: Path,
    marker: Marker,
    environment: Mapping[str, str],
    secret: str,
    first_shadowed: Callable[[dict[str, Stamp]], str | None] = lambda _: None,
) -> str | None:
    """Says why a case is stale, if something that its code read has changed."""
    if changed := watching.first_changed(marker.variables, environment, folder):
        return f"{changed} changed"
    if (reads := unsealed(marker.reads, secret)) is None:
        return "an earlier goldenctl listed the files that it read"  # Building it again removes the plain paths.
    changed = first_shadowed(reads) or first_change(folder, reads, marker)
    if marker.has_moved:
        marker.reads = sealed(reads, secret)
    return changed and f"{changed} changed"
