"""Running models over items: on this machine, or on a cluster's workers if one is open."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from .. import executor
from ..cancellation import check_cancelled
from ..data.contents import Content, readable_file, take
from ..data.images.bit_depth import PixelRanges
from ..errors import InputError
from .local_inference import run_locally
from .model import Batch, Model

_MAX_PARTITION_SIZE = 8192
_TASKS_PER_WORKER = 8
# This many texts take about as long as one image.
_TEXTS_PER_IMAGE = 32
_ACCESS_PROBLEMS = (os.strerror(errno.ENOENT), os.strerror(errno.EACCES))


def run_models(
    models: dict[str, Model],
    contents: Sequence[Content | None],
    positions: Sequence[int],
    pixel_ranges: PixelRanges | None = None,
    batch_size: int | None = None,
) -> Iterator[Batch]:
    """Run every model on the items at `positions`, and yield the batches in order.

    A batch holds each model's outputs under that model's key in `models`.
    """
    cluster, ranges = executor.current(), pixel_ranges or {}
    if cluster:
        tasks = make_tasks(cluster, models, contents, positions, ranges, batch_size)
        results = cluster.map(_run_task, tasks, model_loader(models))
    else:
        results = (run_locally(models, contents, part, ranges, batch_size) for part in partition(positions))
    for batch in chain.from_iterable(results):
        if cluster:
            check_worker_access(contents, batch.problems)
        check_cancelled()
        yield batch


def partition(positions: Sequence[int], size: int = _MAX_PARTITION_SIZE) -> Iterator[Sequence[int]]:
    """Split the positions into consecutive partitions of at most `size`."""
    return (positions[start : start + size] for start in range(0, len(positions), size))


class Task(NamedTuple):
    """One partition of the items, with all that a cluster's worker needs to read them."""

    contents: dict[int, Content]
    positions: Sequence[int]
    pixel_ranges: PixelRanges
    batch_size: int | None

    def run(self, models: dict[str, Model]) -> Iterator[Batch]:
        return run_locally(models, self.contents, self.positions, self.pixel_ranges, self.batch_size)


def make_tasks(
    cluster: executor.Cluster,
    models: dict[str, Model],
    contents: Sequence[Content | None],
    positions: Sequence[int],
    pixel_ranges: PixelRanges,
    batch_size: int | None,
) -> Iterator[Task]:
    """Split the items into several tasks for each worker, so that none waits long for the last to finish."""
    is_text = any(model.modality == "text" for model in models.values())
    max_size = min(_MAX_PARTITION_SIZE, cluster.image_batch_size * (_TEXTS_PER_IMAGE if is_text else 1))
    size = max(1, min(max_size, -(-len(positions) // (cluster.workers * _TASKS_PER_WORKER))))
    for part in partition(positions, size):
        yield Task({at: take(contents, at) for at in part}, part, pixel_ranges, batch_size)


def model_loader(models: dict[str, Model]) -> Callable[[str], dict[str, Model]]:
    """Make a picklable function that loads the same models on a worker's device."""
    return partial(_load_all, {name: model.load_on for name, model in models.items()})


def check_worker_access(contents: Sequence[Content | None], problems: dict[int, str]) -> None:
    """Raise if a worker could not open a file that this machine can. That is the cluster's fault, not the item's."""
    for position, problem in problems.items():
        if problem in _ACCESS_PROBLEMS and (file := readable_file(contents[position])):
            raise InputError(
                f"A worker cannot read {file} ({problem}), though this machine can. "
                "Give every node the same files at the same path, or the same store."
            )


def _run_task(models: dict[str, Model], task: Task) -> list[Batch]:
    return list(task.run(models))


def _load_all(loaders: dict[str, Any], device: str) -> dict[str, Model]:
    return {name: load_on(device) for name, load_on in loaders.items()}
