"""Indexing 1,000 photos with dinov2-small: locally, on two Ray nodes that share the same cores, and with a kill."""

import tempfile
import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from common import heading, machine, row, scaled, timed
from from_tests import ray_nodes, ray_workers
from suites import EMBEDDER, data_folder

from embedding_density import Index, on_ray, progress
from embedding_density.models.fingerprint import load_recorded


def measured(source, path, embedder, meanwhile=None):
    """The seconds and the index. On Ray the seconds include starting the workers and loading their models."""

    @contextmanager
    def track(activity, total):
        done = 0

        def advance(items):
            nonlocal done
            if meanwhile and done < total / 3 <= done + items:
                threading.Timer(2, meanwhile).start()
            done += items

        yield advance

    with mock.patch.object(progress, "track", track):
        return timed(Index.build, source, path, embedder=embedder, device="cpu")


def main(scratch):
    print(machine())
    source, embedder = data_folder() / "dogs/base", load_recorded(EMBEDDER, "embedder", "cpu")
    runs = {"local": measured(source, f"{scratch}/local", embedder)}
    with ray_nodes([torch.get_num_threads() // 2] * 2) as nodes, on_ray(nodes.address, device="cpu"):
        runs["two nodes"] = measured(source, f"{scratch}/ray", embedder)
        if scaled(True, False):  # a trial ends before the kill
            killed = []
            runs["one worker killed"] = measured(
                source, f"{scratch}/killed", embedder, lambda: killed.append(ray_workers()[0].kill())
            )
            assert killed
    local_seconds, expected = runs["local"]
    heading("", "seconds", "of the local throughput", "items", "lost or doubled", "largest distance to local")
    for name, (seconds, index) in runs.items():
        wrong = len(index) - len(set(index.ids)) + len(set(expected.ids) - set(index.ids))
        gap = np.square(index.vectors.astype(float) - expected.vectors).sum(axis=1).max() / 2
        row(name, f"{seconds:.0f}", f"{local_seconds / seconds:.0%}", f"{len(index):,}", wrong, f"{gap:.0e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
