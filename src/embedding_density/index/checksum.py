"""Reading a snapshot's vectors, checked against its fingerprint before any is relied on."""

import threading
from typing import Any

from ..arrays import Floats, Ints
from .store import FINGERPRINT_DIGITS, SCAN_ROWS, Snapshot, start_fingerprint


class VerifiedVectors:
    """A pass from the first row to the last is hashed as it goes, and raises at its end if the index is damaged.

    Rows that are asked for out of that order wait for the pass to be completed. It is made only once.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._digest: Any = None
        self._hashed, self._lock = 0, threading.Lock()

    def scan(self, rows: slice) -> Floats:
        """For a caller that goes on to the last row before it uses what it has read."""
        vectors = self._snapshot.vectors_at(rows)
        with self._lock:
            if (rows.start or 0) == self._hashed < len(self._snapshot):
                self._add(vectors)
            if (rows.start or 0) + len(vectors) == len(self._snapshot):
                self._finish()
        return vectors

    def at(self, rows: Ints) -> Floats:
        with self._lock:
            self._finish()
        return self._snapshot.vectors_at(rows)

    def _add(self, vectors: Floats) -> None:
        self._digest = self._digest or start_fingerprint(self._snapshot.manifest, self._snapshot.items(["id", "label"]))
        self._digest.update(vectors.data)
        self._hashed += len(vectors)

    def _finish(self) -> None:
        while self._hashed < len(self._snapshot):
            self._add(self._snapshot.vectors_at(slice(self._hashed, self._hashed + SCAN_ROWS)))
        self._snapshot.check_fingerprint(self._digest.hexdigest()[:FINGERPRINT_DIGITS])
