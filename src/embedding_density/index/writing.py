"""Changing a stored index. Rows are staged as files by whoever made them, and committed by the one writer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import lance
import pyarrow as pa
from lance.fragment import LanceFragment
from lance.optimize import Compaction

from .. import spreading
from ..data.places import Place
from ..data.s3 import Url
from ..errors import InputError, first_line
from .locking import LOCK, locked
from .manifest import Manifest
from .store import ITEM_FIELDS, MANIFEST_KEY, SCAN_ROWS, Snapshot, fingerprint, has_commit, is_index, lance_options

_SMALL_FRAGMENTS_KEPT = 16


@dataclass(frozen=True)
class Staged:
    """Rows that lie in the index's folder, and are no part of it yet."""

    fragment: Any
    schema: pa.Schema


@dataclass(frozen=True)
class Stage:
    """Where rows are put. It can be sent to another machine, so it holds no credential."""

    path: Place
    file_format: str | None

    def check(self) -> None:
        if not isinstance(self.path, Url) and not (self.path / LOCK).exists():
            raise _not_shared(self.path)

    def put(self, rows: pa.Table) -> Staged:
        with _blaming_the_store(self.path):
            # In this mode Lance does not look at the data set, which may not exist yet.
            fragment = LanceFragment.create(
                str(self.path), rows, mode="create", data_storage_version=self.file_format, **lance_options(self.path)
            )
        return Staged(fragment, rows.schema)


def _not_shared(path: Place) -> InputError:
    return InputError(
        f"A worker cannot see the index {path}. Mount it at the same path on every node, or put it in S3."
    )


class Writer:
    """Commits rows as they come. The index counts as unfinished from the first change until `finish`."""

    def __init__(self, path: Place, check_lock: Callable[[], None]) -> None:
        self._path, self._check_lock = path, check_lock
        self.before = Snapshot(path) if has_commit(path) else None
        # A handle of its own, since writing moves it on to newer versions.
        self._dataset = self.before.dataset.checkout_version(self.before.dataset.version) if self.before else None
        self._stored = self.before.manifest if self.before else None
        self.stage = Stage(path.absolute(), self._committed.data_storage_version if self.before else None)

    def commit(self, parts: list[Staged], manifest: Manifest, replacing: list[str]) -> None:
        """The stored rows with the ids in `replacing` make way."""
        fragments = [part.fragment for part in parts]
        files = (self._path / "data" / file.path for fragment in fragments for file in fragment.files)
        if spreading.current() and not all(file.exists() for file in files):
            raise _not_shared(self._path)
        if replacing:
            self.delete(replacing, manifest)
        if self._dataset is None:
            self._check_lock()
            self._stored = manifest.model_copy(update={"complete": False})
            schema = parts[0].schema.with_metadata({MANIFEST_KEY: self._stored.model_dump_json()})
            first = lance.LanceOperation.Overwrite(schema, fragments)
            self._dataset = lance.LanceDataset.commit(str(self._path), first, **lance_options(self._path))
            return
        self._record(manifest, complete=False)
        more = lance.LanceOperation.Append(fragments)
        self._dataset = lance.LanceDataset.commit(
            self._dataset, more, self._dataset.version, **lance_options(self._path)
        )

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
            content = fingerprint(manifest, written.items(["id", "label"]), written.vector_blocks())
        self._record(manifest.model_copy(update={"fingerprint": content}), complete=True)
        # Untagged versions are the steps in between. Whole states stay, for gates and for readers.
        self._committed.cleanup_old_versions(timedelta(0), delete_unverified=True, error_if_tagged_old_versions=False)

    @property
    def _committed(self) -> Any:
        assert self._dataset is not None
        return self._dataset

    def _record(self, manifest: Manifest, *, complete: bool) -> None:
        self._check_lock()
        self._tag_if_whole()  # in case an earlier run was killed just before it could
        manifest = manifest.model_copy(update={"complete": complete})
        if manifest != self._stored:
            self._committed.update_schema_metadata({MANIFEST_KEY: manifest.model_dump_json()})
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
            options = {"batch_size": SCAN_ROWS, "excluded_fragment_ids": [fragment.fragment_id for fragment in kept]}
            tasks = [(self.stage.path, dataset.version, task) for task in Compaction.plan(dataset, options).tasks]
            rewrites = list(spreading.spread(_rewrite, tasks))
            self._check_lock()
            Compaction.commit(dataset, rewrites)


def _rewrite(piece: tuple[Place, int, Any]) -> Any:
    path, version, task = piece
    with _blaming_the_store(path):
        return task.execute(lance.dataset(str(path), version, **lance_options(path)))


@contextmanager
def _blaming_the_store(path: Place) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        # Lance reports a store's failure in any of the three.
        if isinstance(path, Url) and (isinstance(error, OSError) or "LanceError" in str(error)):
            raise path.failure(error) from None
        if not isinstance(error, OSError):
            raise
        raise InputError(
            f"Cannot write the index {path}: {first_line(error)}. What was committed is kept, "
            "and the same command will finish it."
        ) from error


@contextmanager
def writing(path: Place) -> Iterator[Writer]:
    if path.exists() and not is_index(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not an index, so it will not be replaced. Choose another path.")
    if has_commit(path):
        Snapshot(path)  # refuses someone else's Lance data set before anything is put into it
    with _blaming_the_store(path), locked(path) as check_lock:
        yield Writer(path, check_lock)
