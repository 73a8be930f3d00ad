"""Holding back a service's single decisions, so that a monitor tests many at once."""

import atexit
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace

from ..decisions import Decisions

# A test takes some 20 ms, however few items it has.
_MIN_ITEMS_TESTED_AT_ONCE, _MAX_WAITING_ITEMS = 32, 128
_MAX_WAITING_SECONDS = 5.0


class Backlog:
    """The decisions that wait for a test. Another thread calls `test` if they wait long, or `at_exit`."""

    def __init__(self, test: Callable[[], object], *, at_exit: bool) -> None:
        self._test = test
        self._timer: threading.Timer | None = None
        self._tables: list[Decisions] = []
        self.items = 0
        if at_exit:
            alive = weakref.WeakMethod(test)
            atexit.register(lambda: (found := alive()) and found())

    def hold(self, decisions: Decisions) -> bool:
        """Keep the decisions for later and give True, unless there are enough to test now."""
        if len(decisions) >= _MIN_ITEMS_TESTED_AT_ONCE or self.items + len(decisions) >= _MAX_WAITING_ITEMS:
            return False
        self._tables.append(replace(decisions, contents=None))
        self.items += len(decisions)
        if self.items and not self._timer:
            self._timer = threading.Timer(_MAX_WAITING_SECONDS, self._test)
            self._timer.daemon = True
            self._timer.start()
        return True

    def take(self) -> list[Decisions]:
        """Empty the backlog, and give what it held."""
        if self._timer:
            self._timer.cancel()
        tables, self._tables, self.items, self._timer = self._tables, [], 0, None
        return tables
