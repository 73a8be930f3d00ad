"""The exact back end: from memory if the vectors fit there with room to spare, and else by streaming them."""

import numpy as np

from ..models.device import pick_device, spare_memory
from .backends import Search, Searchable
from .exact import ExactSearch
from .streamed import SLAB_BYTES, StreamedSearch
from .vectors import STORED_TYPES

_SHARE_OF_SPARE_MEMORY = 0.6


def open_search(base: Searchable, search: str, refill: bool) -> Search:
    # One more byte a value for the int8 codes.
    needed = len(base) * base.dimensions * (np.dtype(STORED_TYPES[base.metric]).itemsize + 1)
    devices = {pick_device(base.device), pick_device("cpu")}
    if needed > SLAB_BYTES and needed > _SHARE_OF_SPARE_MEMORY * min(map(spare_memory, devices)):
        return StreamedSearch(base)
    return ExactSearch(base.vectors, base.metric, base.device)
