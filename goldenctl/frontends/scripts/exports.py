"""The arrays that a script writes to files, and which of those files are goldens."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from goldenctl.errors import GoldenctlError, explain
from goldenctl.frontends.scripts.heap import Gap, snapshot_of
from goldenctl.frontends.scripts.recorder import ScriptRecorder
from goldenctl.graph import moves
from goldenctl.graph.bitcast import with_bits_as
from goldenctl.graph.moves import VIEWS
from goldenctl.graph.node import Node, current_place
from goldenctl.graph.patterns import behind
from goldenctl.graph.source_locations import Place
from goldenctl.support.watching import Event
from goldenctl.tensors.views import InMemory

_MOST_BYTES_OBJECTS = 64  # that `tobytes` gave and that may yet be written


@dataclass(frozen=True)
class Export:
    """An array as the script wrote it."""

    values: InMemory
    node: Node
    place: Place | None


class Exports:
    def __init__(self, recorder: ScriptRecorder) -> None:
        self._recorder = recorder
        self._pieces: dict[Path, list[Export]] = {}
        self._as_bytes: dict[int, tuple[bytes, Export | None]] = {}
        self._opened: set[Path] = set()

    def notice(self, event: Event, path: str) -> None:
        """Notes each file that the script writes, in whatever way."""
        if event == "written":
            self._opened.add(Path(path))

    def _export(self, array: Any) -> Export | None:
        """Gives an array's present values and node, or None for a dtype that no device has."""
        recorder, place = self._recorder, current_place()
        with recorder.working(), recorder.budget.spending():
            try:
                values = snapshot_of(array)
            except GoldenctlError:
                return None
            if recorder.stopped:
                return Export(values, recorder.heap.input_of(values, recorder.stopped), place)
            try:
                is_known = isinstance(array, np.ndarray) or recorder.knows(array)
                node = (
                    recorder.recorded(array).node
                    if is_known
                    else recorder.heap.input_of(values, recorder.doubt_about(array))
                )
            except Exception as error:  # The script must go on all the same.
                node = recorder.heap.input_of(values, Gap(place, explain(error)))
        recorder.heap.pinned.add(node)
        return Export(values, node, place)

    def _add(self, file: Any, export: Export | None) -> None:
        name = getattr(file, "name", None) if hasattr(file, "write") else file
        if isinstance(name, str | bytes | os.PathLike):
            pieces = self._pieces.setdefault(Path(os.path.abspath(os.fsdecode(name))), [])
            pieces += [export] if export else []
            self._recorder.steps = 0

    def tofile(self, array: Any, *args: Any, **kwargs: Any) -> None:
        array.tofile(*args, **kwargs)
        self._add(args[0] if args else kwargs.get("file"), self._export(array))

    def save(self, save: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        save(*args, **kwargs)
        if len(args) > 1 and isinstance(args[1], np.ndarray):
            is_named = hasattr(args[0], "write") or os.fsdecode(args[0]).endswith(".npy")
            self._add(args[0] if is_named else f"{os.fsdecode(args[0])}.npy", self._export(args[1]))

    def tobytes(self, array: Any, *args: Any, **kwargs: Any) -> bytes:
        data = array.tobytes(*args, **kwargs)
        self._as_bytes[id(data)] = data, self._export(array)
        if len(self._as_bytes) > _MOST_BYTES_OBJECTS:
            del self._as_bytes[next(iter(self._as_bytes))]
        if not (self._recorder.stopped or self._recorder.is_exact(array)):
            self._recorder.note_bytes()
        return data

    def write(self, write: Any, data: Any, /) -> Any:
        if isinstance(data, np.ndarray):
            self._add(write.__self__, self._export(data))
        elif not isinstance(data, str):
            self._add(write.__self__, self._as_bytes.get(id(data), (None, None))[1])
        return write(data)

    def by_file(self) -> dict[Path, Export | None]:
        """Gives what each written file now holds. That is None if its bytes are not those of recorded arrays."""
        found = {path: _joined(self._pieces.get(path, []), path) for path in self._written() if path.is_file()}
        lost = [path for path, export in found.items() if not export and path not in self._pieces]
        sizes = {path.stat().st_size for path in lost}
        # The script may have written them under another name, and then moved or copied them.
        pieces = (each for some in self._pieces.values() for each in some if each.values.codes.nbytes in sizes)
        by_digest = {xxh3_128_digest(each.values.codes.tobytes()): each for each in pieces}
        for path in lost if by_digest else ():
            if moved := by_digest.get(xxh3_128_digest(path.read_bytes())):
                found[path] = _as_floats(moved)
        return found

    def _written(self) -> list[Path]:
        return [*self._pieces, *sorted(self._opened - set(self._pieces))]


def _as_floats(export: Export) -> Export:
    """Gives an array as floats if its integers are only their bits, as scripts write the floats that NumPy lacks."""
    values, bits = export.values, behind(export.node, VIEWS)
    if bits.op == "reinterpret" and bits.args[0].dtype.is_float:
        dtype = bits.args[0].dtype
        return Export(InMemory(values.codes.view(dtype.storage), dtype), with_bits_as(export.node, dtype), export.place)
    return export


def _contents(path: Path) -> bytes:
    if path.suffix == ".npy":
        with suppress(ValueError, EOFError):  # It is one only by name, or holds objects.
            return np.load(path).tobytes()
    return path.read_bytes()


def _joined(pieces: list[Export], path: Path) -> Export | None:
    """Gives the last arrays that were written to a file as one, if the file holds just them."""
    if not pieces or (path.suffix != ".npy" and sum(each.values.codes.nbytes for each in pieces) < path.stat().st_size):
        return None
    data, kept, nbytes = _contents(path), list[Export](), 0
    for piece in reversed(pieces):
        if nbytes < len(data) or not kept:
            kept.append(piece)
            nbytes += piece.values.codes.nbytes
    kept.reverse()
    if len({each.values.dtype for each in kept}) != 1 or b"".join(each.values.codes.tobytes() for each in kept) != data:
        return None
    if len({each.values.dtype for each in map(_as_floats, kept)}) == 1:
        kept = list(map(_as_floats, kept))
    if len(kept) == 1:
        return kept[0]
    values = InMemory(np.concatenate([each.values.codes.ravel() for each in kept]), kept[0].values.dtype)
    node = moves.concatenate([moves.reshape(each.node, (-1,)) for each in kept], 0)
    return Export(values, node, kept[-1].place)
