"""The `index`, `info`, `score`, `snapshots` and `refill` commands, which build, inspect and query an index."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from ..errors import InputError, pluralize
from . import common
from .console import echo, echo_json
from .options import Device, IndexPath, Json, MovedClassifier, MovedIndex, Ray, Source, TableOutput

if TYPE_CHECKING:
    from ..index.build import Changes
    from ..scores.distance import Metric


def index(
    source: Source,
    output: Annotated[str, Option("--output", "-o", metavar="INDEX", help="The index to make or update.")],
    embedder: Annotated[
        str | None,
        Option(
            metavar="fast|MODEL",
            help="fast is the cheapest good one.  [default: the index's own, or else facebook/dinov2-small; "
            "for texts sentence-transformers/all-MiniLM-L6-v2]",
        ),
    ] = None,
    embedder_size: Annotated[
        int | None, Option(metavar="PIXELS", help="The side of the embedder's input. Smaller is faster.")
    ] = None,
    embedder_prompt: Annotated[
        str | None, Option(metavar="TEXT", help="What a text embedder puts before every text, such as 'query: '.")
    ] = None,
    metric: Annotated[str | None, Option(metavar="cosine|euclidean", help="[default: cosine]")] = None,
    add: Annotated[bool, Option("--add", help="Add a source that the index does not know yet.")] = False,
    prune: Annotated[bool, Option("--prune", help="Remove items that this source no longer has.")] = False,
    ray: Ray = None,
    device: Device = None,
) -> None:
    """Embed the base set, or bring its index up to date."""
    from ..index.index import Index

    with common.ray_if_asked(ray, device):
        built = Index.build(
            source,
            output,
            embedder=embedder,
            embedder_size=embedder_size,
            embedder_prompt=embedder_prompt,
            metric=cast("Metric | None", metric),
            add=add,
            prune=prune,
            device=device,
        )
    echo(f"{output} holds {pluralize(len(built), 'item')} in {pluralize(len(built.classes), 'class', 'classes')}.")
    if built.changes:
        _echo_changes(built.changes)


def _echo_changes(changes: Changes) -> None:
    echo(
        f"{changes.added:,} added, {changes.updated:,} updated, {changes.unchanged:,} unchanged, "
        f"{changes.gone * changes.pruned:,} removed, {len(changes.unreadable):,} unreadable, "
        f"{changes.skipped:,} passed over."
    )
    if changes.gone and changes.pruned:
        echo("Old snapshots keep the removed items for their gates. To erase them: embedding-density snapshots --drop")


def info(
    path: Annotated[str, Argument(metavar="INDEX|GATE")],
    index: MovedIndex = None,
    classifier: MovedClassifier = None,
    as_json: Json = False,
) -> None:
    """Print a summary of an index or a gate."""
    if Path(path).is_file():
        from ..gate.spec import read_spec
        from ..report import gate_text

        spec = read_spec(Path(path))
        facts, sentences = spec.info(), ["", *gate_text.describe_rule(spec)]
    else:
        from ..index.index import Index

        facts, sentences = Index.open(path).info(), []
    if as_json:
        return echo_json(facts)
    for name, value in facts.items():
        listed = [f"{key}={each}" for key, each in value.items()] if isinstance(value, dict) else value
        shown = (", ".join(listed) or None) if isinstance(listed, list) else listed
        echo(f"{name}: {'-' if shown is None else shown}")
    for sentence in sentences:
        echo(sentence)


def score(
    index: IndexPath,
    source: Source,
    output: TableOutput,
    neighbors: Annotated[int | None, Option(metavar="N", help="How many to measure by.  [default: 10]")] = None,
    embedder: Annotated[
        str | None, Option(metavar="MODEL", help="The index's embedder, if it has moved or is FILE.py:NAME.")
    ] = None,
    device: Device = None,
) -> None:
    """Measure how far items lie from the base set."""
    from ..data.tables.results import check_table_output
    from ..index.index import Index, Scores

    check_table_output(Scores, output)
    common.check_distinct(output, source)
    base = Index.open(index, embedder=embedder, device=device)
    scores = base.score(common.read_items(base, source), neighbors=neighbors)
    scores.save(output)
    common.warn_of_unreadable(scores, base)
    unfamiliar = (scores.familiarity < 0.01).sum()
    echo(f"Scored {pluralize(len(scores), 'item')}; {unfamiliar:,} have a familiarity under 0.01.")
    echo(f"Wrote {output}.")


def snapshots(
    index: IndexPath,
    drop: Annotated[bool, Option("--drop", help="Drop the old ones, and erase what only they hold.")] = False,
    keep: Annotated[list[Path] | None, Option(metavar="GATE", help="Keep this gate's. May be repeated.")] = None,
    force: Annotated[bool, Option("--force", help="Drop them even if known gates stop working.")] = False,
) -> None:
    """List an index's snapshots with their gates, or drop the old ones."""
    from ..gate.snapshots import drop_snapshots, list_snapshots

    if drop:
        dropped = drop_snapshots(index, keep or (), force=force)
        echo(f"Dropped {pluralize(len(dropped), 'snapshot')}.")
        for gate in (gate for snapshot in dropped for gate in snapshot.gates):
            echo(f"{gate} no longer works. Calibrate it again.")
    for snapshot in list_snapshots(index, keep or ()):
        newest, gates = " (newest)" * snapshot.is_newest, ", ".join(snapshot.gates) or "no known gate"
        echo(f"{snapshot.fingerprint}: {pluralize(snapshot.items, 'item')}{newest}, used by {gates}")


def refill(
    path: Annotated[str, Argument(metavar="INDEX|GATE")],
    search: Annotated[str | None, Option(metavar="chroma|URL", help="[default: the gate's own, or chroma]")] = None,
    index: MovedIndex = None,
) -> None:
    """Rebuild the Chroma collection from the index's vectors."""
    from ..index.index import Index, unwrap

    gate = common.load_gate(Path(path), index) if Path(path).is_file() else None
    search = search or (gate.spec.search if gate else "chroma")
    if search in ("exact", "approximate"):
        raise InputError(f"Only Chroma is filled again, and not {search} search. Pass --search chroma or a URL.")
    for each in gate.indexes if gate else [Index.open(path)]:
        unwrap(each).searcher(search, refill=True)
        echo(f"Filled {search} with {pluralize(len(each), 'vector')}.")
