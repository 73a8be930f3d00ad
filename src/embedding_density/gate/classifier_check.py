"""Recognize a gate's classifier by extra canary inputs, where its output for the usual canary cannot."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np
from PIL import Image

from ..data.contents import Content, fetch, get_content, to_model_input
from ..data.images.decode import Unreadable
from ..data.items import Items
from ..errors import warn
from ..index.base_set import BaseSet
from ..models.canary import extra_canary_inputs, flatten_output, is_distinctive, outputs_differ
from ..models.fingerprint import ExtraCanaries, ModelChanged, ModelRecord
from ..models.model import Model

# A stored gate finds its canaries again by this number, and by the names in `_extra_canaries`.
_BASE_CANARIES = 4


def with_extra_canaries(record: ModelRecord, model: Model, base_set: BaseSet, items: Items) -> ModelRecord:
    """Add the outputs for extra canaries to the record, if the classifier fails or saturates on the usual one."""
    if is_distinctive(record.probe) or model.modality == "embedding":
        return record
    images = (
        _try_read(get_content(items.contents, at)) for at in range(len(items) if items.modality == "image" else 0)
    )
    size = next((image.size for image in images if isinstance(image, Image.Image)), (224, 224))
    outputs = {
        name: output for name, item in _extra_canaries(model, base_set, size) if (output := _try_run(model, item))
    }
    return record.model_copy(update={"more_probes": ExtraCanaries(size=size, outputs=outputs)})


def check_extra_canaries(record: ModelRecord, model: Model, base_set: BaseSet) -> None:
    """Refuse a classifier whose outputs for the extra canaries have changed, and warn if no canary can tell."""
    recorded, compared = record.more_probes, [record.probe]
    if model.modality == "embedding":
        return
    if recorded:
        for name, item in _extra_canaries(model, base_set, recorded.size):
            if name not in recorded.outputs:
                continue
            if outputs_differ(recorded.outputs[name], _try_run(model, item)):
                raise ModelChanged(
                    "This classifier gives other outputs than the one that the gate was calibrated with. "
                    "Use the original classifier, or calibrate again."
                )
            compared.append(recorded.outputs[name])
    if not any(map(is_distinctive, compared)) and len(set(map(tuple, filter(None, compared)))) < 2:
        warn(
            "The classifier fails on the test inputs, or gives them all one answer, so the gate cannot check that "
            "it is the one that it was calibrated with."
        )


def _extra_canaries(model: Model, base_set: BaseSet, size: tuple[int, int]) -> Iterator[tuple[str, Image.Image | str]]:
    """Yield named canaries: synthetic inputs, a few base items that can still be read, and blends of those.

    A blend lies near a class boundary, where even a confident classifier does not saturate.
    """
    yield from extra_canary_inputs(model.modality, size).items()
    rows = np.unique(np.linspace(0, len(base_set) - 1, _BASE_CANARIES).astype(int))
    found = dict(zip(rows.tolist(), map(_try_read, base_set.verified_contents(rows)), strict=True))
    yield from ((f"base {row}", item) for row, item in found.items() if item)
    for (row, first), (_, second) in pairwise(found.items()):
        if isinstance(first, Image.Image) and isinstance(second, Image.Image):
            for fraction in (0.35, 0.5, 0.65):
                yield f"blend {row} {fraction}", Image.blend(first, second.resize(first.size), fraction)


def _try_read(content: Content | None) -> Image.Image | str | None:
    """Read an image or a text, or give None if that fails."""
    with suppress(Unreadable, OSError):
        return None if content is None else to_model_input(fetch(content))
    return None


def _try_run(model: Model, item: Image.Image | str) -> list[float]:
    """Run the model on one item. The result is empty if it fails or gives NaN."""
    with suppress(Exception):  # the caller's own code
        output = flatten_output(model.run([model.prepare(item)]))
        return output.tolist() if not np.isnan(output).any() else []
    return []
