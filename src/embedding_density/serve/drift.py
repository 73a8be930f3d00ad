"""Feeding the stream monitor now and then, so that no request waits for it or for its file."""

import threading
from typing import Any

from ..errors import InputError, first_line, warn
from ..gate.drift.monitor import Monitor
from ..gate.features import Features

SECONDS_BETWEEN_UPDATES = 5.0
_MOST_HELD = 4096


class DriftFeeder:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._held: list[Features] = []
        self._unreadable = 0
        self._holding, self._updating = threading.Lock(), threading.Lock()
        self._problem: str | None = None

    def hold(self, parts: list[Features], unreadable: int = 0) -> None:
        with self._holding:
            self._held += parts
            self._unreadable += unreadable
            is_full = sum(map(len, self._held)) >= _MOST_HELD
        if is_full:
            self.status()

    def status(self, *, reset: bool = False) -> dict[str, Any]:
        """After all that was answered so far."""
        with self._updating:
            with self._holding:
                parts, self._held = self._held, []
                unreadable, self._unreadable = self._unreadable, 0
            try:
                if parts or unreadable:
                    self._monitor.add(parts, unreadable)
                    self._problem = None
            except Exception as error:  # whatever it is, it is no reason to stop deciding, or to stop watching
                problem = (
                    str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {first_line(error)}."
                )
                if not self._problem:
                    warn(f"The drift monitor is missing items. {problem}")
                self._problem = problem
            if reset:
                self._monitor.reset()
            return self._monitor.status() | {"problem": self._problem}
