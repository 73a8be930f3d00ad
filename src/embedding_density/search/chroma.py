"""Approximate search through Chroma, embedded or as a server. It holds only a copy of the index's vectors."""

import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from .. import progress
from ..arrays import Floats, Ints
from ..errors import InputError, UnavailableError, first_line, needs_older_python, require_extra
from . import dispatch
from .backends import Searchable
from .vectors import prepare

_FILL_BATCH_SIZE = 2000
# Chroma looks its results up in one SQL statement, which takes a limited number of them.
_MAX_RESULTS_PER_REQUEST = 16_000
_CHECKED_ROWS = 64
_CONNECT_TIMEOUT_SECONDS = 10
_HNSW_SETTINGS = {"ef_construction": 200, "ef_search": 200, "max_neighbors": 32}


def open_search(base: Searchable, search: str, refill: bool) -> ChromaSearch:
    return ChromaSearch(base, search, refill)


class ChromaSearch:
    """Searches a Chroma collection that copies one snapshot, and fills it first if it is incomplete.

    The collection is named by the snapshot's fingerprint, and has row numbers as ids.
    """

    def __init__(self, base: Searchable, search: str, refill: bool) -> None:
        self._base, self._name = base, search
        self._space = "cosine" if base.metric == "cosine" else "l2"
        self._where = "The embedded Chroma store" if search == "chroma" else f"The Chroma server at {search}"
        self._remedy = "" if search == "chroma" else " Start it with: chroma run --path FOLDER"
        name, settings = f"embedding-density-{base.fingerprint}", _HNSW_SETTINGS | {"space": self._space}
        with self._translate_errors():
            client = _connect(search, base)
            if refill:
                client.get_or_create_collection(name, embedding_function=None)
                client.delete_collection(name)
            self._collection = client.get_or_create_collection(
                name, configuration={"hnsw": settings}, embedding_function=None
            )
            self._check(complete=False)
            self._fill()
            self._check(complete=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn any failure of Chroma into `UnavailableError`."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # from Chroma, its HTTP library or its storage
            raise UnavailableError(f"{self._where} does not answer: {first_line(error)}.{self._remedy}") from error

    def _vectors(self, rows: Any) -> Floats:
        return prepare(self._base.vectors_at(np.asarray(rows, np.int64)), self._base.metric, [])

    def _fill(self) -> None:
        """Upload the missing vectors, in row order, so that an interrupted run resumes from the collection's count."""
        size = len(self._base)
        held = self._collection.count()
        with progress.track("Filling Chroma", size - held) as advance:
            for start in range(held, size, _FILL_BATCH_SIZE):
                rows = range(start, min(start + _FILL_BATCH_SIZE, size))
                self._collection.upsert(list(map(str, rows)), self._vectors(rows))
                advance(len(rows))

    def _check(self, *, complete: bool) -> None:
        """Check the collection's size, metric and a sample of its vectors. Unless `complete`, it may lack rows."""
        size, held = len(self._base), self._collection.count()
        space = self._collection.configuration_json["hnsw"]["space"]
        fits = (held == size if complete else held <= size) and space == self._space
        if fits and held:
            rows = np.unique(np.linspace(0, held - 1, _CHECKED_ROWS).astype(int))
            found = self._collection.get(list(map(str, rows)), include=["embeddings"])
            ours = self._vectors(list(map(int, found["ids"])))
            fits = len(ours) == len(rows) and ours.shape == np.shape(found["embeddings"])
            fits = fits and np.allclose(found["embeddings"], ours, rtol=1e-4, atol=1e-6)
        if not fits:
            raise InputError(
                f"{self._where} holds other vectors than the index in its collection {self._collection.name}. "
                f"Fill it again with: embedding-density refill INDEX|GATE --search {self._name}"
            )

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        """Query Chroma in batches. A query that gets fewer than `k` results is searched exactly."""
        distances, rows = np.empty((len(queries), k), np.float32), np.full((len(queries), k), -1)
        step = max(1, _MAX_RESULTS_PER_REQUEST // k)
        for start in range(0, len(queries), step):
            with self._translate_errors():
                found = self._collection.query(queries[start : start + step], n_results=k, include=["distances"])
            for query, (ids, gaps) in enumerate(zip(found["ids"], found["distances"], strict=True), start):
                if len(ids) == k:
                    rows[query], distances[query] = list(map(int, ids)), gaps
        # Chroma's l2 is squared, and its cosine distance can round to just below zero.
        distances = np.where(rows < 0, 0, distances).clip(0)
        distances = distances if self._space == "cosine" else np.sqrt(distances)
        # Its graph may not reach k rows, as among many copies of one vector.
        if (short := rows[:, 0] < 0).any():
            exact = dispatch.open_search(self._base, "exact", False)
            distances[short], rows[short] = exact.search(queries[short], k)
        order = np.lexsort((rows, distances))
        return np.take_along_axis(distances, order, axis=1), np.take_along_axis(rows, order, axis=1)


def _connect(search: str, base: Searchable) -> Any:
    """Make a client for the embedded store, which lies in a local index's folder or in memory, or for a server."""
    with require_extra("chroma", "Searching with Chroma"):
        import chromadb
    settings = chromadb.Settings(anonymized_telemetry=False)
    if search == "chroma":
        if chromadb.config.is_thin_client:
            raise needs_older_python("The embedded Chroma store", "chroma", ". Or give a server's URL as `search`.")
        if not isinstance(base.path, Path):
            return chromadb.EphemeralClient(settings)
        return chromadb.PersistentClient(base.path / "chroma", settings)
    address = urlsplit(search)
    if not address.hostname or address.username or address.query or address.path.strip("/"):
        raise InputError("A Chroma server's address must be like http://127.0.0.1:8000, with no path or credentials.")
    # Chroma's own client would wait forever for a server that accepts the connection and says nothing.
    urllib.request.urlopen(f"{search.rstrip('/')}/api/v2/heartbeat", timeout=_CONNECT_TIMEOUT_SECONDS).close()
    secure = address.scheme == "https"
    return chromadb.HttpClient(address.hostname, address.port or (443 if secure else 80), secure, settings=settings)
