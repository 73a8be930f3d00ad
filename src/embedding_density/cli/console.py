"""What reaches the terminal: results on stdout, progress and warnings on stderr."""

import io
import json
import math
import re
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TextIO

from .. import progress
from ..errors import InputWarning

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LINES = 15


def say(text: str = "", stream: TextIO | None = None) -> None:
    """Control characters in a file's name are shown, not obeyed."""
    print(_CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text), file=stream or sys.stdout, flush=True)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = [cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True)]
        say("  ".join(["", first.ljust(widths[0]), *cells]).rstrip())


def say_json(result: Any) -> None:
    print(json.dumps(_with_nulls(result), indent=2, allow_nan=False))


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def listening() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name must not crash an ASCII terminal
    with warnings.catch_warnings(), progress.listen(_show_progress):
        warnings.simplefilter("always", InputWarning)
        # Pillow's are about metadata that is not used, and about a limit that is not ours.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", sys.stderr)
        yield


@contextmanager
def _show_progress(activity: str, total: int) -> Iterator[progress.Advance]:
    """One line that is rewritten on a terminal, and a line now and then in a log."""
    live = sys.stderr.isatty()
    started = shown = time.monotonic()
    done, has_shown = 0, False

    def advance(items: int) -> None:
        nonlocal done, shown, has_shown
        done, now = done + items, time.monotonic()
        interval = 0.2 if live else _SECONDS_BETWEEN_LINES if has_shown else 1
        if now - shown >= interval or (done == total and has_shown):
            rate = done / (now - started)
            left = timedelta(seconds=round((total - done) / rate))
            line = f"{activity}: {done:,} of {total:,} ({done / total:.0%}), {rate:,.1f} a second, {left} left"
            print(f"\r{line}\x1b[K" if live else line, end="" if live else "\n", file=sys.stderr, flush=True)
            shown, has_shown = now, True

    try:
        yield advance
    finally:
        if live and has_shown:
            print(file=sys.stderr)
