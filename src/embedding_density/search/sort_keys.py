"""Packing two 32-bit numbers into one int64 sort key. Sorting those is several times faster than `np.lexsort`."""

import numpy as np

from ..arrays import Ints


def pack(major: Ints, minor: Ints) -> Ints:
    """Make keys that sort by `major`, then by `minor`, which must not be negative."""
    keys = np.left_shift(major, 32, dtype=np.int64)
    keys |= minor
    return keys


def unpack(keys: Ints) -> tuple[Ints, Ints]:
    """Recover the `major` and `minor` numbers of keys."""
    return keys >> 32, keys & 0xFFFFFFFF
