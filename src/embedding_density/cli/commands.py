"""The Typer app and its list of commands. Each imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer

from .console import echo
from .demo import demo
from .drift import audit, drift
from .gate import calibrate, evaluate, export, predict
from .index import index, info, refill, score, snapshots
from .review import review
from .serve import serve
from .study import study

app = typer.Typer(
    help="May I trust this classifier's prediction? Start with demo, or with index, calibrate and predict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(demo, index, info, score, calibrate, predict, evaluate, drift, review, audit),
    *(export, study, serve, snapshots, refill),
):
    app.command()(command)


def _echo_version(is_asked: bool) -> None:
    if is_asked:
        from .. import __version__

        echo(f"embedding-density {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_echo_version, help="Show the version.")] = False,
) -> None:
    pass
