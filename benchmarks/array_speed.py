"""Fit and score from arrays, by the 10 nearest neighbors, beside pytorch-ood, cleanlab and dataeval.

Each side runs in a process of its own, with its imports done beforehand, and is stopped after 45 seconds.
"""

import json
import subprocess
import sys

import numpy as np
import torch
from common import dataeval_shift, heading, machine, row, scaled, sorted_classes, timed

ROWS, QUERIES, DIMENSIONS, K, PATIENCE = scaled(100_000, 300), scaled(10_000, 20), 384, 10, 45


def ours():
    from embedding_density import Index

    return lambda base, labels, queries: Index.from_embeddings(base, labels=labels).score(queries, neighbors=K).distance


def pytorch_ood():
    from pytorch_ood.detector import KNN

    def run(base, labels, queries):
        detector = KNN(None, k=K).fit_features(torch.from_numpy(base), torch.from_numpy(labels))
        return detector.predict_features(torch.from_numpy(queries)).numpy()

    return run


def cleanlab():
    from cleanlab.outlier import OutOfDistribution

    def run(base, labels, queries):
        detector = OutOfDistribution({"k": K})
        detector.fit(features=base, verbose=False)
        return detector.score(features=queries)

    return run


def dataeval():
    shift = dataeval_shift()

    def run(base, labels, queries):
        detector = shift.OODKNeighbors(k=K, distance_metric="cosine")
        detector.fit(base)
        return detector.score(queries).instance_score

    return run


SIDES = {side.__name__: side for side in (ours, pytorch_ood, cleanlab, dataeval)}


def measure(side):
    run, (base, labels, queries) = SIDES[side](), sorted_classes(ROWS, QUERIES, DIMENSIONS)
    seconds, scores = timed(run, base.astype(np.float32), labels, queries)
    assert len(scores) == QUERIES
    print(json.dumps(seconds))


def main():
    print(machine())
    heading(f"{ROWS:,} x {DIMENSIONS}, {QUERIES:,} queries", "seconds", "ours is")
    seconds = {}
    for side in SIDES:
        try:
            seconds[side] = json.loads(subprocess.check_output([sys.executable, __file__, side], timeout=PATIENCE))
            row(side.replace("_", "-"), f"{seconds[side]:.1f}", f"{seconds[side] / seconds['ours']:.1f}x")
        except subprocess.TimeoutExpired:
            row(side, f"stopped at {PATIENCE}", "")


if __name__ == "__main__":
    measure(sys.argv[1]) if len(sys.argv) > 1 else main()
