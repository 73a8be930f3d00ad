"""An index's old snapshots, the gates that use them, and dropping them."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..data.images.decode import digest_of
from ..data.storage.atomic import PathLike, begins_with
from ..data.storage.paths import PathOrS3, locate
from ..errors import InputError, preview
from ..index import store
from ..index.writer import writing
from .spec import KIND, read_spec

_NOTES = "gates"


@dataclass(frozen=True)
class SnapshotInfo:
    """A whole state of an index. `gates` are the files of the gates that are known to decide against it."""

    fingerprint: str
    items: int
    is_newest: bool
    gates: list[str]


def note_gate(index: PathOrS3, fingerprint: str, gate_file: Path) -> None:
    """Leave a note in the index that this gate uses this snapshot. A read-only index goes without."""
    note = json.dumps({"fingerprint": fingerprint, "gate": str(gate_file.resolve())}).encode()
    with suppress(OSError, InputError):
        if isinstance(index, Path):
            (index / _NOTES).mkdir(exist_ok=True)
        (index / _NOTES / f"{digest_of(note).hex()}.json").write_bytes(note)


def list_snapshots(index: PathLike, gates: Iterable[PathLike] = ()) -> list[SnapshotInfo]:
    """List an index's snapshots, newest first.

    Args:
        index: The index's path or URL.
        gates: Gate files to look at, besides those that were saved for this index or lie beside it.
    """
    place = locate(index).absolute()
    newest, users = store.open_snapshot(place).manifest.fingerprint, defaultdict(set)
    for fingerprint, file in (*_noted(place), *_pins(map(Path, gates)), *_pins(_gates_beside(place))):
        users[fingerprint].add(file)
    sizes = {str(snapshot.manifest.fingerprint): len(snapshot) for snapshot in store.all_snapshots(place)}
    return [SnapshotInfo(each, size, each == newest, sorted(users[each])) for each, size in sizes.items()]


def drop_snapshots(index: PathLike, keep: Iterable[PathLike] = (), *, force: bool = False) -> list[SnapshotInfo]:
    """Drop an index's old snapshots, and erase the rows that only they hold.

    Args:
        index: The index's path or URL.
        keep: Gate files whose snapshots stay.
        force: Go on even if another known gate would stop working. Without it, that is refused.

    Returns:
        The snapshots that were dropped, with the gates that no longer work.
    """
    place, kept = locate(index).absolute(), {fingerprint for fingerprint, _ in _pins(map(Path, keep))}
    store.open_snapshot(place)
    with writing(place) as writer:
        if not (writer.before and writer.before.manifest.complete):
            raise InputError(f"An update of {place} was interrupted. Run that index command again first.")
        before = list_snapshots(index)
        broken = [gate for each in before if not each.is_newest and each.fingerprint not in kept for gate in each.gates]
        if broken and not force:
            raise InputError(
                f"These gates would stop working: {preview(broken, 20)}. Name those that you need with `keep`, "
                "or pass `force=True`."
            )
        writer.drop_snapshots(kept)
    left = {each.fingerprint for each in list_snapshots(index)}
    return [each for each in before if each.fingerprint not in left]


def _noted(index: PathOrS3) -> Iterator[tuple[str, str]]:
    for file in (index / _NOTES).iterdir() if (index / _NOTES).is_dir() else ():
        with suppress(ValueError, KeyError):
            note = json.loads(file.read_bytes())
            yield note["fingerprint"], note["gate"]


def _gates_beside(index: PathOrS3) -> Iterator[Path]:
    for file in index.parent.glob("*.json") if isinstance(index, Path) else ():
        if file.is_file() and os.access(file, os.R_OK) and begins_with(file, KIND.encode(), 100):
            yield file


def _pins(gate_files: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for file in gate_files:
        yield from ((pin.fingerprint, str(file.resolve())) for pin in read_spec(file).indexes)
