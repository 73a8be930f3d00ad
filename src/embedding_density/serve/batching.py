"""Dynamic batching: one thread runs the gate on the requests that have gathered since its last batch."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

from ..cancellation import cancel_when
from ..gate.features import FeatureExtractor
from .requests import count_characters
from .uploads import overloaded

type DecisionRows = list[dict[str, Any]]
# Past this, more items gain no speed, and only delay the first answer.
_MAX_BATCH_ITEMS = 32
# This much text counts as one more item.
_CHARACTERS_PER_ITEM = 500


class _Job(NamedTuple):
    """A queued request. `size` is its work, counted in items. Only requests of one `form` share a batch."""

    extractor: FeatureExtractor
    future: Future[DecisionRows]
    size: int
    is_trial: bool

    @property
    def form(self) -> tuple[Any, ...]:
        return self.extractor.form, self.is_trial


class Batcher:
    """A bounded queue of requests, and the loop that passes them to `decide` in batches."""

    def __init__(self, decide: Callable[[list[FeatureExtractor], bool], DecisionRows], capacity: int) -> None:
        self._decide, self._capacity = decide, capacity
        self._waiting: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._waiting)

    def check_room(self) -> None:
        """Refuse with 503 if the queue is full."""
        if len(self) >= self._capacity:
            raise overloaded()

    def submit(self, extractor: FeatureExtractor, is_trial: bool) -> Future[DecisionRows]:
        """Queue a request, and return the future of its decisions. A trial is one from the page."""
        size = len(extractor.items) + count_characters(extractor.items) // _CHARACTERS_PER_ITEM
        with self._changed:
            self.check_room()
            self._waiting.append(job := _Job(extractor, Future(), size, is_trial))
            self._changed.notify()
        return job.future

    def withdraw(self, future: Future[DecisionRows]) -> None:
        """Cancel the request of a client that has hung up. A running batch stops once nobody waits for it."""
        with self._changed:
            future.cancel()
            self._waiting = deque(job for job in self._waiting if job.future is not future)

    def close(self) -> None:
        """Make `run` return once the queue is empty."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        """Run batches until the batcher is closed and its queue is empty."""
        while jobs := self._next_batch():
            self._run_batch(jobs)
            del jobs  # frees their uploads during the wait

    def _next_batch(self) -> list[_Job]:
        """Wait for a request, and take the oldest with the others of the same form that fit in its batch."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            taken: list[_Job] = []
            left, items = deque[_Job](), 0
            for job in self._waiting:
                items_with = items + job.size
                if not taken or (items_with <= _MAX_BATCH_ITEMS and job.form == taken[0].form):
                    taken, items = [*taken, job], items_with
                else:
                    left.append(job)
            self._waiting = left
            return taken

    def _run_batch(self, jobs: list[_Job]) -> None:
        """Decide a batch and hand each request its rows. If the batch fails, try each of its requests alone."""
        try:
            with cancel_when(lambda: all(job.future.cancelled() for job in jobs)):
                rows = iter(self._decide([job.extractor for job in jobs], jobs[0].is_trial))
        except Exception as error:  # it belongs to one of the requests, and must not fail the others
            for job in jobs:
                with suppress(InvalidStateError):
                    self._run_batch([job]) if len(jobs) > 1 else job.future.set_exception(error)
            return
        for job in jobs:
            with suppress(InvalidStateError):  # its client has hung up
                job.future.set_result([next(rows) for _ in job.extractor.items.ids])
