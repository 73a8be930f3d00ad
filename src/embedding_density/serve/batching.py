"""One thread runs the gate, on all the requests that have gathered since its last batch."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

from ..cancellation import cancel_when
from ..gate.features import FeatureExtractor
from .requests import characters
from .uploads import overloaded

type Rows = list[dict[str, Any]]
# Past this, more items gain no speed, and only delay the first answer.
_ITEMS_A_BATCH = 32
_CHARACTERS_AN_ITEM = 500


class _Job(NamedTuple):
    extractor: FeatureExtractor
    answer: Future[Rows]
    size: int


class Batcher:
    def __init__(self, decide: Callable[[list[FeatureExtractor]], Rows], capacity: int) -> None:
        self._decide, self._capacity = decide, capacity
        self._waiting: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._waiting)

    def check_room(self) -> None:
        if len(self) >= self._capacity:
            raise overloaded()

    def submit(self, extractor: FeatureExtractor) -> Future[Rows]:
        size = len(extractor.items) + characters(extractor.items) // _CHARACTERS_AN_ITEM
        with self._changed:
            self.check_room()
            self._waiting.append(job := _Job(extractor, Future(), size))
            self._changed.notify()
        return job.answer

    def withdraw(self, answer: Future[Rows]) -> None:
        """For a client that has hung up. Work that has begun stops once nobody waits for it."""
        with self._changed:
            answer.cancel()
            self._waiting = deque(job for job in self._waiting if job.answer is not answer)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        """Until it is closed and has nothing left."""
        while jobs := self._next_batch():
            self._answer(jobs)
            del jobs  # their uploads, which would stay while it waits

    def _next_batch(self) -> list[_Job]:
        """The oldest request, and those that can go through the gate with it."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            taken: list[_Job] = []
            left, items = deque[_Job](), 0
            for job in self._waiting:
                items_with = items + job.size
                if not taken or (items_with <= _ITEMS_A_BATCH and job.extractor.form == taken[0].extractor.form):
                    taken, items = [*taken, job], items_with
                else:
                    left.append(job)
            self._waiting = left
            return taken

    def _answer(self, jobs: list[_Job]) -> None:
        try:
            with cancel_when(lambda: all(job.answer.cancelled() for job in jobs)):
                rows = iter(self._decide([job.extractor for job in jobs]))
        except Exception as error:  # it belongs to one of the requests, and must not fail the others
            for job in jobs:
                with suppress(InvalidStateError):
                    self._answer([job]) if len(jobs) > 1 else job.answer.set_exception(error)
            return
        for job in jobs:
            with suppress(InvalidStateError):  # its client has hung up
                job.answer.set_result([next(rows) for _ in job.extractor.items.ids])
