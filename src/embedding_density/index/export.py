"""Copying one snapshot of an index so that it stands alone, with thumbnails in place of its images' files."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from .. import progress
from ..arrays import Ints
from ..data.contents import Content, Text, fetch
from ..data.images.decode import Unreadable, thumbnail
from ..errors import pluralize, warn
from ..models.fingerprint import ModelRecord
from . import store
from .base_set import BaseSet
from .manifest import FORMAT
from .writer import open_writer

# Each image is in memory, undecoded, until its thumbnail is made.
_IMAGE_BATCH_SIZE = 16


def export_index(base_set: BaseSet, path: Path, embedder: ModelRecord | None, *, pictures: bool) -> None:
    """Write the base set's rows to a new index, with no path of its sources.

    With `pictures`, it has a thumbnail of each image, or each text. Without, it has nothing of their contents.
    """
    shows_images, is_text = pictures and base_set.modality == "image", base_set.modality == "text"
    changes = {"format": FORMAT, "embedder": embedder, "sources": (), "prefixes": (), "fingerprint": None}
    manifest = base_set.manifest.model_copy(update=changes | {"is_export": True, "has_thumbnails": shows_images})
    missing = 0
    with open_writer(path) as writer, progress.track("Copying the index", len(base_set)) as advance:
        staged = []
        for start in range(0, len(base_set), store.SCAN_ROWS):
            rows = np.arange(start, min(start + store.SCAN_ROWS, len(base_set)))
            columns = base_set.items_at(rows, ["id", "label", "digest", *["text"] * (is_text and pictures)]).to_pydict()
            table = store.item_table(len(rows), **({"text": [None] * len(rows)} if is_text else {}) | columns)
            if shows_images:
                table = table.append_column("thumbnail", _thumbnails(base_set, rows, advance))
                missing += table["thumbnail"].null_count
            else:
                advance(len(rows))
            staged.append(writer.stage.put(store.with_vectors(table, base_set.vectors_at(slice(start, rows[-1] + 1)))))
        writer.commit(staged, manifest, [])
        writer.finish(manifest)
    if missing:
        warn(f"There is no picture of {pluralize(missing, 'base item')}: the files are gone, changed, or never were.")


def _thumbnails(base_set: BaseSet, rows: Ints, advance: Callable[[int], object]) -> pa.Array:
    """Make the thumbnails of some rows on all cores, with null for an image that cannot be read."""

    def make(part: Ints) -> list[bytes | None]:
        return list(map(_thumbnail, base_set.previews(part)))

    made: list[bytes | None] = []
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        for part in pool.map(make, np.array_split(rows, -(-len(rows) // _IMAGE_BATCH_SIZE))):
            made += part
            advance(len(part))
    return pa.array(made, pa.binary())


def _thumbnail(content: Content | None) -> bytes | None:
    with suppress(Unreadable, OSError):
        if content is not None and not isinstance(image := fetch(content), Text):
            return thumbnail(image)
    return None
