"""The last hour's decisions and failed requests, by the minute, for the server's page."""

import threading
import time
from collections import Counter

MINUTES = 60
_FAILED = "failed"


class Traffic:
    """Thread-safe counts of decisions by reason, and of failures with the latest one's message."""

    def __init__(self) -> None:
        self._minutes: dict[int, Counter[str]] = {}
        self._lock = threading.Lock()
        self._last_failure = ""

    def add(self, counts: dict[str, int]) -> None:
        with self._lock:
            now = _minute()
            if now not in self._minutes:
                recent = {minute: each for minute, each in self._minutes.items() if minute > now - MINUTES}
                self._minutes = recent | {now: Counter()}
            self._minutes[now].update(counts)

    def add_failure(self, message: str) -> None:
        self._last_failure = message.encode(errors="replace").decode()
        self.add({_FAILED: 1})

    def read(self) -> tuple[list[dict[str, int]], int, str]:
        """Give each minute's decisions, oldest first; the number of failures; and the latest one's message."""
        with self._lock:
            now = _minute()
            minutes = [dict(self._minutes.get(now - age, {})) for age in reversed(range(MINUTES))]
        return minutes, sum(counts.pop(_FAILED, 0) for counts in minutes), self._last_failure


def _minute() -> int:
    return int(time.monotonic() // 60)
