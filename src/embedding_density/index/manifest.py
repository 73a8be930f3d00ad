"""What an index records about itself."""

from pathlib import Path

from pydantic import BaseModel

from ..data.places import Place, locate
from ..models.records import ModelRecord
from ..scores.density import Metric

FORMAT = 1


class Source(BaseModel, frozen=True):
    """A remembered source. One that was passed in Python has no location, only a `name`."""

    name: str
    id_prefix: str = ""
    is_file: bool = False
    location: str | None = None
    relative_location: str | None = None

    def find(self, index: Place | None) -> Place | None:
        """Where it is now: beside the index if the two moved together, or else where it was."""
        if isinstance(index, Path) and self.relative_location and (index / self.relative_location).exists():
            return (index / self.relative_location).resolve()
        return locate(self.location) if self.location else None

    def root(self, index: Place | None) -> str:
        """The folder that its items' paths count from."""
        found = self.find(index)
        return str(found.parent if self.is_file else found) if found else ""


class Manifest(BaseModel, frozen=True):
    """`fingerprint` is that of the last whole state. While `complete` is false, the rows differ from it."""

    format: int = FORMAT
    metric: Metric
    dimensions: int
    embedder: ModelRecord | None = None
    integer_labels: bool = False
    sources: tuple[Source, ...] = ()
    complete: bool = False
    fingerprint: str | None = None
