"""Writing to a stored index: staging rows, committing them, and finishing or dropping snapshots.

Any process may stage rows, as files in the index's folder. Only the writer, which holds the lock, commits them.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance.fragment import LanceFragment, write_fragments
from lance.optimize import Compaction

from .. import executor
from ..data.storage.lance_io import has_commit, lance_options, lance_uri, run_transfer
from ..data.storage.locking import LOCK, locked
from ..data.storage.paths import PathOrS3
from ..data.storage.s3 import S3Path
from ..errors import InputError, first_line, write_error_type
from .manifest import FORMAT, Manifest, Prefix
from .store import (
    ITEM_FIELDS,
    MANIFEST_KEY,
    SCAN_ROWS,
    Snapshot,
    is_index,
    open_snapshot,
)

_MAX_SMALL_FRAGMENTS = 16


@dataclass(frozen=True)
class Staged:
    """Rows that have been written into the index's folder as a Lance fragment, but are not committed yet."""

    fragment: Any
    schema: pa.Schema


@dataclass(frozen=True)
class Stage:
    """Writes rows into an index's folder, for the writer to commit. Workers get it, so it holds no credential."""

    path: PathOrS3
    file_format: str | None

    def check(self) -> None:
        """Raise if this machine cannot see the index's folder."""
        if not isinstance(self.path, S3Path) and not (self.path / LOCK).exists():
            raise _not_shared_error(self.path)

    def put(self, rows: pa.Table) -> Staged:
        """Write rows as one uncommitted fragment."""
        # In this mode Lance does not look at the data set, which may not exist yet.
        options = {"mode": "create", "data_storage_version": self.file_format}
        fragment = _upload(self.path, partial(LanceFragment.create, lance_uri(self.path), rows, **options))
        return Staged(fragment, rows.schema)


def _not_shared_error(path: PathOrS3) -> InputError:
    return InputError(
        f"A worker cannot see the index {path}. Mount it at the same path on every node, or put it in S3."
    )


