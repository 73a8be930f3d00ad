"""List an index's snapshots with the gates that use them, and drop old ones."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..data.storage.atomic import PathLike
from ..data.storage.paths import PathOrS3, locate
from ..errors import InputError, preview
from ..index import store
from ..index.writer import open_writer
from ..search.approximate.files import erase_others
from .index_pins import noted_gates
from .spec import is_gate_file, read_spec


@dataclass(frozen=True)
class SnapshotInfo:
    """One snapshot: the complete contents of an index after a build or an update.

    Attributes:
        fingerprint: The hash that identifies it.
        items: The number of its base items.
        is_newest: Whether the index opens at this snapshot by default.
        gates: The files of the gates that are known to use it.
    """

    fingerprint: str
    items: int
    is_newest: bool
    gates: list[str]


def list_snapshots(index: PathLike, gates: Iterable[PathLike] = ()) -> list[SnapshotInfo]:
    """List an index's snapshots, newest first.

    Args:
        index: The index's path or URL.
        gates: Gate files to look at, besides those that were saved for this index or lie beside it.

    Returns:
        For each snapshot its `fingerprint`, its number of `items`, whether it `is_newest`, and the `gates` that use it.

    Example:
        >>> [(snapshot.items, len(snapshot.gates)) for snapshot in list_snapshots("stored.index")]
        [(900, 1)]
    """
    location = locate(index).absolute()
    newest, users = store.open_snapshot(location).manifest.fingerprint, defaultdict(set)
    for fingerprint, file in (
        *noted_gates(location),
        *_pinned_snapshots(map(Path, gates)),
        *_pinned_snapshots(_gates_beside(location)),
    ):
        users[fingerprint].add(file)
    sizes = {str(snapshot.manifest.fingerprint): len(snapshot) for snapshot in store.all_snapshots(location)}
    return [SnapshotInfo(each, size, each == newest, sorted(users[each])) for each, size in sizes.items()]


def drop_snapshots(index: PathLike, keep: Iterable[PathLike] = (), *, force: bool = False) -> list[SnapshotInfo]:
    """Drop an index's old snapshots, and erase the rows that only they hold.

    Args:
        index: The index's path or URL.
        keep: Gate files whose snapshots stay.
        force: Go on even if another known gate would stop working. Without it, that is refused.

    Returns:
        The snapshots that were dropped, with the gates that no longer work.

    Example:
        >>> drop_snapshots("stored.index", keep=["gate.json"])
        []
    """
    location, kept = locate(index).absolute(), {fingerprint for fingerprint, _ in _pinned_snapshots(map(Path, keep))}
    store.open_snapshot(location)
    with open_writer(location) as writer:
        if not (writer.before and writer.before.manifest.complete):
            raise InputError(f"An update of {location} was interrupted. Run that index command again first.")
        before = list_snapshots(index)
        broken = [gate for each in before if not each.is_newest and each.fingerprint not in kept for gate in each.gates]
        if broken and not force:
            raise InputError(
                f"These gates would stop working: {preview(broken, 20)}. Name those that you need with `keep`, "
                "or pass `force=True`."
            )
        writer.drop_snapshots(kept)
    left = {each.fingerprint for each in list_snapshots(index)}
    erase_others(location, left)
    return [each for each in before if each.fingerprint not in left]


def _gates_beside(index: PathOrS3) -> Iterator[Path]:
    """Yield the gate files in the folder that holds a local index."""
    for file in index.parent.glob("*.json") if isinstance(index, Path) else ():
        if file.is_file() and os.access(file, os.R_OK) and is_gate_file(file):
            yield file


def _pinned_snapshots(gate_files: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Yield the fingerprint of each snapshot that these gates use, with the gate's path."""
    for file in gate_files:
        yield from ((pin.fingerprint, str(file.resolve())) for pin in read_spec(file).indexes)
