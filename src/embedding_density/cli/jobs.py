"""The commands that run a whole job."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import needing_extra
from . import common
from .console import echo, echo_table
from .options import Alpha, AuditRate, Device, GatePath, MovedClassifier, MovedIndex


def demo(
    context: typer.Context,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to put it all.")] = Path("demo"),
    device: Device = None,
) -> None:
    """Index, calibrate and predict on handwritten digits."""
    import shlex

    from ..demo import prepare, tally

    commands = prepare(output)
    echo(f"Wrote images of digits to {output}, and trained a small classifier on 0 to 6. 7, 8 and 9 are new to it.")
    for arguments in commands:
        arguments += ["--device", device] if device else []
        echo(f"\n$ embedding-density {shlex.join(arguments)}")
        context.find_root().command.main(arguments, standalone_mode=False)
    echo(f"\n{tally(output)}\nOpen {output / 'report.html'} in a browser.")


def study(
    file: Annotated[Path, Argument(metavar="STUDY.toml", help="The data sets and models; see examples/.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="For the report, the tables and the cache.")],
    data: Annotated[Path | None, Option(metavar="DIR", help="The data folder, in place of the file's own.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check every path and model, and estimate the time.")] = False,
    device: Device = None,
) -> None:
    """Make the paper's tables and figures for your data and models."""
    from ..study.run import estimate_time, run_study
    from ..study.setup import set_up

    checked = set_up(file, output, data, device)
    if dry_run:
        echo_table(estimate_time(checked))
        echo("Every path and model is in order. The times are estimates for what is not cached yet.")
    else:
        echo(f"Wrote {run_study(checked)}, with a CSV file for each table and figure beside it, and results.json.")


def serve(
    gate: GatePath,
    host: Annotated[str, Option(help="Beyond loopback, set EMBEDDING_DENSITY_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    state: Annotated[Path | None, Option(metavar="FILE", help="Keep the drift monitor's state here.")] = None,
    alpha: Alpha = 0.01,
    audit_rate: AuditRate = 0.0,
    max_megabytes: Annotated[int, Option(metavar="N", help="The largest request.")] = 64,
    max_items: Annotated[int, Option(metavar="N", help="The most items in a request.")] = 1000,
    max_characters: Annotated[int, Option(metavar="N", help="The most text in a request.")] = 200_000,
    max_queue: Annotated[int, Option(metavar="N", help="The most requests that may wait.")] = 64,
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    device: Device = None,
) -> None:
    """Put a gate behind HTTP, with a page to try it."""
    from ..serve.settings import TOKEN_VARIABLE, Settings

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    settings = Settings(
        host, port, token, state, alpha, audit_rate, max_megabytes, max_items, max_characters, max_queue
    )
    with needing_extra("serve", "The server"):
        from ..serve.server import serve

    loaded = common.load_gate(gate, index, classifier, device, None)
    serve(loaded, settings, lambda line: echo(line, sys.stderr))
