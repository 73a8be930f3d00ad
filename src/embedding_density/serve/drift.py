"""Feeding the drift monitor in batches, so that requests do not each wait for it or for its state file."""

import threading
from typing import Any

from ..errors import InputError, first_line, warn
from ..gate.decisions import Decisions
from ..gate.drift.monitor import Monitor

UPDATE_INTERVAL_SECONDS = 5.0
# Finding groups is quadratic, so a larger batch costs more for each item.
_BATCH_SIZE, _MAX_HELD_ITEMS = 2048, 4096


class DriftFeeder:
    """A thread-safe buffer of decisions in front of a `Monitor`, which outlives the monitor's errors."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._held: list[Decisions] = []
        self._holding, self._updating = threading.Lock(), threading.Lock()
        self._problem: str | None = None

    def hold(self, decisions: Decisions) -> None:
        """Buffer decisions, and pass a full batch to the monitor in another thread.

        The caller waits only if the monitor falls behind.
        """
        with self._holding:
            self._held.append(decisions)
            held = sum(map(len, self._held))
        if held >= _MAX_HELD_ITEMS:
            self.status()
        elif held >= _BATCH_SIZE and not self._updating.locked():
            threading.Thread(target=self.status).start()

    def status(self, *, reset: bool = False) -> dict[str, Any]:
        """Pass the buffer to the monitor, reset that if asked, and return its status.

        A failure to add the items is warned of, and reported under "problem"; it is not raised.
        """
        with self._updating:
            with self._holding:
                parts, self._held = self._held, []
            try:
                if parts:
                    self._monitor.update(parts)
                    self._problem = None
            except Exception as error:  # whatever it is, it is no reason to stop deciding, or to stop watching
                is_expected = isinstance(error, InputError)
                problem = str(error) if is_expected else f"{type(error).__name__}: {first_line(error)}."
                if not self._problem:
                    warn(f"The drift monitor is missing items. {problem}")
                self._problem = problem
            if reset:
                self._monitor.reset()
            return self._monitor.status() | {"problem": self._problem}
