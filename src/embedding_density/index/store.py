"""Reading an index from its Lance data set: the schema, the fingerprint, and opening snapshots.

Each finished update is a snapshot, which is tagged with its fingerprint and kept.
"""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from ..arrays import Floats, Ints
from ..data.storage.lance_io import has_commit, lance_options, lance_uri, run_transfer, to_column, to_matrix
from ..data.storage.locking import LOCK
from ..data.storage.paths import PathOrS3
from ..data.storage.s3 import S3Path
from ..errors import InputError, first_line, warn
from ..search.vectors import STORED_TYPES
from .manifest import FORMAT, Manifest, Prefix

MANIFEST_KEY = "embedding-density"
SCAN_ROWS = 8192
# Stored indexes and gates hold fingerprints of this length.
FINGERPRINT_DIGITS = 32
_READ_AHEAD_BYTES = 32 << 20

ITEM_FIELDS = pa.schema([
    pa.field("id", pa.string(), nullable=False, metadata={"lance-schema:unenforced-primary-key": "true"}),
    pa.field("label", pa.string()),
    pa.field("source", pa.int32()),
    pa.field("path", pa.binary()),
    pa.field("stamp", pa.string()),
    pa.field("digest", pa.binary()),
])  # fmt: skip
# Only an index of texts has this column.
TEXT_FIELD = pa.field("text", pa.large_string())


def item_table(rows: int, **columns: Any) -> pa.Table:
    """Make a table of `rows` items in the index's schema, without vectors. Columns that are not given are null."""
    given = {name: column for name, column in columns.items() if column is not None}
    schema = ITEM_FIELDS.append(TEXT_FIELD) if "text" in given else ITEM_FIELDS
    return pa.table([given.get(field.name, pa.nulls(rows, field.type)) for field in schema], schema=schema)


def with_vectors(items: pa.Table, vectors: Floats) -> pa.Table:
    """Append a matrix to a table of items, as its vector column."""
    return items.append_column("vector", to_column(vectors))


def start_fingerprint(manifest: Manifest, items: pa.Table) -> Any:
    """Start a fingerprint's hash with the metric, the ids and the labels. The caller adds the vectors in order."""
    # It hashes the JSON text [metric, dimensions, ids, labels] in pieces, to save memory.
    digest = hashlib.sha256(json.dumps([manifest.metric, manifest.dimensions])[:-1].encode())
    for column in (items["id"], items["label"]):
        for start in range(0, len(column), SCAN_ROWS):
            listed = json.dumps(column[start : start + SCAN_ROWS].to_pylist())[1:-1]
            digest.update(f"{', ' if start else ', ['}{listed}".encode())
        digest.update(b"]")
    digest.update(b"]")
    return digest


def fingerprint(manifest: Manifest, items: pa.Table, vector_blocks: Iterable[Floats]) -> str:
    """Hash all that a gate's decisions depend on: the metric, and the ids, labels and vectors in their order."""
    digest = start_fingerprint(manifest, items)
    for block in vector_blocks:
        digest.update(block.data)
    return str(digest.hexdigest()[:FINGERPRINT_DIGITS])


def is_index(path: PathOrS3) -> bool:
    """Tell whether `path` holds an index, even one that has no commit yet."""
    if isinstance(path, S3Path):
        return (path / LOCK).exists() or (path / "_versions").is_dir()
    return os.path.isdir(path / "_versions") or os.path.exists(path / LOCK)


