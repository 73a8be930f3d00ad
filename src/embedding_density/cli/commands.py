"""The commands and their options. Each imports what it needs when it runs, so `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import count
from .console import say

app = typer.Typer(
    help="May I trust this classifier's prediction?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[
    Path,
    Argument(metavar="SOURCE", help="A folder, an image, a table with a path column, an .npy or .npz, or an index."),
]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps.  [default: the fastest here]")]


@app.command()
def index(
    source: Source,
    output: Annotated[Path, Option("--output", "-o", metavar="INDEX", help="The index to make or update.")],
    embedder: Annotated[
        str | None, Option(metavar="MODEL", help="[default: facebook/dinov2-base, or the index's own]")
    ] = None,
    metric: Annotated[str | None, Option(metavar="cosine|euclidean", help="[default: cosine]")] = None,
    add: Annotated[bool, Option("--add", help="Add a source that the index does not know yet.")] = False,
    prune: Annotated[bool, Option("--prune", help="Remove items that this source no longer has.")] = False,
    device: Device = None,
) -> None:
    """Embed the base set. Run it again to resume, or to pick up changes."""
    from ..index.index import Index

    built = Index.build(source, output, embedder=embedder, metric=metric, add=add, prune=prune, device=device)
    changes = built.changes
    assert changes
    say(f"{output} holds {count(len(built), 'item')} in {count(len(built.classes), 'class', 'classes')}.")
    say(
        f"{changes.added:,} added, {changes.updated:,} updated, {changes.unchanged:,} unchanged, "
        f"{changes.gone * changes.pruned:,} removed, {len(changes.unreadable):,} unreadable, "
        f"{changes.passed_over:,} passed over."
    )
