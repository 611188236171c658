"""Writes a catalog case's files so that, even after a kill, goldenctl knows its own bytes from anyone else's.

A file's name is held by an empty file while a hidden draft is written. The draft takes the name only once the
record has its checksum.
"""

import os
from contextlib import ExitStack

import numpy as np

from goldenctl.cases.folder.folder import CaseFolder, Origin, part_of
from goldenctl.cases.folder.stamps import Stamp, stamp
from goldenctl.support.file_names import folders_of
from goldenctl.tensors.buffers import FileBuffer
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View


class CaseWriter(ExitStack):
    """Writes one case's files as drafts. If its `with` block fails, it removes what it wrote."""

    def __init__(self, folder: CaseFolder, origin: Origin, key: str, names: list[str]) -> None:
        super().__init__()
        self.stamps: dict[str, Stamp] = {}
        self._folder, self._origin, self._key, self._names = folder, origin, key, names
        self._drafts: dict[str, FileBuffer] = {}
        self._checksums: dict[str, str] = {}
        folder.claim(origin, key, names)
        self.push(lambda kind, *_: self.discard() if kind else None)

    def create(self, name: str, nbytes: int) -> FileBuffer:
        for subfolder in folders_of(name):
            (self._folder.path / subfolder).mkdir(exist_ok=True)
        path = self._folder.path / name
        if name not in self._names:
            self._names.append(name)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))
        draft = self._drafts[name] = self.enter_context(FileBuffer(self._folder.path / part_of(name), nbytes))
        draft.path = path  # for messages
        return draft

    def create_tensor(self, spec: TensorSpec) -> View:
        return spec.view(self.create(spec.file, spec.nbytes))

    def write_text(self, name: str, text: str) -> None:
        data = np.frombuffer(text.encode(), np.uint8)
        self.create(name, data.size).put(0, data)

    def commit(self, is_last: bool = False) -> None:
        """Gives the drafts their names. The last commit also gives up unused names, which somebody else may take."""
        self._checksums |= {name: draft.checksum() for name, draft in self._drafts.items()}
        self._folder.claim(self._origin, self._key, self._checksums if is_last else self._names, self._checksums)
        for name, draft in self._drafts.items():
            draft.path.unlink()  # Renaming over a file would make ext4 write the new one to disk at once.
            os.rename(self._folder.path / part_of(name), draft.path)
            self.stamps[name] = stamp(draft.path, self._checksums[name])
        self._drafts.clear()

    def discard(self) -> None:
        self._folder.remove([*self._names, *map(part_of, self._names)])
        self._drafts, self._checksums, self.stamps = {}, {}, {}
