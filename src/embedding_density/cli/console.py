"""Printing to the terminal: lines, tables and JSON on stdout, and warnings on stderr."""

import io
import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from ..errors import InputWarning

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# The Python keywords that the library's messages name and that are also flags. Other text in backticks stays as it is.
_KEYWORD = re.compile(
    r"`(add|always_review|audit_rate|class_names|classifier|corrections|coverage|device|embedder|embedder_prompt"
    r"|embedder_size|force|groups|index|keep|labels|max_error|max_miss|max_neighbors|method|metric|mistake_cost"
    r"|only_base_classes|ood|predictions|prune|search|state)"
    r'(?:=True|="?([^`"]+)"?)?`'
)


def with_flags(message: str) -> str:
    """Turn the Python keywords in a library message into flags: `max_error=0.1` becomes --max-error 0.1."""
    return _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2] or ''}".rstrip(), message)


def echo(text: str = "", stream: TextIO | None = None) -> None:
    """Print a line. Control characters, which a file's name may hold, are escaped."""
    print(_CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text), file=stream or sys.stdout, flush=True)


def echo_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows in columns, the first aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = [cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True)]
        echo("  ".join(["", first.ljust(widths[0]), *cells]).rstrip())


def echo_json(result: Any) -> None:
    """Print a result as JSON, with null for NaN and infinity."""
    from ..arrays import with_nulls

    print(json.dumps(with_nulls(result), indent=2, allow_nan=False))


@contextmanager
def printing_warnings() -> Iterator[None]:
    """Print each warning within the block as a plain line on stderr, with flags in place of Python keywords."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name must not crash an ASCII terminal
    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        # Pillow's are about metadata that is not used, and about a limit that is not ours.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        warnings.showwarning = lambda message, *_, **__: echo(f"warning: {with_flags(str(message))}", sys.stderr)
        yield