class Writer:
    """Commits changes to an index. From the first change until `finish`, readers get the previous snapshot.

    `before` is the newest version when the lock was taken, or None for a new index.
    """

    def __init__(self, path: PathOrS3, check_lock: Callable[[], None]) -> None:
        self._path, self._check_lock = path, check_lock
        self.before = Snapshot(path) if has_commit(path) else None
        # Lance's data set and its manifest are None until the first commit.
        self._dataset: Any = None
        self._stored, file_format = None, None
        if self.before:
            # A handle of its own, since writing moves it on to newer versions.
            self._dataset = self.before.dataset.checkout_version(self.before.dataset.version)
            self._stored, file_format = self.before.manifest, self.before.dataset.data_storage_version
        self.stage = Stage(path.absolute(), file_format)

    def commit(self, parts: list[Staged], manifest: Manifest, replacing: list[str]) -> None:
        """Append staged rows to the index, after deleting the stored rows with the ids in `replacing`."""
        fragments = [part.fragment for part in parts]
        files = (self._path / "data" / file.path for fragment in fragments for file in fragment.files)
        if executor.current() and not all(file.exists() for file in files):
            raise _not_shared_error(self._path)
        if replacing:
            self.delete(replacing, manifest)
        if self._stored:
            self._record(manifest, complete=False)
            self._apply(lance.LanceOperation.Append(fragments))
        else:
            self._check_lock()
            self._stored = manifest.model_copy(update={"complete": False})
            schema = parts[0].schema.with_metadata({MANIFEST_KEY: self._stored.model_dump_json()})
            first = lance.LanceOperation.Overwrite(schema, fragments)
            self._dataset = lance.LanceDataset.commit(lance_uri(self._path), first, **lance_options(self._path))

    def delete(self, ids: list[str], manifest: Manifest) -> None:
        """Delete the rows with these ids."""
        self._record(manifest, complete=False)
        # Joined as data, so that no id is ever read as a filter.
        keys = pa.table([ids], schema=pa.schema([ITEM_FIELDS.field("id")]))
        self._dataset.merge_insert("id").when_matched_delete().execute(keys)

    def finish(self, manifest: Manifest) -> None:
        """Make the committed rows a snapshot: fingerprint them, tag them, and delete the versions in between.

        If they only add to the previous snapshot, that is kept as their prefix.
        """
        if self._stored and self._stored.complete:
            manifest = manifest.model_copy(update={"fingerprint": self._stored.fingerprint})
        else:
            self._merge_small_fragments()
            written = Snapshot(self._path)
            content = written.computed_fingerprint()
            prefixes = self._prefixes_of(written)
            if content in self._dataset.tags.list():  # an earlier snapshot is back, and its tag will move here
                prefixes = tuple(dict.fromkeys((*Snapshot(self._path, content).manifest.prefixes, *prefixes)))
            manifest = manifest.model_copy(update={"fingerprint": content, "prefixes": prefixes})
        self._record(manifest, complete=True)
        self._clean_up({prefix.fingerprint for prefix in manifest.prefixes})

    def _prefixes_of(self, written: Snapshot) -> tuple[Prefix, ...]:
        """Find the earlier snapshots that are the first rows of `written`."""
        if written.manifest.fingerprint is None:
            return ()
        last = open_snapshot(self._path, written.manifest.fingerprint)
        prefix = Prefix(fingerprint=written.manifest.fingerprint, items=len(last))
        if len(last) <= len(written) and written.first(prefix).computed_fingerprint() == prefix.fingerprint:
            return (*last.manifest.prefixes, prefix) if len(last) < len(written) else last.manifest.prefixes
        # Damaged rows that were carried over would otherwise get a new, valid fingerprint.
        last.check_fingerprint(last.computed_fingerprint())
        return ()

    def drop_snapshots(self, kept: Collection[str]) -> None:
        """Drop all snapshots but the newest and the `kept` ones, and erase the rows that none of those has."""
        newest = Snapshot(self._path)
        current, tags = newest.manifest, self._dataset.tags
        if any(fragment.metadata.deletion_file for fragment in self._dataset.get_fragments()):
            self._rewrite_all(newest)
        prefixes = tuple(prefix for prefix in current.prefixes if prefix.fingerprint in kept)
        self._record(current.model_copy(update={"prefixes": prefixes, "format": FORMAT}), complete=True)
        needed = {current.fingerprint}
        missing = set(kept) - {current.fingerprint, *(prefix.fingerprint for prefix in prefixes)}
        for tag in tags.list():
            held = {tag, *(prefix.fingerprint for prefix in Snapshot(self._path, tag).manifest.prefixes)}
            needed |= {tag} if held & missing else set()
        self._clean_up(set(tags.list()) - needed)

    def _rewrite_all(self, snapshot: Snapshot) -> None:
        """Write all rows again in the same order, to erase the deleted ones.

        Lance only marks a deleted row, and its own compaction may change the order of the others.
        """
        batches = snapshot.dataset.to_batches(batch_size=SCAN_ROWS, batch_readahead=2, scan_in_order=True)
        options = {"mode": "append", "schema": snapshot.dataset.schema}
        fragments = _upload(self._path, partial(write_fragments, batches, lance_uri(self._path), **options))
        self._check_lock()
        self._apply(lance.LanceOperation.Overwrite(snapshot.dataset.schema, fragments))
        snapshot.check_fingerprint(Snapshot(self._path).computed_fingerprint())

    def _clean_up(self, needless_tags: Collection[str]) -> None:
        """Delete these tags, and then every old version without a tag. Tagged ones stay, for gates and readers."""
        for tag in self._dataset.tags.list():
            if tag in needless_tags:
                self._dataset.tags.delete(tag)
        self._dataset.cleanup_old_versions(timedelta(0), delete_unverified=True, error_if_tagged_old_versions=False)

    def _apply(self, operation: Any) -> None:
        """Commit a Lance operation as the next version."""
        dataset = self._dataset
        self._dataset = lance.LanceDataset.commit(dataset, operation, dataset.version, **lance_options(self._path))

    def _record(self, manifest: Manifest, *, complete: bool) -> None:
        """Store the manifest if it has changed, marked as complete or not."""
        self._check_lock()
        self._tag_if_complete()  # in case an earlier run was killed just before it could
        manifest = manifest.model_copy(update={"complete": complete})
        if manifest != self._stored:
            self._dataset.update_schema_metadata({MANIFEST_KEY: manifest.model_dump_json()})
            self._stored = manifest
            self._tag_if_complete()

    def _tag_if_complete(self) -> None:
        """Tag the current version with its fingerprint, if it is a finished snapshot."""
        if self._stored and self._stored.complete:
            tags = self._dataset.tags
            set_tag = tags.update if self._stored.fingerprint in tags.list() else tags.create
            set_tag(self._stored.fingerprint, self._dataset.version)

    def _merge_small_fragments(self) -> None:
        """Compact the small trailing fragments once there are many, by size tiers, so that few rows are rewritten."""
        dataset = self._dataset
        fragments = dataset.get_fragments()
        sizes = np.array([fragment.metadata.num_rows for fragment in fragments])
        outweighed = np.flatnonzero(sizes <= sizes.sum() - np.cumsum(sizes))
        first = int(outweighed[0]) if len(outweighed) else len(fragments)
        if len(fragments) - first > _MAX_SMALL_FRAGMENTS:
            kept = [fragment.fragment_id for fragment in fragments[:first]]
            options = {"batch_size": SCAN_ROWS, "excluded_fragment_ids": kept}
            tasks = [(self.stage.path, dataset.version, task) for task in Compaction.plan(dataset, options).tasks]
            rewrites = list(executor.map_tasks(_rewrite, tasks))
            self._check_lock()
            Compaction.commit(dataset, rewrites)


def _rewrite(work: tuple[PathOrS3, int, Any]) -> Any:
    """Run one of Lance's compaction tasks, here or on a cluster's worker."""
    path, version, task = work
    return _upload(path, lambda **options: task.execute(lance.dataset(lance_uri(path), version, **options)))


def _upload(path: PathOrS3, write: Callable[..., Any]) -> Any:
    """Call `write` with Lance's options for sending rows, which may take any time on a slow link."""
    with _translate_write_errors(path):
        return run_transfer(path, partial(write, **lance_options(path, uploading=True)))


@contextmanager
def _translate_write_errors(path: PathOrS3) -> Iterator[None]:
    """Turn Lance's and the system's errors into a message about the store or the disk."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        # Lance reports a store's failure in any of the three.
        if isinstance(path, S3Path) and (isinstance(error, OSError) or "LanceError" in str(error)):
            raise path.failure(error) from None
        if not isinstance(error, OSError):
            raise
        raise write_error_type(error)(
            f"Cannot write the index {path}: {first_line(error)}. What was committed is kept, "
            "and the same command will finish it."
        ) from error


@contextmanager
def open_writer(path: PathOrS3) -> Iterator[Writer]:
    """Lock the index at `path`, which may be new, and give its writer. Anything else at that path is refused."""
    if path.exists() and not is_index(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not an index, so it will not be replaced. Choose another path.")
    if has_commit(path):
        Snapshot(path)  # refuses someone else's Lance data set before anything is put into it
    with _translate_write_errors(path), locked(path) as check_lock:
        yield Writer(path, check_lock)
