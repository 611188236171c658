"""Gives streams of random bits that can be read from any place, and are the same on every machine."""

import json

import numpy as np
import xxhash

from goldenctl.tensors.boxes import ceil_div
from goldenctl.tensors.dtypes import Array


def stream_key(*parts: object) -> int:
    return xxhash.xxh3_128_intdigest(json.dumps(parts).encode())


def random_bits(key: int, start: int, count: int, width: int) -> Array:
    """Reads `count` items of `width` bytes from a stream, beginning with the item at `start`."""
    per_word = 8 // width
    stream = np.random.PCG64(key)
    stream.advance(start // per_word)
    words = stream.random_raw(ceil_div(start % per_word + count, per_word))
    return np.asarray(words).view(f"<u{width}")[start % per_word :][:count]
