"""Telling whether a source is one that an index already remembers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.contents import content_digest
from ..data.files import relative_to
from ..data.images import digest_of
from ..data.items import Items, printable
from ..data.packed import Packed
from ..data.places import Place
from ..errors import InputError, some
from .manifest import Source

_SAMPLED_ITEMS = 16
_FILES = "files"


def place_source(
    items: Items, known: tuple[Source, ...], stored: pa.Table, index: Place, *, add: bool
) -> tuple[tuple[Source, ...], int]:
    """The index's sources with this one among them, and its number."""
    source = _describe(items, index)
    for number, earlier in enumerate(known):
        is_same = _is_same(source, earlier, index)
        if is_same and source.location is None and source.name == _FILES:
            # Lists of files have no name of their own, so one is known by the files that it shares.
            own = stored["id"].filter(pc.equal(stored["source"], number))
            is_same = pc.any(pc.is_in(own, pa.array([earlier.id_prefix + name for name in items.ids]))).as_py()
        if is_same or _has_moved(items, earlier, number, stored, index):
            source = source.model_copy(update={"id_prefix": earlier.id_prefix})
            return (*known[:number], source, *known[number + 1 :]), number
    if not known:
        return (source,), 0
    if not add:
        raise InputError(
            f"{index} was built from {some(earlier.location or earlier.name for earlier in known)}. "
            f"To add {items.name} to it, pass --add (Index.build's add=True). To start anew, choose another path."
        )
    prefix = f"{source.name}::"
    while any(earlier.id_prefix == prefix for earlier in known) or pc.any(pc.starts_with(stored["id"], prefix)).as_py():
        prefix = f"{len(known) + 1}-{prefix}"
    return (*known, source.model_copy(update={"id_prefix": prefix})), len(known)


def _describe(items: Items, index: Place) -> Source:
    if items.origin:
        location = items.origin.resolve()
        return Source(
            name=printable(location.name),
            is_file=not location.is_dir(),
            location=printable(str(location)),
            relative_location=printable(relative_to(location, index))
            if isinstance(location, Path) and isinstance(index, Path)
            else None,
        )
    if isinstance(items.contents, list) and all(isinstance(file, str | Packed) for file in items.contents):
        return Source(name=_FILES)
    # Items in memory are numbered from 0 every time, so only their content tells two sources apart.
    sample = _sample(len(items))
    if items.embeddings is not None:
        content = np.asarray(items.embeddings[sample], np.float32).tobytes()
    else:
        assert items.contents is not None
        content = b"".join(content_digest(items.contents[at]) for at in sample)
    return Source(name=f"python-{digest_of(content).hex()[:8]}")


def _sample(length: int) -> list[int]:
    return np.unique(np.linspace(0, length - 1, _SAMPLED_ITEMS).astype(int)).tolist()


def _is_same(source: Source, earlier: Source, index: Place) -> bool:
    if source.location is None:
        return earlier.location is None and earlier.name == source.name
    return source.location in (earlier.location, printable(str(earlier.find(index))))


def _has_moved(items: Items, earlier: Source, number: int, stored: pa.Table, index: Place) -> bool:
    """Whether the earlier source is gone, and most of its files are here under the same ids."""
    was_at = earlier.find(index)
    if was_at is None or was_at.exists() or items.origin is None or items.contents is None:
        return False
    own = stored.filter(pc.equal(stored["source"], number))
    sample = own.take(_sample(len(own))).to_pylist() if len(own) else []
    files = dict(zip(items.ids, items.contents, strict=True))
    found = [(files.get(row["id"].removeprefix(earlier.id_prefix)), row["digest"]) for row in sample]
    same = sum(content_digest(file) == digest for file, digest in found)
    return 2 * same > len(sample)
