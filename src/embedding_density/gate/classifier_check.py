"""Telling a gate's classifier from another where the usual probe image or text cannot."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np
from PIL import Image

from ..data.contents import Content, fetch, take, unpack
from ..data.images.decode import Unreadable
from ..data.items import Items
from ..errors import InputError, warn
from ..index.base_set import BaseSet
from ..models.canary import comparable, is_telling, more_probes, outputs_differ
from ..models.fingerprint import ExtraCanaries, ModelRecord
from ..models.model import Model

_BASE_ITEMS = 4


def with_extra_canaries(record: ModelRecord, model: Model, index: BaseSet, items: Items) -> ModelRecord:
    """If the classifier fails or saturates on the usual probe, also record its outputs for other inputs."""
    if is_telling(record.probe):
        return record
    pictures = (_unpacked(take(items.contents, at)) for at in range(len(items) if items.modality == "image" else 0))
    size = next((picture.size for picture in pictures if isinstance(picture, Image.Image)), (224, 224))
    outputs = {name: output for name, item in _inputs(model, index, size) if (output := _output(model, item))}
    return record.model_copy(update={"more_probes": ExtraCanaries(size=size, outputs=outputs)})


def check_extra_canaries(record: ModelRecord, model: Model, index: BaseSet) -> None:
    recorded, compared = record.more_probes, [record.probe]
    for name, item in _inputs(model, index, recorded.size) if recorded else ():
        if recorded and name in recorded.outputs:
            if outputs_differ(recorded.outputs[name], _output(model, item)):
                raise InputError(
                    "This classifier gives other outputs than the one that the gate was calibrated with. "
                    "Use the original classifier, or calibrate again."
                )
            compared.append(recorded.outputs[name])
    if not any(map(is_telling, compared)) and len(set(map(tuple, filter(None, compared)))) < 2:
        warn(
            "The classifier fails on the test inputs, or gives them all one answer, so the gate cannot check that "
            "it is the one that it was calibrated with."
        )


def _inputs(model: Model, index: BaseSet, size: tuple[int, int]) -> Iterator[tuple[str, Image.Image | str]]:
    """Made-up inputs, a few base items that are still at hand, and blends of those, which lie near a boundary."""
    yield from more_probes(model.modality, size).items()
    rows = np.unique(np.linspace(0, len(index) - 1, _BASE_ITEMS).astype(int))
    found = dict(zip(rows.tolist(), map(_unpacked, index.verified_contents(rows)), strict=True))
    yield from ((f"base {row}", item) for row, item in found.items() if item)
    for (row, first), (_, second) in pairwise(found.items()):
        if isinstance(first, Image.Image) and isinstance(second, Image.Image):
            for share in (0.35, 0.5, 0.65):
                yield f"blend {row} {share}", Image.blend(first, second.resize(first.size), share)


def _unpacked(content: Content | None) -> Image.Image | str | None:
    with suppress(Unreadable, OSError):
        return None if content is None else unpack(fetch(content))
    return None


def _output(model: Model, item: Image.Image | str) -> list[float]:
    with suppress(Exception):  # the caller's own code
        output = comparable(model.run([model.prepare(item)]))
        return output.tolist() if not np.isnan(output).any() else []
    return []
