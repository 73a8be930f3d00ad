"""`Index`, the public class for a base set's embeddings."""

from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, Objects, as_floats
from ..data.argument_types import ItemSource, ItemValues
from ..data.contents import Modality
from ..data.items import Items, from_embeddings
from ..data.selection import random_rows
from ..data.sources.read import read_source
from ..data.storage.atomic import PathLike
from ..data.storage.lance_io import has_commit
from ..data.storage.paths import PathOrS3, is_path, locate
from ..data.tables.read import TABLE_SUFFIXES
from ..data.tables.results import LISTED_NEIGHBORS, ResultTable
from ..errors import InputError
from ..models.fingerprint import ModelSource, modality_of
from ..scores.density import DEFAULT_NEIGHBORS, density
from ..scores.distance import Metric
from ..scores.familiarity import familiarity
from ..search.vectors import check_metric, prepare
from . import build, store
from .base_set import BaseSet, Neighbors, as_base_set
from .build import Changes
from .embed import embed_in_chunks
from .leave_one_out import reference_densities
from .reviewed import rows_to_index

type Source = ItemSource | Index
# A name, or the URL of a Chroma server.
type SearchBackend = Literal["exact", "approximate", "chroma"] | str


@dataclass(frozen=True, repr=False, eq=False)
class Scores(ResultTable):
    """How far each item lies from the base set: a table with one NumPy array for each column.

    Attributes:
        id: The item's path, id or row number, as text.
        distance: To the N-th nearest base item.
        density: The mean cosine similarity to the N nearest, or minus their mean Euclidean distance.
        familiarity: A p-value of the density against base items. Under 0.01 is unusual.
        nearest: The nearest base item's id.
        neighbors: The first five, each as a dictionary of `id`, `label` and `distance`.
        problem: Why the item could not be read, or None.
        carried: The source table's other columns, by name. Each is also an attribute, and is saved after the others.

    Example:
        >>> scores = index.score(x_new)
        >>> scores[scores.familiarity < 0.01].to_pandas().shape[1]
        7
    """

    COLUMNS = ("id", "distance", "density", "familiarity", "nearest", "neighbors", "problem")

    distance: Floats
    density: Floats
    familiarity: Floats


