"""Reading a snapshot's vectors, checked against its fingerprint before any is relied on."""

import threading
from typing import Any

from ..arrays import Floats, Ints
from .store import FINGERPRINT_DIGITS, SCAN_BATCH_SIZE, Snapshot, start_fingerprint


class VerifiedVectors:
    """A pass from the first row to the last is hashed as it goes, and raises at its end if the index is damaged.

    Rows that are asked for out of that order wait for the pass to be completed. It is made only once.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._digest: Any = None
        self._hashed, self._lock = 0, threading.Lock()

    def vectors_at(self, rows: Ints | slice) -> Floats:
        """Read some vectors. A caller that reads slices must go on to the last row before it relies on any."""
        if not isinstance(rows, slice):
            with self._lock:
                self._finish()
            return self._snapshot.vectors_at(rows)
        vectors, start = self._snapshot.vectors_at(rows), rows.start or 0
        with self._lock:
            if start == self._hashed < len(self._snapshot):
                self._add(vectors)
            if start + len(vectors) == len(self._snapshot):
                self._finish()
        return vectors

    def _add(self, vectors: Floats) -> None:
        self._digest = self._digest or start_fingerprint(self._snapshot.manifest, self._snapshot.items(["id", "label"]))
        self._digest.update(vectors.data)
        self._hashed += len(vectors)

    def _finish(self) -> None:
        while self._hashed < len(self._snapshot):
            self._add(self._snapshot.vectors_at(slice(self._hashed, self._hashed + SCAN_BATCH_SIZE)))
        self._snapshot.check_fingerprint(self._digest.hexdigest()[:FINGERPRINT_DIGITS])
