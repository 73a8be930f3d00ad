"""How a gate file finds the exact states of its indexes again."""

import os
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..data.storage.atomic import relative_to
from ..data.storage.paths import is_url, locate
from ..errors import InputError, pluralize
from ..index.index import Index, unwrap
from .snapshots import note_gate
from .spec import IndexPin


def listed(indexes: Any) -> list[Any]:
    """None, one index or path, or several."""
    if isinstance(indexes, Index | str | os.PathLike):
        return [indexes]
    return list(indexes or ())


def open_pinned(pins: list[IndexPin], folder: Path, moved: list[Any], device: str | None) -> list[Index]:
    if len(moved) > len(pins):
        raise InputError(f"The gate has {pluralize(len(pins), 'index', 'indexes')}, but {len(moved)} were given.")
    opened = []
    for pin, index in zip_longest(pins, moved):
        if index is None:
            index = pin.path if is_url(pin.path) else os.path.normpath(folder / (pin.path or ""))
            if not locate(index).exists():
                raise InputError(f"The gate's index is no longer at {index}. Point `index` at it.")
        if not isinstance(index, Index):
            index = Index.open(index, device=device, fingerprint=pin.fingerprint)
        elif index.fingerprint != pin.fingerprint:
            index = Index(unwrap(index).at_snapshot(pin.fingerprint))
        opened.append(index)
    return opened


def relative_to_folder(gate_file: Path, pin: IndexPin, index: Index) -> IndexPin:
    """The pin with its relative path. An in-memory index is first stored beside the gate."""
    folder, home = gate_file.resolve().parent, index.path
    if home is None:
        home = folder / f"{gate_file.stem}-{index.fingerprint[:8]}.index"
        unwrap(index).store_at(home)
    note_gate(home, pin.fingerprint, gate_file)
    return pin.model_copy(update={"path": relative_to(home, folder) if isinstance(home, Path) else str(home)})
