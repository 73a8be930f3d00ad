"""Running models over pictures: each is decoded once, while the models work on earlier ones."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .. import progress
from ..arrays import Floats
from ..data.images import Picture, UnreadableImage, decode, picture_digest, strict_decoding
from ..errors import InputError
from .model import Model


@dataclass
class Batch:
    """`problems` has an entry for each item; `digests` and `outputs` only for the readable ones."""

    positions: Sequence[int]
    problems: list[str | None] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)
    outputs: dict[str, Floats] = field(default_factory=dict)
    waiting: dict[str, list[Any]] = field(default_factory=dict)


def run_models(
    models: dict[str, Model], pictures: Sequence[Picture | None], positions: Sequence[int]
) -> Iterator[Batch]:
    """Batches in order, with the outputs under the names of their models. Memory stays bounded."""
    size = min(model.batch_size for model in models.values())
    parts = (positions[start : start + size] for start in range(0, len(positions), size))
    reader = _Reader(models, pictures)
    batches = map(reader.read, parts) if len(positions) <= size else _on_every_core(reader, parts)
    with strict_decoding(), progress.track(f"Running the {' and the '.join(models)}", len(positions)) as advance:
        for batch in batches:
            for name, inputs in batch.waiting.items():
                batch.outputs[name] = _run(models[name], name, inputs)
            batch.waiting.clear()
            advance(len(batch.positions))
            yield batch


def _run(model: Model, name: str, inputs: list[Any]) -> Floats:
    output = model.run(inputs)
    if len(output) != len(inputs):
        raise InputError(f"The {name} gave {len(output)} rows for {len(inputs)} images. It must give one each.")
    return np.reshape(output, (len(inputs), -1))


class _Reader:
    def __init__(self, models: dict[str, Model], pictures: Sequence[Picture | None]) -> None:
        self._models, self._pictures = models, pictures
        # A caller's Dataset, and an image that PIL has not read yet, are not safe across threads.
        self._fetching = threading.Lock()
        sides = [model.resizes_to for model in models.values()]
        # Any smaller than twice the target, and the embedding moves.
        self._shortest_side = 2 * max(filter(None, sides)) if all(sides) else None

    def read(self, positions: Sequence[int]) -> Batch:
        batch = Batch(positions)
        for position in positions:
            try:
                inputs, digest = self._prepare(position)
            except (UnreadableImage, OSError) as error:
                batch.problems.append(str(error))
                continue
            batch.problems.append(None)
            batch.digests.append(digest)
            for name, prepared in inputs.items():
                batch.waiting.setdefault(name, []).append(prepared)
        for name in [name for name in batch.waiting if self._models[name].streams]:
            batch.outputs[name] = _run(self._models[name], name, batch.waiting.pop(name))
        return batch

    def _prepare(self, position: int) -> tuple[dict[str, Any], bytes]:
        with self._fetching:
            picture = self._pictures[position]
            if picture is None:
                raise UnreadableImage("the index has no image file for this item")
            if not isinstance(picture, str):
                picture.load()
        image = decode(picture, self._shortest_side)
        # Resizing the short side of a sliver would take gigabytes.
        if max(image.size) > 1000 * min(image.size):
            raise UnreadableImage(f"{image.width:,} x {image.height:,} pixels; the limit is a ratio of 1,000")
        return {name: model.prepare(image) for name, model in self._models.items()}, picture_digest(picture)


def _on_every_core(reader: _Reader, parts: Iterator[Sequence[int]]) -> Iterator[Batch]:
    """One stream a core is faster than all cores on one batch, and overlaps decoding for free."""
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=_use_one_core)
    pending: deque[Future[Batch]] = deque()
    try:
        for part in parts:
            pending.append(pool.submit(reader.read, part))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _use_one_core() -> None:
    # The first call makes torch set this thread up; it would otherwise undo the second later.
    torch.get_num_threads()
    torch.set_num_threads(1)
