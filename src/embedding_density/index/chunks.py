"""Items as vectors, a bounded number at a time, whether they came as pictures or as embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .. import progress
from ..arrays import Floats, Ints
from ..data.items import Items
from ..models.model import Model
from ..scores.density import Metric
from ..search.vectors import prepare

CHUNK = 8192


@dataclass
class Chunk:
    """The readable items at `positions`; the others are in `problems`."""

    positions: Ints
    vectors: Floats
    logits: Floats | None
    digests: list[bytes] | None
    problems: dict[int, str]


def in_chunks(items: Items, metric: Metric, embedder: Model | None, classifier: Model | None) -> Iterator[Chunk]:
    models = {name: model for name, model in (("embedder", embedder), ("classifier", classifier)) if model}
    return _from_pictures(items, metric, models) if models else _from_embeddings(items, metric)


def _from_embeddings(items: Items, metric: Metric) -> Iterator[Chunk]:
    assert items.embeddings is not None
    with progress.track("Searching", len(items)) as advance:
        for start in range(0, len(items), CHUNK):
            part = slice(start, start + CHUNK)
            vectors = prepare(items.embeddings[part], metric, items.ids[part])
            yield Chunk(start + np.arange(len(vectors)), vectors, None, items.digests and items.digests[part], {})
            advance(len(vectors))


def _from_pictures(items: Items, metric: Metric, models: dict[str, Model]) -> Iterator[Chunk]:
    from ..models.running import run_models

    assert items.pictures is not None
    stream = run_models(models, items.pictures, range(len(items)))
    while batches := list(islice(stream, CHUNK // min(model.batch_size for model in models.values()))):
        outcomes = [pair for batch in batches for pair in zip(batch.positions, batch.problems, strict=True)]
        positions = np.array([position for position, problem in outcomes if not problem], dtype=np.int64)
        problems = {position: problem for position, problem in outcomes if problem}
        if not len(positions):
            yield Chunk(positions, np.empty((0, 0), np.float32), None, [], problems)
            continue
        outputs = {name: np.concatenate([batch.outputs[name] for batch in batches if batch.digests]) for name in models}
        embeddings = outputs["embedder"] if items.embeddings is None else items.embeddings[positions]
        vectors = prepare(embeddings, metric, [items.ids[position] for position in positions])
        digests = [digest for batch in batches for digest in batch.digests]
        yield Chunk(positions, vectors, outputs.get("classifier"), digests, problems)
