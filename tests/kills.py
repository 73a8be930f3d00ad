"""Killing an indexing run at random moments. benchmarks/random_kills.py runs more of the same."""

import multiprocessing
import time
import warnings

import numpy as np
from worlds import paint_folder, pixels_as_embeddings

from embedding_density import Index, InputError
from embedding_density.data.storage.lance_io import has_commit
from embedding_density.index import staging, store


def _index(folder, path, started):
    staging.COMMIT_ROWS = 16
    started.set()
    Index.build(folder, path, embedder=pixels_as_embeddings)


def committed(path):
    if not has_commit(path):
        return []
    return store.Snapshot(path).items()["id"].to_pylist()


def contents(index):
    return dict(zip(index.ids, map(bytes, index.vectors), strict=True))


def kill_and_resume(scratch, kills, seed=0):
    """Gives, for each kill, how many items were committed by then. Every other run updates a whole index."""
    random, folder = np.random.default_rng(seed), paint_folder(scratch / "base", 40, 0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["kills", "embedding_density.models.loaders.load_model", "embedding_density.models.inference"]
    )

    def run(path, seconds):
        started = context.Event()
        process = context.Process(target=_index, args=(folder, path, started))
        process.start()
        started.wait()
        began = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        return time.monotonic() - began

    paths = [scratch / f"{number}.index" for number in range(kills)]
    for path in paths[1::2]:
        Index.build(folder, path, embedder=pixels_as_embeddings)
    paint_folder(folder, 60, 1)
    duration, expected, counts = run(scratch / "whole", None), contents(Index.open(scratch / "whole")), []
    for number, path in enumerate(paths):
        run(path, random.uniform(0, duration))
        held = committed(path)
        assert len(set(held)) == len(held) >= 120 * (number % 2)
        with warnings.catch_warnings(action="ignore"):
            try:
                seen = len(Index.open(path).vectors)
            except InputError:
                seen = 0
        assert seen in (120 * (number % 2), 300), "a reader must get a whole state, or none"
        resumed = Index.build(folder, path, embedder=pixels_as_embeddings)
        assert (resumed.changes.added, resumed.changes.updated) == (300 - len(held), 0)
        assert (len(resumed), contents(resumed)) == (300, expected)
        counts.append(len(held))
    return counts
