"""`BaseSet`, the internal side of an `Index`: its items, its search back ends and its embedder."""

import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..arrays import Floats, Ints, Objects
from ..data.items import Items
from ..data.sources.read import read_source
from ..data.storage.atomic import PathLike
from ..data.storage.paths import PathOrS3, is_path, locate
from ..errors import InputError, check_positive, pluralize
from ..models.fingerprint import Loaded, ModelSource, check_modality, describe_model, load_verified
from ..models.model import Model, SharedNetwork
from ..process import loaded_once
from ..scores.distance import Metric
from ..search.approximate import files as approximate_files
from ..search.backends import Search, open_search
from ..search.vectors import check_metric, prepare, to_stored
from . import build, store
from .embed import VectorSource
from .manifest import Manifest
from .stored_items import MemoryRows, StoredItems
from .writer import open_writer


@dataclass(frozen=True, repr=False, eq=False)
class Neighbors:
    """The nearest base items of each query, nearest first. Each array has the shape (queries, k).

    Attributes:
        distances: One minus the cosine similarity, or the Euclidean distance. NaN for an unreadable query.
        rows: Positions in the index, or -1 for an unreadable query.
        ids: The base items' ids, or None for an unreadable query.

    Example:
        >>> index.search(x_new[:2], k=3)
        Neighbors(2 queries, k=3)
    """

    distances: Floats
    rows: Ints
    _base_ids: pa.Array

    @cached_property
    def ids(self) -> Objects:
        rows = self.rows.ravel()
        return (
            self._base_ids.take(pa.array(rows, mask=rows < 0)).to_numpy(zero_copy_only=False).reshape(self.rows.shape)
        )

    def __repr__(self) -> str:
        return f"Neighbors({pluralize(len(self.rows), 'query', 'queries')}, k={self.rows.shape[1]})"


