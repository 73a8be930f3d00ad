"""Detecting a damaged index, by hashing its vectors as they are read and comparing with its fingerprint."""

import threading
from typing import Any

from ..arrays import Floats, Ints
from .store import FINGERPRINT_DIGITS, SCAN_ROWS, Snapshot, start_fingerprint


class VerifiedVectors:
    """Reads a snapshot's vectors, and checks them against its fingerprint in one pass.

    Slices that go from the first row to the last are hashed as they are read, and the last one raises if the index is
    damaged. Rows that are asked for by number wait until the pass has been completed.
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
        """Hash the next rows."""
        self._digest = self._digest or start_fingerprint(self._snapshot.manifest, self._snapshot.items(["id", "label"]))
        self._digest.update(vectors.data)
        self._hashed += len(vectors)

    def _finish(self) -> None:
        """Hash the rows that remain, and raise if the result is not the fingerprint."""
        while self._hashed < len(self._snapshot):
            self._add(self._snapshot.vectors_at(slice(self._hashed, self._hashed + SCAN_ROWS)))
        self._snapshot.check_fingerprint(self._digest.hexdigest()[:FINGERPRINT_DIGITS])
