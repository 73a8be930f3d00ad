"""An index's rows in Lance. Every whole state is tagged with its fingerprint and kept."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout

from ..arrays import Floats
from ..errors import InputError, first_line, warn
from ..search.vectors import STORED_TYPES
from .manifest import FORMAT, Manifest

_MANIFEST_KEY = "embedding-density"
_LOCK = "writer.lock"
_SCAN_ROWS = 16384
_SMALL_FRAGMENTS_KEPT = 16

ITEM_FIELDS = pa.schema([
    pa.field("id", pa.string(), nullable=False, metadata={"lance-schema:unenforced-primary-key": "true"}),
    pa.field("label", pa.string()),
    pa.field("source", pa.int32()),
    pa.field("path", pa.binary()),
    pa.field("stamp", pa.string()),
    pa.field("digest", pa.binary()),
])  # fmt: skip


def item_table(rows: int, **columns: Any) -> pa.Table:
    """Columns that are not given are null."""
    given = {name: column for name, column in columns.items() if column is not None}
    return pa.table([given.get(field.name, pa.nulls(rows, field.type)) for field in ITEM_FIELDS], schema=ITEM_FIELDS)


def with_vectors(items: pa.Table, vectors: Floats) -> pa.Table:
    return items.append_column("vector", pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1]))


def _matrix(column: pa.FixedSizeListArray) -> Floats:
    return column.flatten().to_numpy().reshape(len(column), column.type.list_size)


def fingerprint(manifest: Manifest, items: pa.Table, vector_blocks: Iterable[Floats]) -> str:
    """Of all that decisions depend on: the metric, and the ids, labels and vectors in their order."""
    described = [manifest.metric, manifest.dimensions, items["id"].to_pylist(), items["label"].to_pylist()]
    digest = hashlib.sha256(json.dumps(described).encode())
    for block in vector_blocks:
        digest.update(block.data)
    return digest.hexdigest()[:32]


def is_index(path: Path) -> bool:
    return (path / "_versions").is_dir() or (path / _LOCK).exists()


class Snapshot:
    """One version of a stored index. Row positions hold only within it."""

    def __init__(self, path: Path, version: str | None = None) -> None:
        self.path = path
        with _reading(path):
            self.dataset = lance.dataset(path, version=version)
            recorded = json.loads((self.dataset.schema.metadata or {})[_MANIFEST_KEY.encode()])
        if recorded["format"] > FORMAT:
            raise InputError(
                f"{path} has index format {recorded['format']}, and this version reads up to {FORMAT}. "
                "Upgrade embedding-density."
            )
        self.manifest = Manifest.model_validate(recorded)

    def __len__(self) -> int:
        return int(self.dataset.count_rows())

    def items(self) -> pa.Table:
        with _reading(self.path):
            return self.dataset.to_table(columns=ITEM_FIELDS.names).combine_chunks()

    def vector_blocks(self) -> Iterator[Floats]:
        # A slice at a time: one scan of it all reads over a gigabyte ahead.
        with _reading(self.path):
            for start in range(0, len(self), _SCAN_ROWS):
                part = self.dataset.to_table(columns=["vector"], offset=start, limit=_SCAN_ROWS)
                yield from map(_matrix, part["vector"].chunks)

    def vectors(self) -> Floats:
        vectors = np.empty((len(self), self.manifest.dimensions), STORED_TYPES[self.manifest.metric])
        filled = 0
        for block in self.vector_blocks():
            vectors[filled : filled + len(block)] = block
            filled += len(block)
        return vectors

    def vectors_at(self, rows: list[int]) -> Floats:
        return _matrix(self.dataset.take(rows, columns=["vector"])["vector"].combine_chunks())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"Cannot read the index {path}: it is damaged, or was not made by embedding-density "
            f"({first_line(error)}). Restore it, or build a new one."
        ) from error


def has_commit(path: Path) -> bool:
    return any((path / "_versions").glob("*.manifest"))


def open_whole(path: Path, wanted: str | None = None) -> Snapshot:
    """The state with the `wanted` fingerprint, or else the newest whole one."""
    if not is_index(path):
        cause = "is not an index" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Build one with: embedding-density index SOURCE -o INDEX")
    latest = Snapshot(path) if has_commit(path) else None
    if latest is None or latest.manifest.fingerprint is None:
        raise InputError(f"The index {path} is unfinished. Run the same index command again to finish it.")
    if latest.manifest.complete and wanted in (None, latest.manifest.fingerprint):
        return latest
    if wanted is None:
        warn(f"An update of {path} is running or was interrupted, so its last whole state is used.")
    tag = wanted or latest.manifest.fingerprint
    if tag not in latest.dataset.tags.list():
        raise InputError(
            f"{path} does not hold the vectors that this gate was calibrated on: it was rebuilt, or is another "
            "index. Point --index at the original, or calibrate again."
        )
    return Snapshot(path, tag)


class Writer:
    """Commits rows as they come. The index counts as unfinished from the first change until `finish`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.before = Snapshot(path) if has_commit(path) else None
        self._dataset = lance.dataset(path) if self.before else None
        self._stored = self.before.manifest if self.before else None

    def write(self, rows: pa.Table, manifest: Manifest, *, replacing: bool) -> None:
        """With `replacing`, rows take the place of stored ones with the same ids."""
        if self._dataset is None:
            self._stored = manifest.model_copy(update={"complete": False})
            described = rows.replace_schema_metadata({_MANIFEST_KEY: self._stored.model_dump_json()})
            self._dataset = lance.write_dataset(described, self._path)
            return
        self._record(manifest, complete=False)
        if replacing:
            self._dataset.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(rows)
        else:
            self._dataset.insert(rows)

    def delete(self, ids: list[str], manifest: Manifest) -> None:
        self._record(manifest, complete=False)
        # Joined as data, so that no id is ever read as a filter.
        keys = pa.table([ids], schema=pa.schema([ITEM_FIELDS.field("id")]))
        self._committed.merge_insert("id").when_matched_delete().execute(keys)

    def finish(self, manifest: Manifest) -> None:
        assert self._stored
        content = self._stored.fingerprint
        if not self._stored.complete:
            self._merge_small_fragments()
            written = Snapshot(self._path)
            content = fingerprint(manifest, written.items(), written.vector_blocks())
        self._record(manifest.model_copy(update={"fingerprint": content}), complete=True)
        # Untagged versions are the steps in between. Whole states stay, for gates and for readers.
        self._committed.cleanup_old_versions(timedelta(0), delete_unverified=True, error_if_tagged_old_versions=False)

    @property
    def _committed(self) -> Any:
        assert self._dataset is not None
        return self._dataset

    def _record(self, manifest: Manifest, *, complete: bool) -> None:
        self._tag_if_whole()  # in case an earlier run was killed just before it could
        manifest = manifest.model_copy(update={"complete": complete})
        if manifest != self._stored:
            self._committed.update_schema_metadata({_MANIFEST_KEY: manifest.model_dump_json()})
            self._stored = manifest
            self._tag_if_whole()

    def _tag_if_whole(self) -> None:
        if self._stored and self._stored.complete:
            tags = self._committed.tags
            set_tag = tags.update if self._stored.fingerprint in tags.list() else tags.create
            set_tag(self._stored.fingerprint, self._committed.version)

    def _merge_small_fragments(self) -> None:
        """Only those that no whole state uses: rewriting the others would store them twice."""
        dataset, last_whole = self._committed, self._stored and self._stored.fingerprint
        kept = dataset.checkout_version(last_whole).get_fragments() if last_whole else []
        if len(dataset.get_fragments()) - len(kept) > _SMALL_FRAGMENTS_KEPT:
            dataset.optimize.compact_files(
                batch_size=_SCAN_ROWS, num_threads=1, excluded_fragment_ids=[fragment.fragment_id for fragment in kept]
            )


@contextmanager
def writing(path: Path) -> Iterator[Writer]:
    if path.exists() and not is_index(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not an index, so it will not be replaced. Choose another path.")
    if has_commit(path):
        Snapshot(path)  # refuses someone else's Lance data set before anything is put into it
    is_new = not path.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / _LOCK, timeout=0):
            yield Writer(path)
    except Timeout:
        is_new = False
        raise InputError(f"Another process is writing to {path}. Run this again when it has finished.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write the index {path}: {first_line(error)}. What was committed is kept, "
            "and the same command will finish it."
        ) from error
    finally:
        if is_new and path.is_dir() and set(os.listdir(path)) <= {_LOCK}:
            (path / _LOCK).unlink(missing_ok=True)
            path.rmdir()
