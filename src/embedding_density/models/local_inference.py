"""Running models on this machine's cores: each item is decoded once, while the models work on earlier ones."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..arrays import Floats
from ..data.contents import content_digest, fetch, get_content, to_model_input
from ..data.images.decode import Unreadable, describe_error, exact_reduction
from ..data.storage.blob_ref import BlobRef
from ..data.storage.s3 import S3Path, StoreError
from ..errors import InputError
from .model import Batch, Model, Task
from .thread_pool import on_every_core

_MAX_PARALLEL_DOWNLOADS = 16
# An image is shrunk to no less than this many times the embedder's input size. At 2, small print's embedding falls
# to a cosine of 0.992. The vectors of stored indexes depend on it.
_OVERSAMPLING = 4


def run_locally(models: dict[str, Model], task: Task) -> Iterator[Batch]:
    """Decode a task's items, run the models on them, and yield the batches in order, in bounded memory.

    Thread-safe models run in the worker threads that decode, and the others in the caller's thread.
    """
    positions, size = task.positions, task.batch_size or min(model.batch_size for model in models.values())
    if all(model.is_thread_safe for model in models.values()):
        size = min(size, -(-len(positions) // torch.get_num_threads()))
    parts = (positions[start : start + size] for start in range(0, len(positions), size))
    reader, run_each = _Reader(models, task), map if len(positions) <= size else on_every_core
    try:
        for batch, waiting in run_each(reader.read, map(reader.prefetch, parts)):
            for name in list(waiting):
                batch.outputs[name] = _run(models[name], name, waiting.pop(name))
            yield batch
    finally:
        reader.downloads.shutdown(wait=False, cancel_futures=True)


def _run(model: Model, name: str, inputs: list[Any]) -> Floats:
    """Run a model on prepared inputs, and check that it gives one row for each."""
    with nullcontext() if model.is_thread_safe else model.lock:
        output = model.run(inputs)
    if len(output) != len(inputs):
        raise InputError(
            f"The {name} gave {len(output)} rows for {len(inputs)} {model.modality}s. It must give one each."
        )
    return np.reshape(output, (len(inputs), -1))


def _shrink(item: Image.Image | str, model: Model) -> Image.Image | str:
    """Halve a large image repeatedly, as a JPEG decoder does. An embedder's own resizing takes five times as long."""
    if isinstance(item, str) or not model.resizes_to:
        return item
    times = exact_reduction(item.size, _OVERSAMPLING * model.resizes_to)
    return item.reduce(times) if times > 1 else item


class _Reader:
    """Fetches, decodes and preprocesses items. Several worker threads call `read` at once."""

    def __init__(self, models: dict[str, Model], task: Task) -> None:
        self._models, self._contents, self._ranges = models, task.contents, task.pixel_ranges
        # A caller's Dataset, and an image that PIL has not read yet, are not safe across threads.
        self._source_lock = threading.Lock()
        sides = [model.resizes_to for model in models.values()]
        self._shortest_side = _OVERSAMPLING * max(filter(None, sides)) if all(sides) else None
        self.downloads = ThreadPoolExecutor(_MAX_PARALLEL_DOWNLOADS)
        self._failure: StoreError | None = None
        self._prefetched: dict[int, Future[bytes]] = {}

    def prefetch(self, positions: Sequence[int]) -> Sequence[int]:
        """Start downloading those of the items that are in an object store, to hide its latency."""
        for position in positions if isinstance(self._contents, list | dict) else ():
            content = self._contents[position]
            if isinstance(content, BlobRef) and isinstance(content.file, S3Path):
                self._prefetched[position] = self.downloads.submit(self._download, content)
        return positions

    def _download(self, content: BlobRef) -> bytes:
        if self._failure:  # each further request to a silent store would add its own wait
            raise self._failure
        try:
            return content.read()
        except StoreError as error:
            self._failure = error
            raise

    def read(self, positions: Sequence[int]) -> tuple[Batch, dict[str, list[Any]]]:
        """Prepare one batch, and run the thread-safe models on it. Also returns the inputs for the other models."""
        batch, waiting = Batch(positions), dict[str, list[Any]]()
        for position in positions:
            try:
                inputs, digest = self._prepare(position)
            except (Unreadable, OSError) as error:
                batch.problems[position] = describe_error(error)
                continue
            batch.digests.append(digest)
            for name, prepared in inputs.items():
                waiting.setdefault(name, []).append(prepared)
        for name in [name for name in waiting if self._models[name].is_thread_safe]:
            batch.outputs[name] = _run(self._models[name], name, waiting.pop(name))
        return batch, waiting

    def _prepare(self, position: int) -> tuple[dict[str, Any], bytes]:
        """Decode one item, and return each model's input for it and its digest. Raises if it cannot be read."""
        with self._source_lock:
            content = get_content(self._contents, position)
        download = self._prefetched.pop(position, None)
        content = download.result() if download else fetch(content)
        item = to_model_input(content, self._shortest_side, self._ranges)
        # Resizing the short side of a sliver would take gigabytes.
        if isinstance(item, Image.Image) and max(item.size) > 1000 * min(item.size):
            raise Unreadable(f"{item.width:,} x {item.height:,} pixels; the limit is a ratio of 1,000")
        inputs = {name: model.prepare(_shrink(item, model)) for name, model in self._models.items()}
        return inputs, content_digest(content)
