"""Progress bars for long calls."""

import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_FORMAT = "{desc}: {n:,} of {total:,} ({percentage:.0f}%) {bar} {rate_noinv_fmt}, {remaining} left"
_DELAY_SECONDS = 1
_LOG_INTERVAL_SECONDS = 15
_is_shown = True


def show_progress(enabled: bool = True) -> None:
    """Turn progress bars on or off for the whole process.

    They are on at first. A bar appears on stderr once a step has taken a second.

    Args:
        enabled: Whether to show them.

    Example:
        >>> show_progress(False)
    """
    global _is_shown
    _is_shown = enabled


class _LogLines(io.TextIOBase):
    """Writes each state of a bar to stderr as a line of its own, without the carriage return that redraws it."""

    def write(self, text: str) -> int:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
        return len(text)


@contextmanager
def track(activity: str, total: int, unit: str = "items") -> Iterator[Callable[[int], object]]:
    """Show a bar for `total` items, and give the function that advances it. A log gets a line now and then."""
    from tqdm import tqdm

    # tqdm's own lock starts a helper process.
    if not hasattr(tqdm, "_lock"):
        tqdm.set_lock(threading.RLock())
    is_live = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    with tqdm(
        desc=activity,
        total=total,
        unit=f" {unit}",
        bar_format=_FORMAT if is_live else _FORMAT.replace(" {bar}", ","),
        file=None if is_live else _LogLines(),
        delay=_DELAY_SECONDS,
        mininterval=0.2 if is_live else _LOG_INTERVAL_SECONDS,
        maxinterval=2 * _LOG_INTERVAL_SECONDS,
        smoothing=0,
        disable=not (_is_shown and sys.stderr),
    ) as bar:
        yield bar.update
