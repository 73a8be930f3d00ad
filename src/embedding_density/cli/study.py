"""The `study` command, which runs the paper's experiments from a TOML file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .console import echo, echo_table
from .options import Device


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
