"""Bytes in a file or in memory, and the checksum of a file, gathered from the reads that happen anyway."""

import os
import stat
from pathlib import Path
from typing import Protocol

import numpy as np
import xxhash

from goldenctl.errors import GoldenctlError
from goldenctl.tensors.boxes import ceil_div
from goldenctl.tensors.dtypes import Array

# The checksum is XXH3-128 over the XXH3-128 digests of chunks of this size, so that threads can share it.
CHUNK = 1 << 17


class Buffer(Protocol):
    """Bytes that can be read and written at any offset."""

    nbytes: int

    def get(self, start: int, count: int) -> Array: ...
    def put(self, start: int, data: Array) -> None: ...


class MemoryBuffer:
    """The bytes of an array."""

    def __init__(self, data: Array) -> None:
        self._bytes = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        self.nbytes = self._bytes.size

    def get(self, start: int, count: int) -> Array:
        return self._bytes[start : start + count]

    def put(self, start: int, data: Array) -> None:
        self._bytes[start : start + data.size] = data


class Stretch:
    """`nbytes` bytes of another buffer, from `skip` on."""

    def __init__(self, whole: Buffer, skip: int, nbytes: int) -> None:
        self._whole, self._skip, self.nbytes = whole, skip, nbytes

    def get(self, start: int, count: int) -> Array:
        return self._whole.get(self._skip + start, count)

    def put(self, start: int, data: Array) -> None:
        self._whole.put(self._skip + start, data)


class PackedNibbles:
    """4-bit elements that are stored one to a byte, from `skip` on, seen as two to a byte."""

    def __init__(self, loose: Buffer, skip: int) -> None:
        self._loose, self._skip = loose, skip
        self.nbytes = (loose.nbytes - skip + 1) // 2

    def get(self, start: int, count: int) -> Array:
        first = self._skip + 2 * start
        held = self._loose.get(first, min(2 * count, self._loose.nbytes - first))
        return pack_nibbles(np.pad(held, (0, held.size % 2)))

    def put(self, start: int, data: Array) -> None:
        raise TypeError("PackedNibbles is read-only")


def pack_nibbles(nibbles: Array) -> Array:
    return nibbles[::2] & np.uint8(15) | nibbles[1::2] << np.uint8(4)


class FileBuffer:
    """The bytes of an open file. If a size is given, the file is created, and must not exist."""

    def __init__(self, path: Path, size: int | None = None, *, summed: bool = True) -> None:
        self.path = path
        # O_NONBLOCK, or opening a named pipe would wait for ever.
        flags = os.O_RDONLY | os.O_NONBLOCK if size is None else os.O_RDWR | os.O_CREAT | os.O_EXCL
        self._fd = os.open(path, flags, 0o666)
        self._digests: dict[int, bytes] | None = {} if summed else None
        self.opened = os.fstat(self._fd)
        self.nbytes = self.opened.st_size if size is None else size
        self._is_new = size is not None
        if not stat.S_ISREG(self.opened.st_mode):
            self.close()
            raise GoldenctlError(f"{path} is not a regular file")

    def __enter__(self) -> "FileBuffer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._fd)

    def get(self, start: int, count: int) -> Array:
        data = np.empty(count, np.uint8)
        done = 0
        while done < count and (got := os.preadv(self._fd, [data[done:].data], start + done)):
            done += got
        if done < count:
            if not self._is_new:
                raise GoldenctlError(f"{self.path} was cut short while it was being read")
            data[done:] = 0
        if not self._is_new:
            self._note(start, data)
        return data

    def put(self, start: int, data: Array) -> None:
        done = 0
        try:
            while done < data.size:
                done += os.pwrite(self._fd, data[done:].data, start + done)
        except OSError as error:
            error.filename = str(self.path)
            raise
        if self._digests:
            self._digests.pop(start // CHUNK, None)
            self._digests.pop((start + data.size - 1) // CHUNK, None)
        self._note(start, data)

    def _note(self, start: int, data: Array) -> None:
        """Keeps the digest of each chunk that `data` covers whole."""
        stop = start + data.size
        if self._digests is None or (data.size < CHUNK and stop < self.nbytes):
            return
        last = ceil_div(stop, CHUNK) if stop == self.nbytes else stop // CHUNK
        for chunk in range(ceil_div(start, CHUNK), last):
            if self._is_new or chunk not in self._digests:
                offset = chunk * CHUNK - start
                self._digests[chunk] = xxhash.xxh3_128_digest(data[offset : offset + CHUNK].data)

    def checksum(self) -> str:
        """Gives the checksum, and reads for it whatever has not passed through. A new file gets its full length."""
        assert self._digests is not None
        if self._is_new and os.fstat(self._fd).st_size < self.nbytes:
            os.ftruncate(self._fd, self.nbytes)
        self._is_new = False
        chunks = range(ceil_div(self.nbytes, CHUNK))
        for chunk in chunks:
            if chunk not in self._digests:
                self.get(chunk * CHUNK, min(8 * CHUNK, self.nbytes - chunk * CHUNK))
        return xxhash.xxh3_128_hexdigest(b"".join(self._digests[chunk] for chunk in chunks))

    def has_changed(self) -> bool:
        now = os.fstat(self._fd)
        return (now.st_size, now.st_mtime_ns) != (self.opened.st_size, self.opened.st_mtime_ns)


def file_checksum(path: Path) -> str:
    with FileBuffer(path) as file:
        return file.checksum()


def path_checksum(path: Path) -> str | None:
    """Gives the checksum of a file, or of the names in a folder. Gives None if there is neither."""
    if path.is_dir():
        names = sorted(name for name in os.listdir(path) if name != "__pycache__")
        return xxhash.xxh3_128_hexdigest(os.fsencode("/".join(names)))
    if path.is_file():
        return file_checksum(path)
    return "special" if path.exists() else None
