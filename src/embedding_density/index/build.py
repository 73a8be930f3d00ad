"""Building or updating a stored index from one source: find what is new or changed, embed it, and commit it."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import executor, progress
from ..arrays import Bools, Floats
from ..cancellation import check_cancelled
from ..data.contents import (
    Content,
    Text,
    content_digest,
    content_range,
    content_stamp,
    get_content,
    storable_text,
    to_address,
)
from ..data.images.bit_depth import Range, fit_camera_ranges
from ..data.items import Items, check_unique
from ..data.storage.paths import PathOrS3
from ..errors import InputError, pluralize, preview, warn
from ..models.fingerprint import (
    DEFAULT_EMBEDDERS,
    Loaded,
    ModelRecord,
    ModelSource,
    check_modality,
    load_recorded,
    load_verified,
)
from ..models.model import LoadOptions, Model, Task
from ..search.vectors import check_metric, to_stored
from . import store
from .embed import check_batch_size
from .manifest import FORMAT, Manifest
from .sources import evenly_spaced, match_source
from .staging import RowBuffer, StagedItems, embed_and_stage
from .writer import Writer, open_writer

_COMPARE_BATCH_SIZE = 8192
# The pixel ranges of a stored index, and so its vectors, come from this many images.
_RANGE_SAMPLE_SIZE = 32
_8_BIT_SUFFIXES = (".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".heic")
# On a cluster, tasks finish more often than it pays to commit.
_SECONDS_BETWEEN_COMMITS = 2.0

type Models = dict[str, Model]
# Advances the progress bar by a number of items.
type Advance = Callable[[int], object]


@dataclass
class Changes:
    """What one `Index.build` did, in numbers of items.

    Attributes:
        added: Items that are new to the index.
        updated: Items whose content, label or time stamp changed.
        unchanged: Items that needed no work.
        gone: Stored items that the source no longer has.
        pruned: Whether those are removed from the index.
        skipped: Files in the source that are not items.
        unreadable: By id, why an item was left out.
    """

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    gone: int = 0
    pruned: bool = False
    skipped: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)


@dataclass
class Options:
    """The arguments of `Index.build` that shape an update."""

    embedder: ModelSource | None = None
    metric: str | None = None
    device: str | None = None
    add: bool = False
    prune: bool = False
    batch_size: int | None = None
    prompt: str | None = None
    size: int | None = None
    # If the source is an index: its embedder and its pixel ranges.
    made_by: ModelRecord | None = None
    pixel_ranges: dict[str, Range] = field(default_factory=dict)

    @property
    def names_embedder(self) -> bool:
        return self.embedder is not None or self.size is not None


def update(path: PathOrS3, items: Items, options: Options) -> tuple[Changes, Loaded | None]:
    """Create the index at `path` or bring it up to date with `items`, holding its write lock.

    Returns what changed, and the embedder if it had to be loaded.
    """
    check_batch_size(options.batch_size)
    check_unique(items.ids, items.name)
    items.check_matrices(1)
    with open_writer(path) as writer:
        work = _Update(path, writer, items, options)
        changes = work.run()
    if not items.labels and items.other_columns:
        warn(f"{items.name} has no labels, so its items cannot vote on a prediction.{items.label_hint}")
    if changes.gone and not changes.pruned:
        warn(
            f"The index keeps {pluralize(changes.gone, 'item')} that {items.name} no longer has. "
            "`prune=True` removes them."
        )
    return changes, work.loaded


def report_unreadable(items: Items, problems: dict[str, str]) -> None:
    """Warn of the items that could not be read, or raise if that is all of them. `problems` is by id."""
    if len(problems) == len(items):
        raise items.none_readable(*next(iter(problems.items())))
    if problems:
        name, problem = next(iter(problems.items()))
        warn(f"{pluralize(len(problems), items.noun)} could not be read, such as {name!r}: {problem}.")


class _Update:
    """One update of an index from one source. A "position" counts in the source, and a "row" in the index."""

    def __init__(self, path: PathOrS3, writer: Writer, items: Items, options: Options) -> None:
        self._path, self._writer, self._items, self._options = path, writer, items, options
        self.loaded: Loaded | None = None
        self._changes = Changes(skipped=items.skipped, pruned=options.prune)
        before = writer.before
        self._stored = before.items() if before else store.item_table(0)
        self._manifest = self._check_compatible(before.manifest) if before else self._new_manifest()
        if self._manifest.embedder and items.embeddings is None:
            check_modality(self._manifest.embedder, "embedder", items)
        sources, self._number = match_source(items, before, self._stored, path, add=options.add, prune=options.prune)
        embedder = self._manifest.embedder
        self._manifest = self._manifest.model_copy(
            update={"format": FORMAT, "sources": sources, "embedder": embedder and embedder.relative_to_folder(path)}
        )
        self._root = os.path.join(sources[self._number].root(path), "")
        self._ids = pa.array([sources[self._number].id_prefix + name for name in items.ids], pa.string())
        # Each item's row in the index, or -1 if it is new.
        self._rows = pc.index_in(self._ids, self._stored["id"]).fill_null(-1).to_numpy()
        taken = self._stored["source"].to_numpy()[self._rows[self._rows >= 0]] != self._number
        if taken.any():
            names = preview(self._ids.filter(self._rows >= 0).filter(taken).to_pylist())
            raise InputError(f"Another source of {path} already has the ids {names}. Rename those items.")

    def _new_manifest(self) -> Manifest:
        """Make the manifest of a new index, loading the embedder if one is named or needed."""
        items, options = self._items, self._options
        metric, record = check_metric(options.metric or "cosine"), options.made_by
        if record and options.names_embedder:
            self.loaded = load_verified(record, options.embedder, "embedder", options.device, options.size)
        elif items.embeddings is None or options.names_embedder:
            embedder = DEFAULT_EMBEDDERS[items.modality] if options.embedder is None else options.embedder
            self.loaded = load_recorded(
                embedder,
                "embedder",
                options.device,
                LoadOptions(items.modality, prompt=options.prompt, size=options.size),
            )
        record = self.loaded.record if self.loaded else record
        dimensions = len(record.probe) if record else np.asarray(items.embeddings).shape[1]
        manifest = Manifest(metric=metric, dimensions=dimensions, embedder=record, integer_labels=items.integer_labels)
        return manifest.model_copy(update={"pixel_ranges": options.pixel_ranges})

    def _check_compatible(self, manifest: Manifest) -> Manifest:
        """Check that the source, metric and embedder fit an existing index, and return its manifest to go on with."""
        items, options, record = self._items, self._options, manifest.embedder
        if manifest.is_export:
            raise InputError(f"{self._path} is part of an export. Update the original index, and export again.")
        if options.metric not in (None, manifest.metric):
            raise InputError(f"{self._path} uses the {manifest.metric} metric. For another, build a new index.")
        if options.prompt not in (None, record and record.prompt):
            raise InputError(f"{self._path} was not built with that prompt. For another, build a new index.")
        if record is None:
            if items.embeddings is None or options.names_embedder or options.made_by:
                raise InputError(
                    f"{self._path} was built from bare embeddings, so no model's vectors can be matched to it. "
                    "Add embeddings from the same model, or build a new index."
                )
            return manifest
        record = record.resolved_from(self._path)
        if options.made_by and not record.is_same_model(options.made_by):
            raise InputError(
                f"{self._path} holds vectors of {record.title}, and {items.name} of {options.made_by.title}. "
                "Keep one index for each embedder."
            )
        if options.names_embedder:
            self.loaded = load_verified(record, options.embedder, "embedder", options.device, options.size)
            if self.loaded.record.name:
                record = record.model_copy(update=self.loaded.record.model_dump(include={"name", "revision"}))
        elif items.embeddings is not None and not options.made_by:
            raise InputError(
                f"{self._path} holds vectors of {record.title}, and {items.name} does not say what made its own. "
                "If the same model did, name it with `embedder`."
            )
        return manifest.model_copy(update={"embedder": record})

    def run(self) -> Changes:
        """Store the new and changed items, prune the missing ones if asked to, and finish the snapshot."""
        changes, items = self._changes, self._items
        if items.embeddings is not None:
            self._copy_embeddings(items.embeddings)
        elif items.contents is not None and self._manifest.embedder:
            self._embed(self._manifest.embedder, items.contents, self._find_stale())
        report_unreadable(items, changes.unreadable)
        absent = self._stored["source"].to_numpy() == self._number
        absent[self._rows[self._rows >= 0]] = False
        gone = self._stored["id"].filter(absent).to_pylist() + self._listed_but_gone()
        changes.gone = len(gone)
        if gone and self._options.prune:
            self._writer.delete(gone, self._manifest)
        sources = list(self._manifest.sources)
        sources[self._number] = sources[self._number].model_copy(update={"has_robust_scaling": True})
        self._writer.finish(self._manifest.model_copy(update={"sources": tuple(sources)}))
        return changes

    def _listed_but_gone(self) -> list[str]:
        """Find the ids of stored items that a table still lists, though their files or texts are gone."""
        if not self._changes.unreadable:
            return []
        unreadable = np.flatnonzero(pc.is_in(self._ids, pa.array(list(self._changes.unreadable)))).tolist()
        return [
            self._ids[at].as_py() for at in unreadable if self._rows[at] >= 0 and not content_stamp(self._content(at))
        ]

    def _content(self, position: int) -> Content | None:
        return self._items.contents[position] if self._items.contents is not None else None

    def _relabeled(self, positions: Sequence[int]) -> list[bool]:
        """Tell, for each of these stored items, whether the source now gives it another label."""
        stored = self._stored["label"].take(self._rows[positions]).to_pylist()
        labels = self._items.labels
        return [label != (labels[at] if labels else None) for at, label in zip(positions, stored, strict=True)]

    def _copy_embeddings(self, embeddings: Floats) -> None:
        """Store the source's own embeddings, except those that the index already holds with the same label."""
        if embeddings.shape[1] != self._manifest.dimensions:
            raise InputError(
                f"{self._items.name} has {embeddings.shape[1]} dimensions, but the index needs "
                f"{self._manifest.dimensions}. Use embeddings of the same model."
            )
        vectors, problems = to_stored(embeddings, self._manifest.metric)
        self._note_unreadable(problems)
        usable = np.delete(np.arange(len(embeddings)), list(problems))
        stale = self._rows[usable] < 0
        for before, part in self._stored_batches(~stale):
            stored = before.vectors_at(self._rows[usable[part]])
            stale[part] = (stored != vectors[part]).any(axis=1) | self._relabeled(usable[part].tolist())
        positions = usable[stale].tolist()
        self._changes.unchanged = len(stale) - len(positions)
        digests = self._items.digests and [self._items.digests[at] for at in positions]
        self._store(positions, vectors if stale.all() else vectors[stale], digests)

    def _find_stale(self) -> list[int]:
        """Find the positions of the new and changed items, which need the embedder.

        Items with only a new label or time stamp are stored again here, with the vectors that they have.
        """
        stale = np.flatnonzero(self._rows < 0).tolist()
        is_outdated = not self._manifest.sources[self._number].has_robust_scaling
        for before, part in self._stored_batches(self._rows >= 0):
            touched = {}
            stored = self._stored.select(["stamp", "digest"]).take(self._rows[part]).to_pylist()
            for at, row, relabeled in zip(part, stored, self._relabeled(part), strict=True):
                content = self._content(at)
                restamped = content_stamp(content) != row["stamp"]
                has_changed = (restamped or not row["stamp"]) and content_digest(content) != row["digest"]
                if has_changed or (is_outdated and self._range_at(at)):
                    stale.append(at)
                elif restamped or relabeled:
                    touched[at] = row["digest"]
                else:
                    self._changes.unchanged += 1
            if touched:
                self._store(list(touched), before.vectors_at(self._rows[list(touched)]), list(touched.values()))
        return sorted(stale)

    def _stored_batches(self, is_stored: Bools) -> Iterator[tuple[store.Snapshot, list[int]]]:
        """Yield, in batches, the indices at which `is_stored` is true, each with the snapshot to compare them to."""
        if before := self._writer.before:
            for part in batched(np.flatnonzero(is_stored).tolist(), _COMPARE_BATCH_SIZE, strict=False):
                yield before, list(part)

    def _embed(self, record: ModelRecord, contents: Sequence[Content | None], positions: list[int]) -> None:
        """Embed and store the items at `positions`. The embedder is loaded only if there are any."""
        if not positions:
            return
        self.loaded = self.loaded or load_verified(record, None, "embedder", self._options.device)
        self._fix_pixel_ranges(positions)
        models = {"embedder": self.loaded.model}
        whole = Task(contents, positions, self._manifest.pixel_ranges, self._options.batch_size)
        with progress.track("Running the embedder", len(positions)) as advance:
            if cluster := executor.current():
                self._embed_on_cluster(cluster, models, whole, advance)
            else:
                self._embed_locally(models, whole, advance)

    def _embed_locally(self, models: Models, whole: Task, advance: Advance) -> None:
        """Embed batch by batch. Whenever enough rows wait, stage and commit them."""
        from ..models.inference import partition, run_models

        for part in partition(whole.positions):
            # Stamped before the files are read, so that the next run notices a file that changes meanwhile.
            buffer = RowBuffer(part, self._table(part), self._manifest.metric)
            for batch in run_models(models, whole.contents, part, whole.pixel_ranges, whole.batch_size):
                buffer.add(batch)
                if buffer.is_due:
                    self._commit([buffer.flush(self._writer.stage)])
                advance(len(batch.positions))
            self._note_unreadable(buffer.problems)

    def _embed_on_cluster(self, cluster: executor.Cluster, models: Models, whole: Task, advance: Advance) -> None:
        """Let the workers embed and stage the rows, and commit those from here. No vector passes through the driver."""
        from ..models.inference import check_worker_access, model_loader, split_for_workers

        work = ((task, self._table(task.positions)) for task in split_for_workers(cluster, models, whole))
        job = partial(embed_and_stage, self._writer.stage, self._manifest.metric)
        staged, last_commit = list[StagedItems](), time.monotonic()
        for result in cluster.map(job, work, model_loader(models)):
            check_worker_access(whole.contents, result.problems)
            check_cancelled()
            self._note_unreadable(result.problems)
            staged += result.staged
            if staged and time.monotonic() - last_commit >= _SECONDS_BETWEEN_COMMITS:
                self._commit(staged)
                staged, last_commit = [], time.monotonic()
            advance(result.size)
        if staged:
            self._commit(staged)

    def _note_unreadable(self, problems: dict[int, str]) -> None:
        self._changes.unreadable |= {self._ids[position].as_py(): problem for position, problem in problems.items()}

    def _range_at(self, position: int) -> tuple[str, Range] | None:
        """Find the camera and the pixel range of an item, if it is an image of more than 8 bits."""
        if self._items.modality != "image" or self._items.ids[position].lower().endswith(_8_BIT_SUFFIXES):
            return None
        return content_range(get_content(self._items.contents, position))

    def _fix_pixel_ranges(self, positions: list[int]) -> None:
        """Record a pixel range for each new camera of more than 8 bits, from a sample. It never changes later."""
        sample = evenly_spaced(len(positions), _RANGE_SAMPLE_SIZE)
        found = fit_camera_ranges(filter(None, (self._range_at(positions[at]) for at in sample)))
        self._manifest = self._manifest.model_copy(update={"pixel_ranges": found | self._manifest.pixel_ranges})

    def _store(self, positions: list[int], vectors: Floats, digests: list[bytes] | None) -> None:
        """Stage and commit items whose vectors are at hand."""
        if positions:
            rows = store.with_vectors(self._table(positions, digests), vectors)
            self._commit([(positions, self._writer.stage.put(rows))])

    def _table(self, positions: Sequence[int], digests: list[bytes] | None = None) -> pa.Table:
        """Make the index's rows for these items, without the vectors."""
        labels, contents, embedder = self._items.labels, self._items.contents, self._manifest.embedder
        taken = [contents[at] for at in positions] if isinstance(contents, list) else None
        texts = None
        if embedder and embedder.modality == "text":
            texts = [
                storable_text(each) if isinstance(each, Text) else None for each in taken or [None] * len(positions)
            ]
        return store.item_table(
            len(positions),
            id=self._ids.take(np.asarray(positions)),
            label=labels and [labels[at] for at in positions],
            source=np.full(len(positions), self._number, np.int32),
            path=taken and [to_address(each, self._root) for each in taken],
            stamp=taken and list(map(content_stamp, taken)),
            digest=digests,
            text=texts,
        )

    def _commit(self, parts: list[StagedItems]) -> None:
        """Commit staged rows in place of any stored ones with the same ids, and count them in the changes."""
        positions = [position for part, _ in parts for position in part]
        replaced = self._ids.take(positions).filter(self._rows[positions] >= 0).to_pylist()
        self._writer.commit([staged for _, staged in parts], self._manifest, replaced)
        self._changes.updated += len(replaced)
        self._changes.added += len(positions) - len(replaced)
