"""The `demo` command, which writes example inputs and runs `index`, `calibrate` and `predict` on them."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .console import echo
from .options import Device


def demo(
    context: typer.Context,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to put it all.")] = Path("demo"),
    device: Device = None,
) -> None:
    """Index, calibrate and predict on handwritten digits."""
    from ..demo import prepare, summarize

    commands = prepare(output)
    echo(f"Wrote images of digits to {output}, and trained a small classifier on 0 to 6. 7, 8 and 9 are new to it.")
    for arguments in commands:
        arguments += ["--device", device] if device else []
        echo(f"\n$ embedding-density {shlex.join(arguments)}")
        context.find_root().command.main(arguments, standalone_mode=False)
    echo(f"\n{summarize(output)}\nOpen {output / 'report.html'} in a browser. To label what the gate rejected, run:")
    gate, table, labels = (shlex.quote(str(output / name)) for name in ("gate.json", "decisions.csv", "labels.csv"))
    echo(f"  embedding-density review {gate} {table} --labels {labels}")
