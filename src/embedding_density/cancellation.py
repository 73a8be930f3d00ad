"""Stopping a long call whose result nobody waits for, such as that of a client that has hung up."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


@contextmanager
def cancel_when(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Make `check_cancelled` raise within this block once `is_cancelled()` is true."""
    with _is_cancelled.set(is_cancelled):
        check_cancelled()
        yield


def check_cancelled() -> None:
    """Raise `CancelledError` if the caller has given up. Long loops call this between batches."""
    if _is_cancelled.get()():
        raise CancelledError
