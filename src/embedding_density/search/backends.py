"""The table of search back ends. To add one, write it in a file beside this and list it here."""

from importlib import import_module
from typing import Protocol

from ..arrays import Floats, Ints
from ..data.storage.paths import PathOrS3
from ..errors import InputError
from ..scores.distance import Metric

# By name or URL scheme. Each module has `open_search(base, search, refill)`, and is imported only when used.
_MODULES = {
    "exact": ".dispatch",
    "approximate": ".approximate.build",
    "chroma": ".chroma",
    "http://": ".chroma",
    "https://": ".chroma",
}


class Searchable(Protocol):
    """What a back end needs of an index."""

    @property
    def vectors(self) -> Floats: ...
    @property
    def metric(self) -> Metric: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def dimensions(self) -> int: ...
    @property
    def approximate_folder(self) -> PathOrS3: ...

    path: PathOrS3 | None
    device: str | None

    def __len__(self) -> int: ...

    def vectors_at(self, rows: Ints | slice) -> Floats:
        """Read some vectors without loading the others."""


class Search(Protocol):
    """What a back end provides."""

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        """Return the distances and rows of each query's `k` nearest, nearest first, with ties to the lower row.

        `queries` come from `prepare`.
        """


def open_search(base: Searchable, search: str, refill: bool = False) -> Search:
    """Open the back end that `search` names, by its name or its URL."""
    module = _MODULES.get("".join(search.partition("://")[:2]))
    if module is None:
        raise InputError(
            f"The search must be exact, approximate, chroma, or a Chroma server's http:// address, not {search!r}."
        )
    opened: Search = import_module(module, __package__).open_search(base, search, refill)
    return opened
