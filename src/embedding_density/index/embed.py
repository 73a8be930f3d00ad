"""Turning items into query vectors, a chunk at a time, whether they came as images, texts or embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from .. import progress
from ..arrays import Floats, Ints
from ..data.contents import CHANGED
from ..data.images.bit_depth import PixelRanges
from ..data.items import Items
from ..errors import check_positive
from ..models.fingerprint import check_modality
from ..models.model import Batch, Model, SharedNetwork
from ..scores.distance import Metric
from ..search.vectors import prepare_each

# Items in a chunk.
CHUNK = 8192


@dataclass(frozen=True)
class VectorSource:
    """Where the vectors for one index come from: a matrix at hand, its embedder, or the classifier's own pass."""

    metric: Metric
    source: Floats | Model | SharedNetwork
    pixel_ranges: PixelRanges


@dataclass
class Chunk:
    """The vectors of the usable items at `positions`, as one matrix for each view.

    `problems` says, by position, why each other item of the chunk is left out.
    """

    positions: Ints
    vectors: list[Floats]
    outputs: dict[str, Floats]
    digests: list[bytes] | None
    problems: dict[int, str]

    def leave_out(self, problems: dict[int, str]) -> None:
        """Remove some rows, and record why. The argument's keys are rows of this chunk, not positions."""
        if not problems:
            return
        self.problems |= {int(self.positions[row]): problem for row, problem in problems.items()}
        kept = np.delete(np.arange(len(self.positions)), list(problems))
        self.positions, self.vectors = self.positions[kept], [matrix[kept] for matrix in self.vectors]
        self.outputs = {name: matrix[kept] for name, matrix in self.outputs.items()}
        self.digests = self.digests and [self.digests[row] for row in kept]


def check_batch_size(batch_size: int | None) -> None:
    if batch_size is not None:
        check_positive("The batch size", batch_size)


def embed_in_chunks(
    items: Items, views: Sequence[VectorSource], classifier: Model | None = None, batch_size: int | None = None
) -> Iterator[Chunk]:
    """Yield the items' vectors for each view, in chunks. Each item is decoded once for all models.

    With a `classifier`, a chunk's `outputs` hold its outputs under the key "classifier".
    """
    check_batch_size(batch_size)
    names = [f"embedder {number}" if number > 1 else "embedder" for number in range(1, len(views) + 1)]
    models = {name: view.source for name, view in zip(names, views, strict=True) if isinstance(view.source, Model)}
    shared = views[0].source if isinstance(views[0].source, SharedNetwork) else None
    reads_embeddings = classifier and classifier.modality == "embedding"
    if classifier and not reads_embeddings:
        models["classifier"] = shared.model if shared else classifier
    for chunk in (
        _from_contents(items, models, views[0].pixel_ranges, batch_size) if models else _from_embeddings(items)
    ):
        if shared and len(chunk.positions):
            joint = chunk.outputs["classifier"]
            chunk.outputs |= {"embedder": joint[:, shared.embedding], "classifier": joint[:, shared.logits].copy()}
        for name, view in zip(names, views, strict=True):
            if len(chunk.positions):
                is_given = isinstance(view.source, np.ndarray)
                embeddings = np.asarray(view.source)[chunk.positions] if is_given else chunk.outputs.pop(name)
                vectors, problems = prepare_each(embeddings, view.metric)
                chunk.leave_out(problems)
                chunk.vectors.append(vectors)
        if classifier and reads_embeddings and len(chunk.positions):
            # As the caller has them: as they were given, or else as `Index.embed` gives them.
            embeddings = chunk.vectors[0] if items.embeddings is None else items.embeddings[chunk.positions]
            chunk.outputs["classifier"] = classifier.run(list(embeddings)).reshape(len(embeddings), -1)
        yield chunk


def _from_embeddings(items: Items) -> Iterator[Chunk]:
    """Yield chunks that have only positions and digests, for items that need no model."""
    with progress.track("Searching", len(items)) as advance:
        for start in range(0, len(items), CHUNK):
            positions = np.arange(start, min(start + CHUNK, len(items)))
            yield Chunk(positions, [], {}, items.digests and items.digests[start : start + CHUNK], {})
            advance(len(positions))


def _from_contents(
    items: Items, models: dict[str, Model], pixel_ranges: PixelRanges, batch_size: int | None
) -> Iterator[Chunk]:
    """Run the models on the items' images or texts, and yield their raw outputs in chunks."""
    from ..models.inference import run_models

    for name, model in models.items():
        check_modality(model, name, items)
    batches = run_models(models, items.contents or [None] * len(items), range(len(items)), pixel_ranges, batch_size)
    with progress.track(f"Running the {' and the '.join(models)}", len(items)) as advance:
        for _, group in groupby(batches, lambda batch: batch.positions[0] // CHUNK):
            joined = []
            for batch in group:
                joined.append(batch)
                advance(len(batch.positions))
            yield _join(joined, items.digests)


def _join(batches: list[Batch], indexed_digests: list[bytes] | None) -> Chunk:
    """Concatenate batches into a chunk.

    If the source is an index, its vectors are of the files as they were then, so files that have changed are left out.
    """
    positions = [position for batch in batches for position in batch.readable]
    problems = {position: problem for batch in batches for position, problem in batch.problems.items()}
    read = [batch.outputs for batch in batches if batch.digests]
    outputs = {name: np.concatenate([each[name] for each in read]) for name in (read[0] if read else ())}
    digests = [digest for batch in batches for digest in batch.digests]
    chunk = Chunk(np.array(positions, np.int64), [], outputs, digests, problems)
    if indexed_digests:
        chunk.leave_out({row: CHANGED for row, at in enumerate(positions) if digests[row] != indexed_digests[at]})
    return chunk
