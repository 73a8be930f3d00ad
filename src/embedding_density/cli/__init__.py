"""The command line. It turns arguments into library calls, and errors into exit codes."""

import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext

from .. import process
from ..errors import InputError, UnavailableError, translate_memory_errors
from . import console
from .commands import app

_RAY_ADDRESS = re.compile(r"auto|local|ray://.*|[^/]+:\d+|[\d.]{7,}|localhost")


def _with_ray_address(arguments: list[str]) -> list[str]:
    """Rewrite a `--ray` with no address as `--ray=local`, since Typer has no option with an optional value."""
    following = [*arguments[1:], ""]
    return [
        "--ray=local" if argument == "--ray" and not _RAY_ADDRESS.fullmatch(after) else argument
        for argument, after in zip(arguments, following, strict=False)
    ]


def _tune_process() -> AbstractContextManager[None]:
    """Tune a process that runs only this command, and give the context to run the command in."""
    # After each product, NumPy's threads would spin for 2^28 cycles on the cores that torch and SciPy need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if not sys.stderr.isatty():  # a download's bar would fill a log
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return nullcontext() if sys.argv[1:2] in (["serve"], ["study"]) else process.brief_process()


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2; a failure of a store, a server, the disk or the memory with 4.

    Given `arguments` in place of the process's own, it leaves the settings of the process alone.
    """
    with _tune_process() if arguments is None else nullcontext():
        try:
            with console.printing_warnings(), translate_memory_errors():
                app(_with_ray_address(sys.argv[1:] if arguments is None else arguments), prog_name="embedding-density")
        except InputError as error:
            console.echo(f"error: {console.with_flags(str(error))}", sys.stderr)
            sys.exit(4 if isinstance(error, UnavailableError) else 2)
