"""Holding back a service's single decisions, so that a monitor tests many at once."""

import atexit
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from ..predict import Decisions

# A test takes some 20 ms, however few items it has.
_MIN_ITEMS_TESTED_AT_ONCE, _MAX_WAITING_ITEMS = 32, 128
_MAX_WAITING_SECONDS = 5.0


class Backlog:
    """The decisions that wait for a test. `on_idle` is called if they wait too long, or the process ends."""

    def __init__(self, on_idle: Callable[[], object] | None) -> None:
        self._on_idle, self._emptied_at = on_idle, -float("inf")
        self._timer: threading.Timer | None = None
        self._tables: list[Decisions] = []
        self.items = 0

    def hold(self, decisions: Decisions) -> bool:
        """Keep the decisions for later and give True, unless it is time to test them."""
        is_late = time.monotonic() - self._emptied_at >= _MAX_WAITING_SECONDS
        if is_late or len(decisions) >= _MIN_ITEMS_TESTED_AT_ONCE or self.items + len(decisions) >= _MAX_WAITING_ITEMS:
            return False
        self._tables.append(replace(decisions, contents=None))
        self.items += len(decisions)
        if self._on_idle and not self._timer:
            self._timer = threading.Timer(_MAX_WAITING_SECONDS, self._on_idle)
            self._timer.daemon = True
            self._timer.start()
            atexit.register(self._on_idle)
        return True

    def take(self) -> list[Decisions]:
        """Empty the backlog, and give what it held."""
        if self._timer and self._on_idle:
            self._timer.cancel()
            atexit.unregister(self._on_idle)
        tables, self._tables, self.items, self._timer, self._emptied_at = self._tables, [], 0, None, time.monotonic()
        return tables
