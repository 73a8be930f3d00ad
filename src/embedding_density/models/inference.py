"""Running models over items: on this machine, or on a cluster's workers if one is open."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from .. import executor
from ..cancellation import check_cancelled
from ..data.contents import Content, get_content, readable_file
from ..data.images.bit_depth import PixelRanges
from ..errors import InputError
from .local_inference import run_locally
from .model import Batch, Model, Task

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
    whole = Task(contents, positions, pixel_ranges or {}, batch_size)
    if cluster := executor.current():
        results = cluster.map(_run_task, split_for_workers(cluster, models, whole), model_loader(models))
    else:
        results = (run_locally(models, whole._replace(positions=part)) for part in partition(positions))
    for batch in chain.from_iterable(results):
        if cluster:
            check_worker_access(contents, batch.problems)
        check_cancelled()
        yield batch


def partition(positions: Sequence[int], size: int = _MAX_PARTITION_SIZE) -> Iterator[Sequence[int]]:
    """Split the positions into consecutive partitions of at most `size`."""
    return (positions[start : start + size] for start in range(0, len(positions), size))


def split_for_workers(cluster: executor.Cluster, models: dict[str, Model], whole: Task) -> Iterator[Task]:
    """Split a task into several for each worker, so that none waits long for the last. Each carries its own items."""
    is_text = any(model.modality == "text" for model in models.values())
    max_size = min(_MAX_PARTITION_SIZE, cluster.image_batch_size * (_TEXTS_PER_IMAGE if is_text else 1))
    size = max(1, min(max_size, -(-len(whole.positions) // (cluster.workers * _TASKS_PER_WORKER))))
    for part in partition(whole.positions, size):
        yield whole._replace(contents={at: get_content(whole.contents, at) for at in part}, positions=part)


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
    return list(run_locally(models, task))


def _load_all(loaders: dict[str, Any], device: str) -> dict[str, Model]:
    return {name: load_on(device) for name, load_on in loaders.items()}
