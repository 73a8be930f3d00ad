"""The command line: it translates, and holds no rule of its own."""

import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext

from .. import process
from ..errors import InputError, UnavailableError, reporting_exhaustion
from . import console
from .commands import app

_RAY_ADDRESS = re.compile(r"auto|local|ray://.*|[^/]+:\d+|[\d.]{7,}|localhost")


def _with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out."""
    following = [*arguments[1:], ""]
    return [
        "--ray=local" if argument == "--ray" and not _RAY_ADDRESS.fullmatch(after) else argument
        for argument, after in zip(arguments, following, strict=False)
    ]


def _tune_own_process() -> AbstractContextManager[None]:
    # After each product, NumPy's threads would spin for 2^28 cycles on the cores that torch and SciPy need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if not sys.stderr.isatty():  # a download's bar would fill a log
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return nullcontext() if sys.argv[1:2] in (["serve"], ["study"]) else process.brief_process()


def main(arguments: list[str] | None = None) -> None:
    with _tune_own_process() if arguments is None else nullcontext():
        try:
            with console.printing_warnings(), reporting_exhaustion():
                app(_with_ray_address(sys.argv[1:] if arguments is None else arguments), prog_name="embedding-density")
        except InputError as error:
            console.echo(f"error: {console.with_flags(str(error))}", sys.stderr)
            sys.exit(4 if isinstance(error, UnavailableError) else 2)
