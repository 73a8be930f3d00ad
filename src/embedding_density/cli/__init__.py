"""The command line: it translates, and holds no rule of its own."""

import os
import re
import sys

from .. import lifetime
from ..errors import InputError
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


def _tune_own_process() -> None:
    # After each product, NumPy's threads would spin for 2^28 cycles on the cores that torch and SciPy need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if sys.argv[1:2] not in (["serve"], ["study"]):
        lifetime.declare_brief()


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _tune_own_process()
    try:
        with console.listening():
            app(_with_ray_address(sys.argv[1:] if arguments is None else arguments), prog_name="embedding-density")
    except InputError as error:
        console.say(f"error: {error}", sys.stderr)
        sys.exit(2)
