"""The command line: it translates, and holds no rule of its own."""

import sys

from ..errors import InputError
from . import console
from .commands import app


def main(arguments: list[str] | None = None) -> None:
    try:
        with console.listening():
            app(arguments, prog_name="embedding-density")
    except InputError as error:
        console.say(f"error: {error}", sys.stderr)
        sys.exit(2)
