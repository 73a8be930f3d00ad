"""From an embedder's batches to staged rows. This runs where the embedder does."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..arrays import Floats
from ..models.model import Batch
from ..scores.distance import Metric
from ..search.vectors import to_stored
from .store import with_vectors
from .writer import Stage

# The most work that a kill can cost, and the most rows that wait in memory.
COMMIT_SECONDS = 10.0
COMMIT_ROWS = 8192


@dataclass(frozen=True)
class Staging:
    """`rows` has one row for each item that the batches will bring, lacking only its digest and vector."""

    rows: pa.Table
    stage: Stage
    metric: Metric

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The same batches without their vectors. Now and then one carries all rows since the last, as `staged`."""
        self.stage.check()
        seen, since = 0, time.monotonic()
        readable: list[int] = []
        vectors: list[Floats] = []
        digests: list[bytes] = []
        for batch in batches:
            new = [seen + offset for offset, problem in enumerate(batch.problems) if not problem]
            result = Batch(batch.positions, batch.problems)
            if new:
                stored, problems = to_stored(batch.outputs["embedder"], self.metric)
                vectors.append(stored)
                for at, (row, digest) in enumerate(zip(new, batch.digests, strict=True)):
                    if at in problems:
                        result.problems[row - seen] = problems[at]
                    else:
                        readable.append(row)
                        digests.append(digest)
            seen += len(batch.positions)
            is_due = (
                len(readable) >= COMMIT_ROWS or time.monotonic() - since >= COMMIT_SECONDS or seen == len(self.rows)
            )
            if readable and is_due:
                rows, column = self.rows.take(readable), self.rows.schema.get_field_index("digest")
                rows = rows.set_column(column, rows.field(column), pa.array(digests, pa.binary()))
                result.staged = self.stage.put(with_vectors(rows, np.concatenate(vectors)))
                readable, vectors, digests, since = [], [], [], time.monotonic()
            yield result
