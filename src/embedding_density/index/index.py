"""The base set: its embeddings, and what can be asked of them alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Floats, Ints, Objects, as_floats
from ..data.files import PathLike
from ..data.items import Items, from_embeddings
from ..data.places import Place, is_place, locate
from ..data.rows import LISTED_NEIGHBORS, Rows
from ..data.sources import read_source
from ..data.tables import TABLE_SUFFIXES
from ..errors import InputError, check_positive
from ..models.model import Model
from ..models.records import check_reads, load_again, modality_of
from ..scores.density import DEFAULT_NEIGHBORS, Metric, density, familiarity
from ..search.backends import Search, open_search
from ..search.vectors import check_metric, prepare, to_stored
from . import build, store
from .chunks import View, in_chunks
from .manifest import Manifest
from .reference import reference_densities
from .stored_items import StoredItems
from .writing import writing


@dataclass(frozen=True)
class Neighbors:
    """Arrays of shape (queries, k), nearest first. `rows` are positions in the index."""

    distances: Floats
    rows: Ints
    _base_ids: pa.Array

    @cached_property
    def ids(self) -> Objects:
        return self._base_ids.take(self.rows.ravel()).to_numpy(zero_copy_only=False).reshape(self.rows.shape)


@dataclass(frozen=True, repr=False, eq=False)
class Scores(Rows):
    COLUMNS = ("id", "distance", "density", "familiarity", "nearest", "neighbors", "problem")

    distance: Floats
    density: Floats
    familiarity: Floats


class Index(StoredItems):
    """One whole state of a set's embeddings. Make one with `build`, `open` or `from_embeddings`."""

    def __init__(self, manifest: Manifest, snapshot: store.Snapshot | None, embedder: Any, device: str | None) -> None:
        super().__init__(manifest, snapshot)
        self.device, self._given_embedder = device, embedder
        self.changes: build.Changes | None = None
        self._searchers: dict[str, Search] = {}
        self._references: dict[int, Floats] = {}

    @classmethod
    def build(
        cls,
        source: Any,
        path: PathLike,
        *,
        embedder: Any = None,
        metric: str | None = None,
        add: bool = False,
        prune: bool = False,
        labels: Any = None,
        ids: Any = None,
        device: str | None = None,
    ) -> Index:
        """Embed `source` into the index at `path`, or bring that index up to date with it.

        A new index defaults to cosine distance, and to facebook/dinov2-base or, for texts,
        sentence-transformers/all-MiniLM-L6-v2. An existing one keeps its own.
        """
        place, options = locate(path), build.Options(embedder, metric, device, add, prune)
        if other := _as_index(source):
            options.made_by, options.metric = other.manifest.embedder, metric or other.metric
            options.pixel_ranges = other.manifest.pixel_ranges
            other._check_usable_as(check_metric(options.metric))
            if other.path and other.path.resolve() == place.resolve():
                raise InputError(f"{path} cannot be its own source. Name the folder that it was built from.")
        record = store.Snapshot(place).manifest.embedder if store.has_commit(place) else None
        is_plain = is_place(source) and locate(source).suffix.lower() not in TABLE_SUFFIXES
        expected = record.modality if record else None if is_plain else modality_of(embedder)
        items = other.as_items() if other else read_source(source, expected)
        changes, loaded = build.update(place, items.given(labels, ids), options)
        # A caller's own model may still change, so it is probed again when it is needed.
        index = cls.open(path, embedder=loaded if loaded and loaded.record.name else embedder, device=device)
        index.changes = changes
        return index

    @classmethod
    def open(
        cls, path: PathLike | Place, *, embedder: Any = None, device: str | None = None, fingerprint: str | None = None
    ) -> Index:
        """The newest whole state, or the one with this `fingerprint`. Pass `embedder` if it has moved."""
        snapshot = store.open_whole(locate(path).absolute(), fingerprint)
        record = snapshot.manifest.embedder
        manifest = snapshot.manifest.model_copy(update={"embedder": record and record.found_from(snapshot.path)})
        return cls(manifest, snapshot, embedder, device)

    @classmethod
    def from_embeddings(
        cls,
        embeddings: Any,
        *,
        labels: Any = None,
        ids: Any = None,
        metric: str = "cosine",
        path: PathLike | None = None,
        device: str | None = None,
    ) -> Index:
        """An index of a matrix with one embedding in each row: in memory, or stored at `path`."""
        items = from_embeddings(embeddings).given(labels, ids)
        if path is not None:
            return cls.build(items, path, metric=metric, prune=True, device=device)
        assert items.embeddings is not None
        dimensions = items.embeddings.shape[1]
        manifest = Manifest(metric=check_metric(metric), dimensions=dimensions, integer_labels=items.integer_labels)
        index = cls(manifest, None, None, device)
        index.vectors, problems = to_stored(items.embeddings, manifest.metric)
        if problems:
            build.report_unreadable(items, {items.ids[row]: problem for row, problem in problems.items()})
            items = items.take([row for row in range(len(items)) if row not in problems])
        table = store.item_table(len(items), id=items.ids, label=items.labels).combine_chunks()
        index._columns = {name: table[name].chunk(0) for name in table.column_names}
        return index

    def earlier_state(self, fingerprint: str) -> Index:
        if self.path is None:
            raise InputError("This index does not hold the vectors that the gate was calibrated on. Pass the original.")
        return Index.open(self.path, embedder=self._given_embedder, device=self.device, fingerprint=fingerprint)

    def store_at(self, path: Path) -> None:
        """Write an in-memory index, bit for bit, unless `path` holds it already."""
        with writing(path) as writer:
            if writer.before is None:
                writer.commit([writer.stage.put(store.with_vectors(self._items, self.vectors))], self.manifest, [])
            elif writer.before.manifest.fingerprint not in (None, self.fingerprint):
                raise InputError(f"{path} holds another index, so it will not be replaced. Choose another name.")
            writer.finish(self.manifest)

    def __repr__(self) -> str:
        return f"Index({len(self):,} x {self.dimensions}, {self.metric}, {self.path or 'in memory'})"

    def info(self) -> dict[str, Any]:
        return {
            "items": len(self),
            "dimensions": self.dimensions,
            "classes": len(self.classes),
            "embedder": self.manifest.embedder and self.manifest.embedder.title,
            "metric": self.metric,
            "sources": [str(source.find(self.path) or source.name) for source in self.manifest.sources],
            "fingerprint": self.fingerprint,
            "format": self.manifest.format,
        }

    def search(self, queries: Any, k: int = DEFAULT_NEIGHBORS, *, search: str = "exact") -> Neighbors:
        """The `k` nearest base items for each embedding. `search` may also be "chroma", or a Chroma server's URL."""
        items = from_embeddings(np.atleast_2d(as_floats(queries, "queries")))
        self.check_dimensions(items.embeddings, items.name)
        assert items.embeddings is not None
        return self.search_prepared(prepare(items.embeddings, self.metric, items.ids), k, search)

    def search_prepared(self, vectors: Floats, k: int, search: str = "exact") -> Neighbors:
        self.check_neighbors(k)
        return Neighbors(*self.searcher(search).search(vectors, k), self.column("id"))

    def check_neighbors(self, k: int) -> None:
        check_positive("The number of neighbors", k)
        if k > len(self):
            raise InputError(
                f"{k:,} neighbors were asked for, but the base set has only {len(self):,} items. "
                "Ask for fewer, or index more."
            )

    def searcher(self, search: str, *, refill: bool = False) -> Search:
        """A back end, opened once. With `refill`, one that keeps a copy of the vectors makes it anew."""
        if refill or search not in self._searchers:
            self._searchers[search] = open_search(self, search, refill)
        return self._searchers[search]

    def warm_up(self, search: str) -> None:
        if self.manifest.embedder:
            self.view(None)
        for _ in range(2):  # the second search prepares for many more
            self.search(self.vectors_at(slice(0, 1)), 1, search=search)

    def score(self, source: Any, *, neighbors: int | None = None) -> Scores:
        """How far each item lies from the base set, by its 10 nearest `neighbors` unless told otherwise."""
        neighbors = min(DEFAULT_NEIGHBORS, len(self)) if neighbors is None else neighbors
        self.check_neighbors(neighbors)
        items = self.read(source)
        items.check_matrices(1)
        listed = min(LISTED_NEIGHBORS, len(self))
        distance, densities = np.full(len(items), np.nan, np.float32), np.full(len(items), np.nan)
        nearest, problems = self.blank_nearest(len(items)), np.full(len(items), None, object)
        for chunk in in_chunks(items, [self.view(items.embeddings)]):
            problems[list(chunk.problems)] = list(chunk.problems.values())
            if not len(chunk.positions):
                continue
            found = self.search_prepared(chunk.vectors[0], max(neighbors, listed))
            at = chunk.positions
            distance[at] = found.distances[:, neighbors - 1]
            densities[at] = density(found.distances, neighbors, self.metric)
            nearest.rows[at], nearest.distances[at] = found.rows[:, :listed], found.distances[:, :listed]
        if neighbors not in self._references:
            self._references[neighbors] = reference_densities(self, neighbors)
        p_values = np.where(np.isnan(densities), np.nan, familiarity(densities, self._references[neighbors]))
        return Scores(np.array(items.ids, object), problems, nearest, distance, densities, p_values)

    def read(self, source: Any) -> Items:
        """Any SOURCE, checked to be comparable with this index."""
        if other := _as_index(source):
            other._check_usable_as(self.metric)
            ours, theirs = self.manifest.embedder, other.manifest.embedder
            if ours and theirs and not ours.is_same_model(theirs):
                raise InputError(
                    f"{other.path} was embedded with {theirs.title}, but the base set with {ours.title}. "
                    "Give the images themselves, or index them with the same embedder."
                )
        items = other.as_items() if other else read_source(source, self.modality)
        if self.manifest.embedder and items.embeddings is None:
            check_reads(self.manifest.embedder, "index", items)
        self.check_dimensions(items.embeddings, items.name)
        return items

    def _check_usable_as(self, metric: Metric) -> None:
        if (self.metric, metric) == ("cosine", "euclidean"):
            raise InputError(
                f"{self.path or 'That index'} keeps only directions, so it cannot give Euclidean distances. "
                "Index its source with --metric euclidean."
            )

    def check_dimensions(self, embeddings: Floats | None, where: str) -> None:
        if embeddings is not None and embeddings.shape[1] != self.dimensions:
            raise InputError(
                f"The embeddings in {where} have {embeddings.shape[1]} dimensions, but the index has "
                f"{self.dimensions}. Use embeddings of the model that made the index."
            )

    def view(self, embeddings: Floats | None) -> View:
        """How this index sees some items: by their `embeddings` or, with none, through its embedder."""
        return View(self.metric, self._embedder if embeddings is None else embeddings, self.manifest.pixel_ranges)

    @cached_property
    def _embedder(self) -> Model:
        if self.manifest.embedder is None:
            raise InputError(
                "This index was built from bare embeddings, so it cannot embed images or texts. "
                "Give embeddings, or build the index with --embedder."
            )
        return load_again(self.manifest.embedder, self._given_embedder, "embedder", self.device)[0]


def _as_index(source: Any) -> Index | None:
    if is_place(source) and store.is_index(locate(source)):
        return Index.open(source)
    return source if isinstance(source, Index) else None
