"""Link a gate's file to the snapshots of its indexes when it is saved, and open them again when it is loaded."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..data.images.decode import digest_of
from ..data.storage.atomic import relative_to
from ..data.storage.paths import PathOrS3, is_url, locate
from ..errors import InputError, pluralize
from ..index.base_set import BaseSet
from ..index.index import Index, unwrap
from ..search.approximate.files import read_settings
from .spec import IndexPin

# The folder within an index that has a note for each gate saved against it.
_NOTES = "gates"


def pin_to(base_set: BaseSet, search: str) -> IndexPin:
    """Identify a snapshot, and its approximate search if that is the one in use."""
    facts = {name: value for name, value in base_set.info().items() if name in IndexPin.model_fields}
    return IndexPin(
        **facts, approximate=read_settings(base_set.approximate_folder) if search == "approximate" else None
    )


def as_list(indexes: Any) -> list[Any]:
    """Turn None, one index or path, or several into a list."""
    if isinstance(indexes, Index | str | os.PathLike):
        return [indexes]
    return list(indexes or ())


def open_pinned(pins: list[IndexPin], folder: Path, moved: list[Any], embedder: Any, device: str | None) -> list[Index]:
    """Open each index at the snapshot that the gate was calibrated on.

    Paths count from `folder`, the gate's own. The entries of `moved` replace the first of them, and `embedder` is
    the first index's or a list.
    """
    embedders = embedder if isinstance(embedder, list) else [embedder]
    if (given := max(len(moved), len(embedders))) > len(pins):
        raise InputError(f"The gate has {pluralize(len(pins), 'index', 'indexes')}, but {given} were given.")
    opened = []
    for pin, index, model in zip_longest(pins, moved, embedders):
        if index is None:
            index = pin.path if is_url(pin.path) else os.path.normpath(folder / (pin.path or ""))
            if not locate(index).exists():
                raise InputError(f"The gate's index is no longer at {index}. Point `index` at it.")
        if not isinstance(index, Index):
            index = Index.open(index, embedder=model, device=device, fingerprint=pin.fingerprint)
        elif index.fingerprint != pin.fingerprint:
            index = Index(unwrap(index).at_snapshot(pin.fingerprint))
        _check_search(pin, unwrap(index))
        opened.append(index)
    return opened


def _check_search(pin: IndexPin, base_set: BaseSet) -> None:
    """Refuse an index whose approximate search is not the very one that the certificate was made with."""
    if pin.approximate and pin.approximate != read_settings(base_set.approximate_folder):
        raise InputError(
            f"The approximate search that this gate was calibrated with is no longer in {base_set.approximate_folder}, "
            "and another would find other neighbors. Restore that folder, or calibrate again."
        )


def link_index(gate_file: Path, pin: IndexPin, index: Index) -> IndexPin:
    """Give the pin its index's path, relative to the gate's file, and note the gate in the index.

    An in-memory index is first stored beside the gate.
    """
    folder, home = gate_file.resolve().parent, index.path
    if home is None:
        home = folder / f"{gate_file.stem}-{index.fingerprint[:8]}.index"
        unwrap(index).store_at(home)
    _note_gate(home, pin.fingerprint, gate_file)
    return pin.model_copy(update={"path": relative_to(home, folder) if isinstance(home, Path) else str(home)})


def _note_gate(index: PathOrS3, fingerprint: str, gate_file: Path) -> None:
    """Record in the index that this gate uses this snapshot. A read-only index is skipped."""
    note = json.dumps({"fingerprint": fingerprint, "gate": str(gate_file.resolve())}).encode()
    with suppress(OSError, InputError):
        if isinstance(index, Path):
            (index / _NOTES).mkdir(exist_ok=True)
        (index / _NOTES / f"{digest_of(note).hex()}.json").write_bytes(note)


def noted_gates(index: PathOrS3) -> Iterator[tuple[str, str]]:
    """Yield the snapshot's fingerprint and the gate's path for each gate that was saved against this index."""
    for file in (index / _NOTES).iterdir() if (index / _NOTES).is_dir() else ():
        with suppress(ValueError, KeyError):
            note = json.loads(file.read_bytes())
            yield note["fingerprint"], note["gate"]
