"""What a process that runs one command, and ends, can spare itself."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

is_brief = False


@contextmanager
def brief_process() -> Iterator[None]:
    """Wrap a process's one command, and skip the half second that Python takes to tear the libraries down."""
    global is_brief
    is_brief, status = True, 1
    # Exit handlers run in reverse, so those that the libraries register later still run.
    atexit.register(lambda: _exit_at_once(status))
    try:
        yield
        status = 0
    except SystemExit as ended:
        status = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
        raise


def _exit_at_once(status: int) -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(BrokenPipeError):
            stream.flush()
    os._exit(status)


@contextmanager
def loading() -> Iterator[None]:
    """Around large imports. They leave no garbage, and looking for some takes a sixth of their time."""
    if not is_brief:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
