"""The library's exceptions and warnings, with helpers that word messages and check arguments."""

import errno
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_EXTRAS_WITHOUT_A_315_BUILD = ("onnx", "ray")
_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class InputError(ValueError):
    """Bad input. The message gives the cause and the remedy."""


class NotCertified(InputError):
    """The labeled items are too few, or too often wrong, to certify the error that was asked for."""


class UnavailableError(InputError):
    """The input is fine, but something that the work needs has failed: a store, a server, the disk or the memory."""


class InputWarning(UserWarning):
    """The work went on, but the caller should know something about the input."""


@contextmanager
def require_extra(name: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional library into an `InputError` that says which extra to install."""
    try:
        yield
    except ImportError as error:
        if name in _EXTRAS_WITHOUT_A_315_BUILD and sys.version_info >= (3, 15):
            raise needs_older_python(purpose, name) from None
        raise InputError(
            f'{purpose} needs the {name} extra ({first_line(error)}). In a checkout, run: pip install ".[{name}]"'
        ) from None


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that the CPU's or a GPU's memory ran out."""
    # Apple's GPUs and torch's own allocator have no error type for this.
    says_so = isinstance(error, RuntimeError) and re.search("out of memory|can't allocate memory", str(error))
    return isinstance(error, MemoryError) or bool(says_so)


def write_error_type(error: Exception) -> type[InputError]:
    """Choose the exception for a failed write: `UnavailableError` if the disk is full or failing."""
    is_disk_fault = any(getattr(error, "errno", 0) == code or os.strerror(code) in str(error) for code in _DISK_FAULTS)
    return UnavailableError if is_disk_fault else InputError


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Turn running out of memory, wherever that happens, into an `UnavailableError`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UnavailableError(f"Out of memory ({first_line(error)}). Free some, or use another device.") from error


def needs_older_python(purpose: str, extra: str, otherwise: str = "") -> InputError:
    """Build the error for a feature whose library has no build for the running Python."""
    return InputError(
        f"{purpose} needs Python 3.14 for now, since a library that it uses has no build for a newer one. "
        f'In a checkout, with Python 3.14, run: pip install ".[{extra}]"{otherwise}'
    )


def warn(message: str) -> None:
    """Issue an `InputWarning` that points at the caller's own line."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
    warnings.warn(message, InputWarning, skip_file_prefixes=(_PACKAGE_FOLDER,))


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Give a list that gets the message of each `warn` in the block. A nested block shares the outer one's list."""
    collected = _collected.get()
    token = _collected.set(collected := [] if collected is None else collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def preview(values: Iterable[object], limit: int = 5) -> str:
    """Quote the first `limit` values for a message, and count the rest."""
    listed = list(values)
    shown = ", ".join(repr(str(value)) for value in listed[:limit])
    return shown if len(listed) <= limit else f"{shown} and {len(listed) - limit:,} more"


def pluralize(number: int, noun: str, plural: str | None = None) -> str:
    """Write a number with its noun, such as "1 item" or "1,200 items"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def first_line(error: BaseException) -> str:
    """Shorten another library's error to one line that fits in a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


def check_fraction(name: str, value: float, *, zero: bool = False, one: bool = False) -> None:
    """Refuse anything but a number between 0 and 1; `zero` and `one` allow the ends."""
    if not isinstance(value, Real) or not (0 < value < 1 or (zero and value == 0) or (one and value == 1)):
        raise InputError(f"{name} must lie between 0 and 1 (write 5% as 0.05), but it is {value!r}.")


def check_positive(name: str, value: int) -> None:
    """Refuse anything but a whole number of at least 1."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, but it is {value!r}.")