class BaseSet(StoredItems):
    """One snapshot of an index, ready to be searched. Gates work with this, and users with `Index`."""

    def __init__(
        self, manifest: Manifest, rows: store.Snapshot | MemoryRows, embedder: ModelSource | None, device: str | None
    ) -> None:
        super().__init__(manifest, rows)
        self.device, self._given_embedder = device, embedder
        self._searchers: dict[str, Search] = {}
        self._opening = threading.Lock()

    @classmethod
    def open(
        cls,
        path: PathLike | PathOrS3,
        embedder: ModelSource | None = None,
        device: str | None = None,
        fingerprint: str | None = None,
    ) -> BaseSet:
        """Open the newest snapshot, or the one with this `fingerprint`."""
        snapshot = store.open_snapshot(locate(path).absolute(), fingerprint)
        record = snapshot.manifest.embedder
        manifest = snapshot.manifest.model_copy(update={"embedder": record and record.resolved_from(snapshot.path)})
        return cls(manifest, snapshot, embedder, device)

    @classmethod
    def in_memory(cls, items: Items, embeddings: Floats, metric: str, device: str | None) -> BaseSet:
        """Make a base set that is not stored. Items with unusable embeddings are left out, with a warning."""
        dimensions = embeddings.shape[1]
        manifest = Manifest(metric=check_metric(metric), dimensions=dimensions, integer_labels=items.integer_labels)
        vectors, problems = to_stored(embeddings, manifest.metric)
        if problems:
            build.report_unreadable(items, {items.ids[row]: problem for row, problem in problems.items()})
            items = items.take([row for row in range(len(items)) if row not in problems])
        table = store.item_table(len(items), id=items.ids, label=items.labels).combine_chunks()
        return cls(manifest, MemoryRows(table, vectors), None, device)

    def at_snapshot(self, fingerprint: str) -> BaseSet:
        """Open the snapshot of the same index that has this fingerprint."""
        if self.path is None:
            raise InputError("This index does not hold the vectors that the gate was calibrated on. Pass the original.")
        return BaseSet.open(self.path, embedder=self._given_embedder, device=self.device, fingerprint=fingerprint)

    def store_at(self, path: Path) -> None:
        """Write an in-memory index, bit for bit, unless `path` holds it already."""
        with open_writer(path) as writer:
            if writer.before is None:
                rows = store.with_vectors(self._rows.items(store.ITEM_FIELDS.names), self.vectors)
                writer.commit([writer.stage.put(rows)], self.manifest, [])
            elif writer.before.manifest.fingerprint not in (None, self.fingerprint):
                raise InputError(f"{path} holds another index, so it will not be replaced. Choose another name.")
            writer.finish(self.manifest)
        self.copy_approximate_search(path)

    @cached_property
    def approximate_folder(self) -> PathOrS3:
        """Where this snapshot's approximate search lies, once it is built."""
        return approximate_files.folder_in(self.path or self._make_scratch(), self.fingerprint)

    def _make_scratch(self) -> Path:
        """Make a folder that lasts as long as this in-memory index does."""
        folder = tempfile.mkdtemp(prefix="embedding-density-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def copy_approximate_search(self, index: Path) -> None:
        """Give a copy of this snapshot its approximate search too, if it has one."""
        approximate_files.copy_finished(self.approximate_folder, index)

    def info(self) -> dict[str, Any]:
        """Describe the index, for `Index.info`."""
        return {
            "items": len(self),
            "dimensions": self.dimensions,
            "classes": len(self.classes),
            **describe_model(self.manifest.embedder, "embedder"),
            "metric": self.metric,
            "sources": [str(source.find(self.path) or source.name) for source in self.manifest.sources],
            "fingerprint": self.fingerprint,
            "format": self.manifest.format,
        }

    def search_prepared(self, vectors: Floats, k: int, search: str = "exact") -> Neighbors:
        """Find the `k` nearest base items of vectors that have been through `prepare`."""
        self.check_neighbors(k)
        return Neighbors(*self.searcher(search).search(vectors, k), self.column("id"))

    def check_neighbors(self, k: int) -> None:
        """Refuse a number of neighbors that is not from 1 to the size of the base set."""
        check_positive("The number of neighbors", k)
        if k > len(self):
            raise InputError(
                f"{k:,} neighbors were asked for, but the base set has only {len(self):,} items. "
                "Ask for fewer, or index more."
            )

    def searcher(self, search: str, *, refill: bool = False) -> Search:
        """Get a search back end, opening it on first use.

        With `refill`, a back end that keeps its own copy of the vectors makes that copy again.
        """
        with self._opening:
            if refill or search not in self._searchers:
                self._searchers[search] = open_search(self, search, refill)
        return self._searchers[search]

    def warm_up(self, search: str, classifier: Model | None = None) -> None:
        """Load the embedder, unless the `classifier` is that network, and prepare the search."""
        if self.manifest.embedder:
            self.view(None, classifier)
        for _ in range(2):  # the second search prepares for many more
            self.search_prepared(prepare(self.vectors_at(slice(0, 1)), self.metric, []), 1, search)

    def read(self, source: Any) -> Items:
        """Read any source into items, and check that they can be compared with this index's."""
        if other := as_base_set(source):
            other.check_usable_as(self.metric)
            ours, theirs = self.manifest.embedder, other.manifest.embedder
            if ours and theirs and not ours.is_same_model(theirs):
                raise InputError(
                    f"{other.path} was embedded with {theirs.title}, but the base set with {ours.title}. "
                    "Give the images themselves, or index them with the same embedder."
                )
        items = other.as_items() if other else read_source(source, self.modality)
        if self.manifest.embedder and items.embeddings is None:
            check_modality(self.manifest.embedder, "index", items)
        self.check_dimensions(items.embeddings, items.name)
        return items

    def check_usable_as(self, metric: Metric) -> None:
        """Refuse to take a cosine index's vectors, which have lost their lengths, for Euclidean distances."""
        if (self.metric, metric) == ("cosine", "euclidean"):
            raise InputError(
                f"{self.path or 'That index'} keeps only directions, so it cannot give Euclidean distances. "
                'Index its source with `metric="euclidean"`.'
            )

    def check_dimensions(self, embeddings: Floats | None, where: str) -> None:
        """Refuse embeddings of another length than this index's. `where` names their source."""
        if embeddings is not None and embeddings.shape[1] != self.dimensions:
            raise InputError(
                f"The embeddings in {where} have {embeddings.shape[1]} dimensions, but the index has "
                f"{self.dimensions}. Use embeddings of the model that made the index."
            )

    def view(self, embeddings: Floats | None, classifier: Model | None = None) -> VectorSource:
        """Say how to get this index's vectors for some items.

        They are the `embeddings`, or else come from the `classifier` if it is the same network, or else the embedder.
        """
        source = embeddings if embeddings is not None else self._shared_with(classifier) or self.embedder.model
        return VectorSource(self.metric, source, self.manifest.pixel_ranges)

    def _shared_with(self, classifier: Model | None) -> SharedNetwork | None:
        if classifier is None or self.manifest.embedder is None:
            return None
        if self.fingerprint not in classifier.shared:
            from ..models.shared_network import find_shared

            classifier.shared[self.fingerprint] = find_shared(classifier, self.manifest.embedder)
        return classifier.shared[self.fingerprint]

    @loaded_once
    def embedder(self) -> Loaded:
        """The index's embedder, loaded on first use and checked against its canary."""
        if self.manifest.embedder is None:
            raise InputError(
                "This index was built from bare embeddings, so it cannot embed images or texts. "
                "Give embeddings, or build the index with `embedder`."
            )
        return load_verified(self.manifest.embedder, self._given_embedder, "embedder", self.device)


def as_base_set(source: Any) -> BaseSet | None:
    """Open a source that is itself an index. Any other gives None."""
    if is_path(source) and store.is_index(locate(source)):
        return BaseSet.open(source)
    return source if isinstance(source, BaseSet) else None
