"""The manifest: the metadata that an index stores about its metric, embedder, sources and snapshots."""

from pathlib import Path

from pydantic import BaseModel

from ..data.storage.paths import PathOrS3, locate
from ..models.fingerprint import ModelRecord
from ..scores.distance import Metric

FORMAT = 2


class Source(BaseModel, frozen=True):
    """A source that the index was built from. One that was passed in Python has no location, only a `name`."""

    name: str
    id_prefix: str = ""
    is_file: bool = False
    location: str | None = None
    relative_location: str | None = None
    # Format 1 scaled pictures of more than 8 bits by their brightest pixel. Those are embedded again.
    has_robust_scaling: bool = False

    def find(self, index: PathOrS3 | None) -> PathOrS3 | None:
        """Locate the source: beside the index if the two moved together, or else where it was."""
        if isinstance(index, Path) and self.relative_location and (index / self.relative_location).exists():
            return (index / self.relative_location).resolve()
        return locate(self.location) if self.location else None

    def root(self, index: PathOrS3 | None) -> str:
        """Find the folder that its items' stored paths are relative to."""
        found = self.find(index)
        return str(found.parent if self.is_file else found) if found else ""


class Prefix(BaseModel, frozen=True):
    """An earlier snapshot that is the first `items` rows of this one, and so takes no space of its own."""

    fingerprint: str
    items: int


class Manifest(BaseModel, frozen=True):
    """An index's metadata, stored as JSON in its Lance schema.

    `fingerprint` is that of the last finished snapshot. While `complete` is false, an update is running or was
    interrupted, and the rows may differ from that snapshot's.
    """

    format: int = FORMAT
    metric: Metric
    dimensions: int
    embedder: ModelRecord | None = None
    integer_labels: bool = False
    sources: tuple[Source, ...] = ()
    complete: bool = False
    fingerprint: str | None = None
    prefixes: tuple[Prefix, ...] = ()
    pixel_ranges: dict[str, tuple[float, float]] = {}
    # An exported index has no sources, and cannot be updated. It may have a `thumbnail` column.
    is_export: bool = False
    has_thumbnails: bool = False