class Snapshot:
    """A reader of one version of a stored index: that with the tag `version`, or else the newest, finished or not.

    Row numbers hold only within one version.
    """

    def __init__(self, path: PathOrS3, version: str | None = None) -> None:
        self.path = path
        with _translate_read_errors(path):
            self.dataset = run_transfer(path, partial(lance.dataset, lance_uri(path), version, **lance_options(path)))
            self._rows = int(self.dataset.count_rows())
            recorded = json.loads((self.dataset.schema.metadata or {})[MANIFEST_KEY.encode()])
        if recorded["format"] > FORMAT:
            raise InputError(
                f"{path} has index format {recorded['format']}, and this version reads up to {FORMAT}. "
                "Upgrade embedding-density."
            )
        self.manifest = Manifest.model_validate(recorded)

    def __len__(self) -> int:
        return self._rows

    def first(self, prefix: Prefix) -> Snapshot:
        """Give the earlier snapshot that consists of this one's first rows."""
        earlier = copy.copy(self)
        earlier._rows = prefix.items
        earlier.manifest = self.manifest.model_copy(update={"fingerprint": prefix.fingerprint, "prefixes": ()})
        return earlier

    def computed_fingerprint(self) -> str:
        """Compute the fingerprint from the rows, reading all of them."""
        return fingerprint(self.manifest, self.items(["id", "label"]), self.vector_blocks())

    def check_fingerprint(self, computed: str) -> None:
        """Raise, as for a damaged index, unless `computed` is the recorded fingerprint."""
        if computed != self.manifest.fingerprint:
            raise _damaged_error(self.path, "its vectors, ids or labels are not those that were written")

    def __bool__(self) -> bool:
        return True  # also with no rows, between a deletion and the rows that take their place

    def _read(self, read: Callable[[Any], pa.Table]) -> pa.Table:
        """Call `read` on the data set. If a writer has moved this snapshot's files, open it again and retry."""
        with _translate_read_errors(self.path):
            try:
                return run_transfer(self.path, partial(read, self.dataset))
            except (OSError, ValueError) as error:
                if isinstance(error, InputError) or not self.manifest.complete:
                    raise
                # A writer has stored the same rows anew, and cleared away the files of this copy.
                self.dataset = open_snapshot(self.path, self.manifest.fingerprint).dataset
                return run_transfer(self.path, partial(read, self.dataset))

    def items(self, columns: list[str] = ITEM_FIELDS.names) -> pa.Table:
        """Read these columns for all items."""
        options = {"limit": len(self), "batch_readahead": 2, "io_buffer_size": _READ_AHEAD_BYTES}
        return self._read(lambda dataset: dataset.to_table(columns=columns, **options)).combine_chunks()

    def items_at(self, rows: Ints, columns: list[str]) -> pa.Table:
        """Read these columns for some rows."""
        return self._read(lambda dataset: dataset.take(pa.array(rows, pa.int64()), columns=columns))

    def vector_blocks(self, rows: slice = slice(None)) -> Iterator[Floats]:
        """Read a range of vectors, a bounded block at a time."""
        first, end, _ = rows.indices(len(self))
        # A slice at a time, since Lance reads over a gigabyte ahead in a full scan.
        for start in range(first, end, SCAN_ROWS):
            part = self._read(methodcaller("to_table", ["vector"], offset=start, limit=min(SCAN_ROWS, end - start)))
            yield from map(to_matrix, part["vector"].chunks)

    def vectors_at(self, rows: Ints | slice) -> Floats:
        """Read some vectors into one matrix, without checking them against the fingerprint."""
        if not isinstance(rows, slice):
            return to_matrix(self.items_at(rows, ["vector"])["vector"].combine_chunks())
        shape = (len(range(len(self))[rows]), self.manifest.dimensions)
        vectors: Floats = np.empty(shape, STORED_TYPES[self.manifest.metric])
        filled = 0
        for block in self.vector_blocks(rows):
            vectors[filled : filled + len(block)] = block
            filled += len(block)
        return vectors


@contextmanager
def _translate_read_errors(path: PathOrS3) -> Iterator[None]:
    """Turn Lance's errors into a message about the store, or about a damaged index."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError) as error:
        if isinstance(path, S3Path) and not isinstance(error, KeyError):
            raise path.failure(error) from None
        raise _damaged_error(path, first_line(error)) from error


def _damaged_error(path: PathOrS3, cause: str) -> InputError:
    return InputError(
        f"Cannot read the index {path}: it is damaged, or was not made by embedding-density ({cause}). "
        "Restore it, or build a new one."
    )


def open_snapshot(path: PathOrS3, wanted: str | None = None) -> Snapshot:
    """Open the snapshot with the `wanted` fingerprint, or else the newest finished one."""
    if not is_index(path):
        cause = "is not an index" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Build one with: embedding-density index SOURCE -o INDEX")
    latest = Snapshot(path) if has_commit(path) else None
    if latest is None or latest.manifest.fingerprint is None:
        raise InputError(f"The index {path} is unfinished. Run the same index command again to finish it.")
    if latest.manifest.complete and wanted in (None, latest.manifest.fingerprint):
        return latest
    if wanted is None:
        warn(f"An update of {path} is running or was interrupted, so its last snapshot is used.")
    wanted = wanted or latest.manifest.fingerprint
    # Twice, since a writer may move a snapshot to a newer version between the listing and the reading.
    for snapshot in chain(all_snapshots(path), all_snapshots(path)):
        if snapshot.manifest.fingerprint == wanted:
            return snapshot
    raise InputError(
        f"{path} does not hold the vectors that this gate was calibrated on: it was rebuilt, its old snapshots were "
        "dropped, or it is another index. Point `index` at the original, or calibrate again."
    )


def all_snapshots(path: PathOrS3) -> Iterator[Snapshot]:
    """Yield every snapshot that the index keeps, newest first. One that is stored in two ways comes twice."""
    with _translate_read_errors(path):
        tags = Snapshot(path).dataset.tags.list()
    for tag in sorted(tags, key=lambda tag: -tags[tag]["version"]):
        try:
            snapshot = Snapshot(path, tag)
        except InputError:
            if tag in Snapshot(path).dataset.tags.list():
                raise
            continue
        yield snapshot
        yield from map(snapshot.first, reversed(snapshot.manifest.prefixes))
