"""Lazy access to an index's items: their ids, labels, vectors, digests and contents."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Bools, Floats, Ints, Objects
from ..data.contents import Content, Modality, Text, from_address, read_verified
from ..data.images.decode import Thumbnail
from ..data.items import Items
from ..data.storage.paths import PathOrS3
from ..data.tables.results import LISTED_NEIGHBORS, NearestItems
from ..process import loaded_once
from ..scores.distance import Metric
from . import store
from .checksum import VerifiedVectors
from .manifest import Manifest


@dataclass(frozen=True)
class MemoryRows:
    """The rows of an index that is not stored, read in the same way as a `Snapshot`'s."""

    table: pa.Table
    vectors: Floats
    path = None

    def __len__(self) -> int:
        return len(self.table)

    def items(self, columns: list[str]) -> pa.Table:
        return self.table.select(columns)

    def items_at(self, rows: Ints, columns: list[str]) -> pa.Table:
        return self.items(columns).take(pa.array(rows, pa.int64()))

    def vectors_at(self, rows: Ints | slice) -> Floats:
        return self.vectors[rows]


class StoredItems:
    """The ids, labels, vectors and contents of an index's items. Each column is read when it is first needed."""

    def __init__(self, manifest: Manifest, rows: store.Snapshot | MemoryRows) -> None:
        self.manifest, self._rows = manifest, rows
        self.path: PathOrS3 | None = rows.path
        self._columns: dict[str, pa.Array] = {}
        self._vector_reader = VerifiedVectors(rows) if isinstance(rows, store.Snapshot) else rows

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def metric(self) -> Metric:
        return self.manifest.metric

    @property
    def dimensions(self) -> int:
        return self.manifest.dimensions

    @property
    def modality(self) -> Modality | None:
        """Whether its embedder reads images or texts, or None if it has no embedder."""
        return self.manifest.embedder.source_modality if self.manifest.embedder else None

    @cached_property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint or store.fingerprint(
            self.manifest, self._rows.items(["id", "label"]), [self.vectors]
        )

    @loaded_once
    def vectors(self) -> Floats:
        """All vectors, in memory, as they are stored: for cosine, of unit length in float16."""
        return self._vector_reader.vectors_at(slice(None))

    def vectors_at(self, rows: Ints | slice) -> Floats:
        """Read some vectors without loading the others. Damage shows in slices only when the last row is read."""
        return self.vectors[rows] if "vectors" in vars(self) else self._vector_reader.vectors_at(rows)

    def column(self, name: str) -> pa.Array:
        """Get one column for all items, reading it on first use."""
        if name not in self._columns:
            self._columns[name] = self._rows.items([name])[name].chunk(0)
        return self._columns[name]

    @property
    def ids(self) -> Objects:
        return self.column("id").to_numpy(zero_copy_only=False)

    @cached_property
    def classes(self) -> list[str]:
        return sorted(pc.unique(self.column("label")).drop_null().to_pylist())

    @cached_property
    def class_numbers(self) -> Ints:
        """Each item's position in `classes`, or -1 if it has no label."""
        return pc.index_in(self.column("label"), pa.array(self.classes, pa.string())).fill_null(-1).to_numpy()

    def class_sizes(self, rows: Ints) -> Ints:
        """Count, for each of these rows, the items that have its label; 0 if it has none."""
        return self._class_sizes[self.class_numbers[rows]]

    @cached_property
    def _class_sizes(self) -> Ints:
        return np.append(np.bincount(self.class_numbers + 1)[1:], 0)

    def holds(self, digests: list[bytes]) -> Bools:
        """Tell, for each digest, whether an item has exactly that file or text."""
        asked, held = np.array(digests, "S16"), self._sorted_digests
        return np.asarray(np.searchsorted(held, asked, "right") > np.searchsorted(held, asked))

    @cached_property
    def _sorted_digests(self) -> Objects:
        digests = self._rows.items(["digest"])["digest"].drop_null()
        return np.sort(digests.filter(pc.equal(pc.binary_length(digests), 16)).to_numpy().astype("S16"))

    def contents(self, rows: Ints) -> list[Content | None]:
        """Get these items' texts, or the paths where their images should be now."""
        if self.path is None:
            return [None] * len(rows)
        if self.modality == "text":
            texts = self._rows.items_at(rows, ["text"])["text"].to_pylist()
            return [None if text is None else Text(text) for text in texts]
        roots = [source.root(self.path) for source in self.manifest.sources]
        found = self._rows.items_at(rows, ["source", "path"]).to_pylist()
        return [row["path"] and from_address(row["path"], roots[row["source"]]) for row in found]

    def verified_contents(self, rows: Ints) -> list[Content | None]:
        """Get these items' texts or image bytes. A file that has changed since it was indexed comes as `Broken`."""
        digests = self._rows.items_at(rows, ["digest"])["digest"].to_pylist()
        return list(map(read_verified, self.contents(rows), digests, strict=True))

    def previews(self, rows: Ints) -> list[Content | None]:
        """Get what to show of these items: an exported index's thumbnails, or else their verified contents."""
        if not self.manifest.has_thumbnails:
            return self.verified_contents(rows)
        return [jpeg and Thumbnail(jpeg) for jpeg in self.items_at(rows, ["thumbnail"])["thumbnail"].to_pylist()]

    def items_at(self, rows: Ints, columns: list[str]) -> pa.Table:
        """Read these columns for some rows."""
        return self._rows.items_at(rows, columns)

    def blank_nearest(self, items: int) -> NearestItems:
        """Allocate the lists of nearest base items for `items` queries, to be filled in by the caller."""
        shape = (items, min(LISTED_NEIGHBORS, len(self)))
        return NearestItems(np.full(shape, -1), np.full(shape, np.nan, np.float32), self.column("id"), self._labels)

    @cached_property
    def _labels(self) -> pa.Array:
        return self.column("label").cast(pa.int64()) if self.has_integer_labels else self.column("label")

    @cached_property
    def has_integer_labels(self) -> bool:
        """Whether the labels were given as integers, and so are given back as integers."""
        return self.manifest.integer_labels and all(name.lstrip("-").isdecimal() for name in self.classes)

    def as_items(self) -> Items:
        """Give all items with their vectors, so that the index can serve as a source."""
        contents, digests = self.contents(np.arange(len(self))), self._rows.items(["digest"])["digest"]
        return Items(
            ids=self.column("id").to_pylist(),
            labels=self.column("label").to_pylist() if self.classes else None,
            integer_labels=self.has_integer_labels,
            contents=contents if any(contents) else None,
            modality=self.modality or "image",
            embeddings=self.vectors,
            digests=None if digests.null_count else digests.to_pylist(),
            origin=self.path,
        )
