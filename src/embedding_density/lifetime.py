"""What a process that runs one command, and ends, can spare itself."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

is_brief = False


def declare_brief() -> None:
    global is_brief
    is_brief = True
    # Python would otherwise spend half a second taking the libraries apart.
    atexit.register(gc.freeze)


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
