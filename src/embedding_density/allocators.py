"""Under `ulimit -d` or `-v`, memory that is merely reserved counts as used, and allocators reserve a great deal."""

import ctypes
import os
import sys

_M_ARENA_MAX = -8


def reserve_little_if_limited() -> None:
    """To have an effect, it must run before Arrow is imported."""
    if sys.platform != "linux":
        return
    import resource

    limits = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)}
    if limits != {resource.RLIM_INFINITY}:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own takes a gigabyte at once
        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            set_option(_M_ARENA_MAX, 1)  # or each thread keeps its own freed slabs
