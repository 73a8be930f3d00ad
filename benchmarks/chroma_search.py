"""Embedded Chroma beside exact search on `tiny`: recall, time, and the effect on decisions."""

import numpy as np
from common import heading, machine, row, timed
from suites import base_index, split

from embedding_density import Gate
from embedding_density.index.index import unwrap

index, val, test = base_index("tiny"), split("tiny", "val"), split("tiny", "test")
print(machine())
heading("search", "filling, s", "ms a query", "recall at 10", "at 100", "NCG", "coverage", "decisions that differ")
exact = None
for search in ("exact", "chroma"):
    filling = timed(unwrap(index).searcher, search)[0]
    seconds, found = timed(index.search, test.embeddings, 100, search=search)
    gate = Gate.calibrate(index, val.embeddings, labels=val.labels, logits=val.logits, search=search)
    result = gate.evaluate(test.embeddings, labels=test.labels, logits=test.logits)
    exact = exact or (found.rows, result.decisions.accepted)
    pairs = list(zip(found.rows, exact[0], strict=True))
    recalls = (np.mean([len(np.intersect1d(own[:k], true[:k])) for own, true in pairs]) / k for k in (10, 100))
    differing = f"{(result.decisions.accepted != exact[1]).sum()} of {len(test):,}"
    speed = f"{seconds / len(test) * 1000:.2f}"
    row(
        search,
        f"{filling:.1f}",
        speed,
        *(f"{recall:.4f}" for recall in recalls),
        result.ncg,
        result.coverage,
        differing,
    )
