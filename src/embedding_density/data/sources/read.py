"""Recognize what kind of source the caller gave, and hand it to the reader for that kind."""

import io
import os
import zipfile
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError, first_line
from ..contents import Modality, Text, file_at
from ..images.decode import IMAGE_SUFFIXES, is_image_file
from ..images.from_array import holds_pixels
from ..items import Items, from_embeddings, from_several_embeddings, printable
from ..storage.paths import PathOrS3, is_path, locate
from ..storage.s3 import S3Path
from ..tables.data_frames import column_names
from ..tables.label_studio import read_export
from ..tables.read import TABLE_SUFFIXES, read_table
from .hugging_face import from_hugging_face, is_hugging_face
from .image_folder import from_listing, is_hidden, list_folder
from .in_memory import from_images, from_pixels, is_one_image
from .parquet import holds_images
from .shards import COMPRESSED_SUFFIXES, SHARD_SUFFIXES, expand_shard_pattern, read_shards
from .table import from_frame, from_table, is_frame_source
from .text import are_texts, from_texts
from .torch_dataset import from_data_loader, from_dataset, is_data_loader

_KINDS = "a folder, an image, a table with a path or text column, tar or Parquet shards, an .npy or .npz, or an index"


def read_source(source: Any, expected: Modality | None = None) -> Items:
    """Read any source but an index: a path, a list, a Dataset or its loader, a frame, pixels or embeddings.

    `expected` is the index's modality, and settles what could be read as either paths or texts.
    """
    if isinstance(source, Items):
        return source
    if is_path(source):
        return _read_path(locate(source), expected)
    if isinstance(source, Text) or is_one_image(source):
        source = [source]
    if is_hugging_face(source):
        return from_hugging_face(source, expected)
    if is_data_loader(source):
        return from_data_loader(source, expected)
    if is_frame_source(source, column_names(source)):
        return from_frame(source, expected)
    # A matrix of bytes may also be quantized embeddings, unless the index is known to be of images.
    if holds_pixels(source) and (source.ndim > 2 or expected == "image"):
        return from_pixels(source)
    source = source.to_pylist() if isinstance(source, pa.Array | pa.ChunkedArray) else source
    if hasattr(source, "__array__") and np.ndim(source) == 2:
        return from_embeddings(source)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not _is_list_or_array(source):
        return from_dataset(source, expected)
    try:
        listed = list(source)
    except TypeError:
        raise InputError(f"Cannot read a {type(source).__name__}. Give {_KINDS}.") from None
    if not listed:
        raise InputError("The input is empty. Give at least one item.")
    if isinstance(listed[0], dict):
        return from_dataset(listed, expected)
    if are_texts(listed, expected):
        return from_texts(listed)
    if isinstance(listed[0], str | os.PathLike) or is_one_image(listed[0]) or holds_pixels(listed[0]):
        return from_images(listed)
    return from_several_embeddings(listed) if getattr(listed[0], "ndim", 1) == 2 else from_embeddings(listed)


def _is_list_or_array(source: Any) -> bool:
    return isinstance(source, list | tuple) or hasattr(source, "__array__")


def _read_path(path: PathOrS3, expected: Modality | None) -> Items:
    """Read a folder, a pattern of shards, or a file of the kind that its suffix says."""
    suffix = path.suffix.lower()
    if not (path.exists() if isinstance(path, S3Path) else os.path.exists(path)):
        if names := expand_shard_pattern(path):
            return read_shards(path.parent, names, path)
        remedy = "Give a table with a text column or, in Python, a list" if expected == "text" else f"Give {_KINDS}"
        raise InputError(f"{path} does not exist. {remedy}.")
    if path.is_dir():
        return _read_folder(path)
    if suffix in (".npy", ".npz"):
        return _read_arrays(path)
    if path.name.lower().endswith((".tar", *COMPRESSED_SUFFIXES)) or (suffix == ".parquet" and holds_images(path)):
        return read_shards(path.parent, [path.name], path)
    if suffix in TABLE_SUFFIXES:
        return from_table(read_table(path, key=("path", "text")), expected, path.parent)
    if suffix == ".json":
        return from_table(read_export(path), expected, path.parent)
    if suffix in IMAGE_SUFFIXES if isinstance(path, S3Path) else is_image_file(str(path)):
        return Items(ids=[printable(path.name)], contents=[file_at(str(path))], origin=path)
    raise InputError(f"Cannot read {path}. Give {_KINDS}.")


def _read_folder(folder: PathOrS3) -> Items:
    """Read a folder of images or of shards."""
    images, others = list_folder(folder)
    visible = [name for name in others if not is_hidden(name)]
    shards = [name for name in visible if name.lower().endswith((*SHARD_SUFFIXES, *COMPRESSED_SUFFIXES))]
    if shards and not images:
        return read_shards(folder, shards, folder)
    if len(shards) > max(len(images), 1):
        raise InputError(
            f"{folder} holds both shards and images, such as {min(images)!r}. Move the images away, "
            f"or name the shards: '{(folder / shards[0]).parent / f'*{(folder / shards[0]).suffix}'}'."
        )
    return from_listing(folder, images, len(others))


def _read_arrays(path: PathOrS3) -> Items:
    """Read embeddings from an .npy, or from an .npz that may also hold labels, ids, groups and logits."""
    try:
        if isinstance(path, Path):
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            loaded = np.load(io.BytesIO(path.read_bytes()), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays: dict[str, Any] = {"embeddings": loaded}
        else:
            with loaded:
                wanted = ("embeddings", "labels", "ids", "groups", "logits")
                arrays = {name: loaded[name] if name.partition("_")[0] in wanted else None for name in loaded.files}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Save plain arrays of numbers or strings, not objects."
        ) from error
    if "embeddings" not in arrays:
        raise InputError(f"{path} has no array named 'embeddings', only {sorted(arrays)}. Save one by that name.")
    further = takewhile(arrays.__contains__, (f"embeddings_{number}" for number in count(2)))
    items = from_several_embeddings([arrays[name] for name in ("embeddings", *further)], path)
    items.given(arrays.get("labels"), arrays.get("ids"), arrays.get("groups")).logits = arrays.get("logits")
    items.other_columns = [name for name, array in arrays.items() if array is None]
    return items
