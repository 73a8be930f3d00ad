"""Deciding whether a source is one that an index was built from before, perhaps moved or edited, or a new one."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Ints
from ..data.images.decode import digest_of
from ..data.items import Items, printable
from ..data.storage.atomic import relative_to
from ..data.storage.blob_ref import BlobRef
from ..data.storage.paths import PathOrS3
from ..errors import InputError, preview
from ..search.vectors import to_stored
from .manifest import Source
from .store import Snapshot
from .stored_items import StoredItems

# A source in memory is named after this many of its items, and stored ids may begin with that name.
_SAMPLE_SIZE = 16
# A source is a known one if more than this fraction of the items with the same ids is unchanged. With `add` the
# bar is higher, since the caller wants to lose nothing.
_MIN_UNCHANGED, _MIN_UNCHANGED_WITH_ADD = 0.5, 0.9
# The name of any source that is a list of files.
_FILES = "files"


def match_source(
    items: Items, before: Snapshot | None, stored: pa.Table, index: PathOrS3, *, add: bool, prune: bool
) -> tuple[tuple[Source, ...], int]:
    """Return the index's sources with this one updated or appended, and its number among them.

    A further source needs `add`, and gets a prefix that keeps its ids apart from the others'.
    """
    source, known = _describe(items, index), before.manifest.sources if before else ()
    number = _recognize(items, source, before, stored, add=add, prune=prune) if before else None
    if number is not None:
        source = source.model_copy(update=known[number].model_dump(include={"id_prefix", "has_robust_scaling"}))
        return (*known[:number], source, *known[number + 1 :]), number
    source = source.model_copy(update={"has_robust_scaling": True})
    if not known:
        return (source,), 0
    if not add:
        raise InputError(
            f"{index} was built from {preview(earlier.location or earlier.name for earlier in known)}. "
            f"To add {items.name} to it, pass `add=True`. To start anew, choose another path."
        )
    prefix = f"{source.name}::"
    while any(earlier.id_prefix == prefix for earlier in known) or pc.any(pc.starts_with(stored["id"], prefix)).as_py():
        prefix = f"{len(known) + 1}-{prefix}"
    return (*known, source.model_copy(update={"id_prefix": prefix})), len(known)


def _recognize(
    items: Items, source: Source, before: Snapshot, stored: pa.Table, *, add: bool, prune: bool
) -> int | None:
    """Find the number of the known source that this one is, or None if it is new.

    Ids are often only row numbers, and a name may be used again for new items, so the items' contents are compared too.
    """
    index, known = before.path, before.manifest.sources
    same_origin = [number for number, earlier in enumerate(known) if _has_same_origin(source, earlier, index)]
    if source.location and same_origin == [0] and not add:
        return 0
    ids, min_unchanged = pa.array(items.ids, pa.string()), _MIN_UNCHANGED_WITH_ADD if add else _MIN_UNCHANGED
    for number in reversed(range(len(known))):
        was_at = known[number].find(index)
        may_have_moved = was_at and source.location and items.contents is not None and not was_at.exists()
        if number in same_origin or may_have_moved:
            rows, positions = _sample_common_ids(ids, stored, number, known[number].id_prefix)
            if len(rows) and _fraction_unchanged(items, positions, before, rows) > min_unchanged:
                return number
            if number in same_origin and source.location and not len(rows) and number == same_origin[-1]:
                return number  # it replaces nothing
            if source.name == _FILES and len(rows) and not add:
                return number
    if not same_origin or add or not source.location:
        return None
    if not prune:
        raise InputError(
            f"{items.name} was added to {index} before, and now holds other items under the same ids. "
            "To keep both, pass `add=True`. To replace the earlier ones, pass `prune=True`."
        )
    return same_origin[-1]


def digests_of_other_sources(stored: StoredItems, items: Items) -> set[bytes]:
    """Collect the digests of what an index has from any source but the one that these items are from."""
    assert stored.path
    source = _describe(items, stored.path)
    own = [at for at, earlier in enumerate(stored.manifest.sources) if _has_same_origin(source, earlier, stored.path)]
    is_other = ~np.isin(stored.column("source").to_numpy(), own)
    return set(stored.column("digest").filter(is_other).drop_null().to_pylist())


def _sample_common_ids(ids: pa.Array, stored: pa.Table, source: int, prefix: str) -> tuple[Ints, Ints]:
    """Sample the ids that both `ids` and a stored source have. Returns their rows, and their positions in `ids`."""
    rows = np.flatnonzero(stored["source"].to_numpy() == source)
    own = pc.utf8_slice_codeunits(stored["id"].take(rows), len(prefix))
    positions = pc.index_in(own, ids).fill_null(-1).to_numpy()
    common = np.flatnonzero(positions >= 0)
    sample = common[evenly_spaced(len(common), _SAMPLE_SIZE)] if len(common) else common
    return rows[sample], positions[sample]


def _fraction_unchanged(items: Items, positions: Ints, before: Snapshot, rows: Ints) -> float:
    """Compute the fraction of the items at `positions` that match the stored `rows`, by digest or by vector."""
    if items.embeddings is None:
        digests = before.items_at(rows, ["digest"])["digest"].to_pylist()
        same = sum(items.digest_at(at) == digest for at, digest in zip(positions.tolist(), digests, strict=True))
    else:
        held = set(map(bytes, before.vectors_at(rows)))
        same = sum(
            bytes(vector) in held for vector in to_stored(items.embeddings[positions], before.manifest.metric)[0]
        )
    return same / len(rows)


def _describe(items: Items, index: PathOrS3) -> Source:
    """Make the manifest's record of the source that the items came from."""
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
    if isinstance(items.contents, list) and all(isinstance(file, str | BlobRef) for file in items.contents):
        return Source(name=_FILES)
    # Items in memory have no name, so they get one from their content.
    sample = evenly_spaced(len(items), _SAMPLE_SIZE)
    if items.embeddings is not None:
        content = np.asarray(items.embeddings[sample], np.float32).tobytes()
    else:
        content = b"".join(map(items.digest_at, sample))
    return Source(name=f"python-{digest_of(content).hex()[:8]}")


def evenly_spaced(length: int, count: int) -> list[int]:
    """Pick up to `count` positions from the first to the last, evenly spaced."""
    return np.unique(np.linspace(0, length - 1, count).astype(int)).tolist()


def _has_same_origin(source: Source, earlier: Source, index: PathOrS3) -> bool:
    """Tell whether two sources have the same location or, with none, are both file lists or both in memory."""
    if source.location is None:
        return earlier.location is None and (earlier.name == _FILES) == (source.name == _FILES)
    return source.location in (earlier.location, printable(str(earlier.find(index))))
