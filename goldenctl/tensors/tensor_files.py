"""Opens a tensor file of any format. `.pt`, `.npz` and `.safetensors` files may hold several tensors, by name."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.dtypes import DType
from goldenctl.tensors.npy import Contents, is_npy, read_contents
from goldenctl.tensors.suffixes import ARCHIVE_SUFFIXES

Read = Callable[[DType | None], Contents]  # from the dtype of elements that do not name theirs
_MOST_LISTED = 8


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in ARCHIVE_SUFFIXES


def is_raw(path: Path) -> bool:
    return not (is_npy(path) or is_archive(path))


class TensorFile:
    """The tensors of one open file, which can be read as long as `stack` lives."""

    def __init__(self, buffer: FileBuffer, stack: ExitStack) -> None:
        self.buffer, self.path = buffer, buffer.path
        self._tensors: Mapping[str, Read] = {"": partial(read_contents, buffer)}
        if is_archive(self.path):
            from goldenctl.tensors.archives import tensors_in  # Most checks read none.

            self._tensors = tensors_in(buffer, stack)

    @classmethod
    def open(cls, path: Path, stack: ExitStack) -> "TensorFile":
        return cls(stack.enter_context(FileBuffer(path, summed=False)), stack)

    @property
    def names(self) -> list[str]:
        """Lists the names of the tensors. One that is saved by itself has the empty name."""
        return list(self._tensors)

    @property
    def listing(self) -> str:
        more = len(self._tensors) - _MOST_LISTED
        return ", ".join(self.names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")

    def read(self, name: str, expected: DType | None) -> Contents:
        """Gives the file's only tensor, or else the one of that name."""
        key = self.names[0] if len(self._tensors) == 1 else name
        if key not in self._tensors:
            raise GoldenctlError(f"{self.path} holds several tensors, and none is named {name}: it has {self.listing}")
        return self._tensors[key](expected)


def names_in(path: Path) -> list[str]:
    """Lists the tensors of a file that holds several. Any other file, even an unreadable one, gives none."""
    with suppress(GoldenctlError, OSError), ExitStack() as stack:
        if is_archive(path) and len(names := TensorFile.open(path, stack).names) > 1:
            return names
    return []
