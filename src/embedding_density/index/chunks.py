"""Items as vectors, a bounded number at a time, whether they came as contents or as embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from .. import progress
from ..arrays import Floats, Ints
from ..data.items import Items
from ..models.model import Model
from ..models.records import check_reads
from ..scores.density import Metric
from ..search.vectors import prepare

CHUNK = 8192


@dataclass(frozen=True)
class View:
    """How one index sees the items: by embeddings that are at hand, or through its embedder."""

    metric: Metric
    source: Floats | Model


@dataclass
class Chunk:
    """The readable items at `positions`, with one matrix for each view. The others are in `problems`."""

    positions: Ints
    vectors: list[Floats]
    logits: Floats | None
    digests: list[bytes] | None
    problems: dict[int, str]


def in_chunks(
    items: Items, views: Sequence[View], classifier: Model | None = None, only: Sequence[int] | None = None
) -> Iterator[Chunk]:
    """Of all items, or `only` of those at these positions."""
    wanted = range(len(items)) if only is None else only
    names = [f"embedder {number}" if number > 1 else "embedder" for number in range(1, len(views) + 1)]
    models = {name: view.source for name, view in zip(names, views, strict=True) if isinstance(view.source, Model)}
    models |= {"classifier": classifier} if classifier else {}
    for chunk, outputs in _from_contents(items, wanted, models) if models else _from_embeddings(items, wanted):
        ids = [items.ids[position] for position in chunk.positions.tolist()]
        for name, view in zip(names, views, strict=True) if ids else ():
            embeddings = outputs[name] if isinstance(view.source, Model) else view.source[chunk.positions]
            chunk.vectors.append(prepare(embeddings, view.metric, ids))
        yield chunk


def _from_embeddings(items: Items, wanted: Sequence[int]) -> Iterator[tuple[Chunk, dict[str, Floats]]]:
    with progress.track("Searching", len(wanted)) as advance:
        for start in range(0, len(wanted), CHUNK):
            part = wanted[start : start + CHUNK]
            yield Chunk(np.array(part), [], None, items.digests and [items.digests[at] for at in part], {}), {}
            advance(len(part))


def _from_contents(
    items: Items, wanted: Sequence[int], models: dict[str, Model]
) -> Iterator[tuple[Chunk, dict[str, Floats]]]:
    from ..models.running import run_models

    assert items.contents is not None
    for name, model in models.items():
        check_reads(model, name, items)
    stream = run_models(models, items.contents, wanted)
    for _, together in groupby(stream, lambda batch: batch.positions[0] // CHUNK):
        batches = list(together)
        outcomes = [pair for batch in batches for pair in zip(batch.positions, batch.problems, strict=True)]
        positions = np.array([position for position, problem in outcomes if not problem], dtype=np.int64)
        problems = {position: problem for position, problem in outcomes if problem}
        read = [batch for batch in batches if batch.digests]
        outputs = {name: np.concatenate([batch.outputs[name] for batch in read]) for name in models if read}
        digests = [digest for batch in read for digest in batch.digests]
        yield Chunk(positions, [], outputs.get("classifier"), digests, problems), outputs
