"""Indexing 1,000 photos with dinov2-small: locally, on two Ray nodes that share the same cores, and with a kill."""

import tempfile
import threading
import time
from contextlib import contextmanager

import numpy as np
import torch
from common import heading, machine, row
from from_tests import ray_nodes, ray_workers
from suites import EMBEDDER, data_folder

from embedding_density import Index, on_ray, progress
from embedding_density.models.records import load_recorded


def measured(source, path, embedder, meanwhile=None):
    """The index, all seconds, and the items a second from when the first eighth is done, which leaves out start-up.

    That eighth is one whole share of each of two workers, so no work in flight is counted for free.
    """
    done = []

    @contextmanager
    def listener(activity, total):
        def advance(items):
            done.append((time.monotonic(), items + (done[-1][1] if done else 0)))
            if meanwhile and done[-1][1] - items < total / 3 <= done[-1][1]:
                threading.Timer(2, meanwhile).start()

        yield advance

    started = time.monotonic()
    with progress.listen(listener):
        index = Index.build(source, path, embedder=embedder, device="cpu")
    ended = time.monotonic()
    since, before = next(step for step in done if step[1] >= 2 * -(-len(index) // 16))
    return index, ended - started, (len(index) - before) / (ended - since)


def main(scratch):
    print(machine())
    source, embedder = data_folder() / "dogs/base", load_recorded(EMBEDDER, "embedder", "cpu")
    runs = {"local": measured(source, f"{scratch}/local", embedder)}
    with ray_nodes([torch.get_num_threads() // 2] * 2) as nodes, on_ray(nodes.address, device="cpu"):
        runs["two nodes"] = measured(source, f"{scratch}/ray", embedder)
        killed = []
        runs["one worker killed"] = measured(
            source, f"{scratch}/killed", embedder, lambda: killed.append(ray_workers()[0].kill())
        )
        assert killed
    expected, _, local_rate = runs["local"]
    heading(
        "", "seconds in all", "images a second", "of local", "items", "lost or doubled", "largest distance to local"
    )
    for name, (index, seconds, rate) in runs.items():
        wrong = len(index) - len(set(index.ids)) + len(set(expected.ids) - set(index.ids))
        gap = np.square(index.vectors.astype(float) - expected.vectors).sum(axis=1).max() / 2
        row(name, f"{seconds:.0f}", f"{rate:.2f}", f"{rate / local_rate:.0%}", f"{len(index):,}", wrong, f"{gap:.0e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
