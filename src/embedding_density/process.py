"""Process-wide tuning: allocator reserves under `ulimit`, loading from several threads, and a fast start and exit."""

import atexit
import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

_M_ARENA_MAX = -8  # from glibc's malloc.h
# Imports make many objects and little garbage.
_ALLOCATIONS_PER_COLLECTION = 200_000

# Whether this process runs one command and then exits.
is_brief = False
_loading_lock = threading.RLock()


def limit_allocator_reserves() -> None:
    """Keep Arrow and malloc from reserving much memory, if `ulimit -d` or `-v` is set.

    Those limits count reserved memory as used. To have an effect, this must run before Arrow is imported.
    """
    if sys.platform != "linux":
        return
    import resource

    limits = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)}
    if limits != {resource.RLIM_INFINITY}:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # the default reserves a gigabyte
        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            set_option(_M_ARENA_MAX, 1)  # otherwise each thread keeps what it has freed


@contextmanager
def brief_process() -> Iterator[None]:
    """Mark the process as running one command, and skip Python's half second of teardown when it exits."""
    global is_brief
    is_brief, status = True, 1
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # Exit handlers run in reverse, so those that the libraries register later still run.
    atexit.register(lambda: _exit_at_once(status))
    try:
        yield
        status = 0
    except SystemExit as ended:
        status = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
        raise


def _exit_at_once(status: int) -> None:
    for file in filter(None, (sys.stdout, sys.stderr)):
        with suppress(BrokenPipeError):
            file.flush()
    os._exit(status)


@contextmanager
def loading() -> Iterator[None]:
    """Take turns with other threads at loading a model or a large library, since those change global settings.

    If the process runs only one command, it also pauses garbage collection, which takes a sixth of an import's time.
    """
    with _loading_lock:
        if not is_brief:
            yield
            return
        gc.disable()
        try:
            yield
        finally:
            gc.freeze()
            gc.enable()


class loaded_once[Value](cached_property[Value]):
    """A cached property that is costly to load, and so is loaded by one thread while the others wait."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with _loading_lock:
            return super().__get__(instance, owner)
