"""A 4 GB index, searched with no limit and under a cap on the process's own memory (RLIMIT_DATA, as `ulimit -d` sets).

Each side is a new process that opens the index and searches it once, so both pay for reading it.
"""

import json
import resource
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
from common import heading, machine, memory, row, scaled, sorted_classes, timed

ROWS, DIMENSIONS, K, CAP = scaled(2_610_000, 500), 768, 100, 1_500_000_000


def measure(folder, queries, side):
    from embedding_density import Index

    import_module("torch")
    asked = np.load(folder / "queries.npy")[:queries]
    index = Index.open(folder / "index", device="cpu")
    seconds, found = timed(index.search, asked, K)
    again = timed(index.search, asked, K)[0]
    np.savez(folder / side, rows=found.rows, distances=found.distances)
    print(json.dumps([seconds, again, memory()]))


def main(folder):
    from embedding_density import Index

    print(machine())
    base, labels, queries = sorted_classes(ROWS, 1024, DIMENSIONS)
    np.save(folder / "queries.npy", queries)
    Index.from_embeddings(base, labels=labels, path=folder / "index")
    del base
    size = sum(file.stat().st_size for file in folder.glob("index/data/*"))
    heading(
        f"{size / 1e9:.2f} GB, k = {K}", "queries", "first search, s", "the next, s", "peak resident GB", "same answers"
    )
    for queries in scaled((1024, 1), (1,)):
        for side, cap in (("no limit", resource.RLIM_INFINITY), ("capped", CAP)):
            printed = subprocess.check_output(
                [sys.executable, __file__, folder, str(queries), side],
                preexec_fn=lambda cap=cap: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
            )
            seconds, again, peak = json.loads(printed)
            ours, free = (np.load(folder / f"{name}.npz") for name in (side, "no limit"))
            is_same = all((ours[name] == free[name]).all() for name in ours)
            row(
                side,
                f"{queries:,}",
                f"{seconds:.1f}",
                f"{again:.2f}",
                f"{peak / 1e9:.2f}",
                is_same if cap == CAP else "",
            )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