class Index:
    """The embeddings of a base set, usually the classifier's training set, with its ids and labels.

    Make one with `build`, `open` or `from_embeddings`. It is one snapshot: later updates on disk do not change it.

    Attributes:
        changes: What `build` added, updated and removed, or None if the index came another way.

    Example:
        >>> Index.from_embeddings(x, labels=y)
        Index(900 x 32, cosine, in memory)
    """

    def __init__(self, base_set: BaseSet, changes: Changes | None = None) -> None:
        self._base_set, self.changes = base_set, changes
        self._reference_densities: dict[int, Floats] = {}

    @classmethod
    def build(
        cls,
        source: Source,
        path: PathLike,
        *,
        embedder: ModelSource | None = None,
        embedder_size: int | None = None,
        embedder_prompt: str | None = None,
        metric: Metric | None = None,
        add: bool = False,
        prune: bool = False,
        labels: ItemValues | None = None,
        ids: ItemValues | None = None,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> Index:
        """Embed a source into the index at `path`, or bring that index up to date with it.

        Only new and changed items are embedded, so the same call also resumes an interrupted one.

        Args:
            source: Images or texts: a folder, a table, shards, a list or a Dataset. Or embeddings, or another index.
            path: The index's folder, on disk or in S3.
            embedder: "fast", a model's name or path, a `(module, transform)` pair, or a function. An existing index
                keeps its own. A new one defaults to facebook/dinov2-small, or for texts
                sentence-transformers/all-MiniLM-L6-v2.
            embedder_size: The side, in pixels, of the images that the embedder gets, in place of its own. Smaller is
                faster. The index keeps it.
            embedder_prompt: What a text embedder puts before every text, such as "query: " for e5. The index keeps it.
            metric: The distance. An existing index keeps its own, and a new one defaults to cosine.
            add: Add a source that the index does not know yet, beside its others.
            prune: Remove the items that this source no longer has.
            labels: One class for each item, in place of the source's own.
            ids: One unique id for each item, in place of the source's own.
            device: A torch device. The default is CUDA, then Apple MPS, then the CPU.
            batch_size: Items in each batch of the model. The default suits the device.

        Returns:
            The index after the update, with its `changes`.

        Example:
            >>> Index.build("train/", "train.index", embedder="facebook/dinov2-small").changes.added
            60
        """
        location = locate(path)
        options = build.Options(embedder, metric, device, add, prune, batch_size, embedder_prompt, embedder_size)
        if other := as_base_set(unwrap(source)):
            options.made_by, options.metric = other.manifest.embedder, metric or other.metric
            options.pixel_ranges = other.manifest.pixel_ranges
            other.check_usable_as(check_metric(options.metric))
            if other.path and other.path.resolve() == location.resolve():
                raise InputError(f"{path} cannot be its own source. Name the folder that it was built from.")
        items = other.as_items() if other else read_source(source, _expected_modality(source, location, embedder))
        if (is_random := random_rows(items.given(labels, ids))) is not None:
            earlier = None
            with suppress(InputError):  # there is no finished snapshot yet
                earlier = BaseSet.open(path, embedder, device)
            rows = rows_to_index(items, is_random, earlier)
            if earlier and not rows:
                return cls(earlier, build.Changes())
            items = items.take(rows)
        changes, loaded = build.update(location, items, options)
        # A caller's own model may still change, so it is checked again when it is needed.
        return cls(BaseSet.open(path, loaded if loaded and loaded.record.name else embedder, device), changes)

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        embedder: ModelSource | None = None,
        device: str | None = None,
        fingerprint: str | None = None,
    ) -> Index:
        """Open a stored index. Its vectors and its embedder are loaded when they are first needed.

        Args:
            path: The index's folder, on disk or in S3.
            embedder: The model that built it, if that has moved or was passed in Python. Another model is refused.
            device: A torch device. The default is CUDA, then Apple MPS, then the CPU.
            fingerprint: That of an earlier snapshot, as `list_snapshots` gives it. The default is the newest.

        Returns:
            The index.

        Example:
            >>> len(Index.open("stored.index"))
            900
        """
        return cls(BaseSet.open(path, embedder, device, fingerprint))

    @classmethod
    def from_embeddings(
        cls,
        embeddings: ArrayLike,
        *,
        labels: ItemValues | None = None,
        ids: ItemValues | None = None,
        metric: Metric = "cosine",
        path: PathLike | None = None,
        device: str | None = None,
    ) -> Index:
        """Make an index of embeddings that you have computed yourself.

        Args:
            embeddings: A matrix with one row for each item.
            labels: One class for each item. With them, a gate ranks mistakes far better.
            ids: One unique id for each item. The default is the row numbers.
            metric: The distance.
            path: Where to store the index. Without it, the index stays in memory.
            device: The torch device to search on. The default is CUDA, then Apple MPS, then the CPU.

        Returns:
            The index.

        Example:
            >>> Index.from_embeddings(x, labels=y, metric="euclidean").dimensions
            32
        """
        items = from_embeddings(embeddings).given(labels, ids)
        if path is not None:
            return cls.build(items, path, metric=metric, prune=True, device=device)
        return cls(BaseSet.in_memory(items, np.asarray(items.embeddings), metric, device))

    def __len__(self) -> int:
        return len(self._base_set)

    def __repr__(self) -> str:
        return f"Index({len(self):,} x {self.dimensions}, {self.metric}, {self.path or 'in memory'})"

    @property
    def path(self) -> PathOrS3 | None:
        """Where the index is stored, or None if it is in memory."""
        return self._base_set.path

    @property
    def metric(self) -> Metric:
        """The distance: cosine or Euclidean."""
        return self._base_set.metric

    @property
    def dimensions(self) -> int:
        """The length of an embedding."""
        return self._base_set.dimensions

    @property
    def modality(self) -> Modality | None:
        """Whether the embedder reads images or texts, or None if the index was made from embeddings."""
        return self._base_set.modality

    @property
    def fingerprint(self) -> str:
        """A hash of the ids, labels and vectors, by which a gate finds this snapshot again."""
        return self._base_set.fingerprint

    @property
    def ids(self) -> Objects:
        """Each item's id, as text."""
        return self._base_set.ids

    @property
    def labels(self) -> Objects:
        """Each item's label as text, or None where it has none."""
        return self._base_set.column("label").to_numpy(zero_copy_only=False)

    @property
    def classes(self) -> list[str]:
        """The distinct labels, sorted."""
        return self._base_set.classes

    @property
    def vectors(self) -> Floats:
        """All embeddings, read into memory. For the cosine metric they have unit length, in float16."""
        return self._base_set.vectors

    def vectors_at(self, rows: Ints | slice) -> Floats:
        """Read some embeddings, without holding the others in memory.

        Args:
            rows: Positions in the index.

        Returns:
            Those rows of `vectors`.

        Example:
            >>> index.vectors_at(slice(5)).shape
            (5, 32)
        """
        return self._base_set.vectors_at(rows)

    def info(self) -> dict[str, Any]:
        """Describe the index, as the `info` command does.

        Returns:
            Its `items`, `dimensions`, `classes`, `embedder`, `metric`, `sources`, `fingerprint` and `format`.

        Example:
            >>> index.info()["classes"]
            6
        """
        return self._base_set.info()

    def embed(self, source: Source, *, batch_size: int | None = None) -> Floats:
        """Embed items with the index's embedder, without adding them to it.

        Args:
            source: Images or texts, in any form that `build` takes.
            batch_size: Items in each batch of the model. The default suits the device.

        Returns:
            A float32 matrix with one row for each item, of unit length for the cosine metric. An unreadable item gets
            a row of NaN, and a warning.

        Example:
            >>> image_index.embed("new/").shape == (60, image_index.dimensions)
            True
        """
        items, base_set = self._read(source), self._base_set
        vectors = np.full((len(items), self.dimensions), np.nan, np.float32)
        problems: dict[str, str] = {}
        for chunk in embed_in_chunks(items, [base_set.view(items.embeddings)], batch_size=batch_size):
            problems |= {items.ids[position]: problem for position, problem in chunk.problems.items()}
            if len(chunk.positions):
                vectors[chunk.positions] = chunk.vectors[0]
        build.report_unreadable(items, problems)
        return vectors

    def search(
        self,
        queries: Source,
        k: int = DEFAULT_NEIGHBORS,
        *,
        search: SearchBackend = "exact",
        batch_size: int | None = None,
    ) -> Neighbors:
        """Find the `k` nearest base items of each query, nearest first.

        Args:
            queries: Images or texts, a matrix of embeddings, or one embedding.
            k: Neighbors for each query; at most `len(index)`.
            search: The back end: "exact", "approximate", "chroma", or the URL of a Chroma server.
            batch_size: Items in each batch of the model. The default suits the device.

        Returns:
            Distances, ids and row numbers, each of shape (queries, k).

        Example:
            >>> index.search(x_new[:2], k=3).ids.shape
            (2, 3)
            >>> image_index.search("new/red/2-000.png", k=1).ids[0, 0].startswith("red/")
            True
        """
        base_set = self._base_set
        base_set.check_neighbors(k)
        items = self._read(np.atleast_2d(as_floats(queries, "queries")) if _is_one_vector(queries) else queries)
        if items.embeddings is not None:
            return base_set.search_prepared(prepare(items.embeddings, self.metric, items.ids), k, search)
        vectors = self.embed(items, batch_size=batch_size)
        readable = ~np.isnan(vectors[:, 0])
        found = base_set.search_prepared(vectors[readable], k, search)
        distances, rows = np.full((len(items), k), np.nan, np.float32), np.full((len(items), k), -1)
        distances[readable], rows[readable] = found.distances, found.rows
        return Neighbors(distances, rows, base_set.column("id"))

    def score(self, source: Source, *, neighbors: int | None = None, batch_size: int | None = None) -> Scores:
        """Measure how far each item lies from the base set. It needs no classifier and no labels.

        Args:
            source: Images, texts or embeddings, in any form that `build` takes.
            neighbors: N, the number of nearest base items to measure by. The default is 10.
            batch_size: Items in each batch of the model. The default suits the device.

        Returns:
            One row for each item, in input order.

        Example:
            >>> bool(index.score(x_other).familiarity.mean() < index.score(x_new).familiarity.mean())
            True
        """
        base_set = self._base_set
        neighbors = min(DEFAULT_NEIGHBORS, len(self)) if neighbors is None else neighbors
        base_set.check_neighbors(neighbors)
        items = self._read(source)
        listed = min(LISTED_NEIGHBORS, len(self))
        distance, densities = np.full(len(items), np.nan, np.float32), np.full(len(items), np.nan)
        nearest, problems = base_set.blank_nearest(len(items)), np.full(len(items), None, object)
        for chunk in embed_in_chunks(items, [base_set.view(items.embeddings)], batch_size=batch_size):
            problems[list(chunk.problems)] = list(chunk.problems.values())
            if not len(chunk.positions):
                continue
            found = base_set.search_prepared(chunk.vectors[0], max(neighbors, listed))
            at = chunk.positions
            distance[at] = found.distances[:, neighbors - 1]
            densities[at] = density(found.distances, neighbors, self.metric)
            nearest.rows[at], nearest.distances[at] = found.rows[:, :listed], found.distances[:, :listed]
        if neighbors not in self._reference_densities:
            self._reference_densities[neighbors] = reference_densities(base_set, neighbors)
        p_values = np.where(np.isnan(densities), np.nan, familiarity(densities, self._reference_densities[neighbors]))
        ids = np.array(items.ids, object)
        return Scores(ids, problems, nearest, distance, densities, p_values, carried=items.carried)

    def _read(self, source: Source) -> Items:
        items = self._base_set.read(unwrap(source))
        items.check_matrices(1)
        return items


@overload
def unwrap(source: Index) -> BaseSet: ...
@overload
def unwrap(source: object) -> Any: ...
def unwrap(source: object) -> Any:
    """Give an `Index`'s base set, for use within the library. Anything else is returned as it is."""
    return source._base_set if isinstance(source, Index) else source


def _expected_modality(source: Source, location: PathOrS3, embedder: ModelSource | None) -> Modality | None:
    """Tell whether a list or a table holds paths or texts, by the embedder that will read it."""
    if has_commit(location) and (record := store.Snapshot(location).manifest.embedder):
        return record.source_modality
    is_unambiguous = is_path(source) and locate(source).suffix.lower() not in TABLE_SUFFIXES
    return None if is_unambiguous else modality_of(embedder)


def _is_one_vector(queries: Any) -> bool:
    """Tell one embedding from a matrix, or from a list of images or texts."""
    if getattr(queries, "ndim", None) == 1 and hasattr(queries, "tolist"):
        queries = queries[:1].tolist()
    return isinstance(queries, list | tuple) and bool(queries) and isinstance(queries[0], Real)
