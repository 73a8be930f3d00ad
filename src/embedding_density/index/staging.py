"""Collecting an embedder's outputs as rows, and staging them: writing their files, ready to be committed."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Floats
from ..models.model import Batch, Model, Task
from ..scores.distance import Metric
from ..search.vectors import to_stored
from .store import with_vectors
from .writer import Stage, Staged

# The most work that a kill can cost, and the most rows that wait in memory.
COMMIT_SECONDS = 10.0
COMMIT_ROWS = 8192

# The positions of some items, and their staged rows.
type StagedItems = tuple[list[int], Staged]


class RowBuffer:
    """Holds the embedded items of one partition until enough are there to stage.

    `rows` has one row for each of the ascending `positions`, lacking only its digest and vector. `problems` says, by
    position, why an item gave no row.
    """

    def __init__(self, positions: Sequence[int], rows: pa.Table, metric: Metric) -> None:
        self._positions, self._rows, self._metric = np.asarray(positions), rows, metric
        self.problems: dict[int, str] = {}
        self._digests: dict[int, bytes] = {}
        self._vectors: list[Floats] = []
        self._unseen, self._last_staged = len(positions), time.monotonic()

    def add(self, batch: Batch) -> None:
        """Take a batch's embeddings, in the type that the index stores. Unusable ones go to `problems`."""
        problems = dict(batch.problems)
        if readable := batch.readable:
            vectors, faults = to_stored(batch.outputs["embedder"], self._metric)
            problems |= {readable[row]: fault for row, fault in faults.items()}
            self._vectors.append(vectors)
            self._digests |= {at: each for at, each in zip(readable, batch.digests, strict=True) if at not in problems}
        self.problems |= sorted(problems.items())
        self._unseen -= len(batch.positions)

    @property
    def is_due(self) -> bool:
        """Whether to stage now: many rows wait, they have waited long, or the partition is finished."""
        is_late = time.monotonic() - self._last_staged >= COMMIT_SECONDS
        return bool(self._digests) and (len(self._digests) >= COMMIT_ROWS or is_late or not self._unseen)

    def flush(self, stage: Stage) -> StagedItems:
        """Stage the rows that wait, and empty the buffer."""
        positions, digests = list(self._digests), pa.array(list(self._digests.values()), pa.binary())
        rows, column = self._rows.take(self._positions.searchsorted(positions)), self._rows.column_names.index("digest")
        rows = rows.set_column(column, rows.field(column), digests)
        staged = stage.put(with_vectors(rows, np.concatenate(self._vectors)))
        self._digests, self._vectors, self._last_staged = {}, [], time.monotonic()
        return positions, staged


class WorkerResult(NamedTuple):
    """What a worker sends back for a task of `size` items. It holds no vectors."""

    size: int
    staged: list[StagedItems]
    problems: dict[int, str]


def embed_and_stage(
    stage: Stage, metric: Metric, models: dict[str, Model], work: tuple[Task, pa.Table]
) -> WorkerResult:
    """On a cluster's worker, embed a task's items and write their rows into the index's folder."""
    from ..models.local_inference import run_locally

    stage.check()
    task, rows = work
    buffer, staged = RowBuffer(task.positions, rows, metric), []
    for batch in run_locally(models, task):
        buffer.add(batch)
        if buffer.is_due:
            staged.append(buffer.flush(stage))
    return WorkerResult(len(task.positions), staged, buffer.problems)
