"""One stream of work for each core, which is faster than all cores on each piece in turn."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def on_every_core(work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> Iterator[Result]:
    """Results come in order, and only a few pieces are taken ahead."""
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=_use_one_core)
    pending: deque[Future[Result]] = deque()
    try:
        for piece in pieces:
            pending.append(pool.submit(work, piece))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _use_one_core() -> None:
    # The first call makes torch set this thread up; it would otherwise undo the second later.
    torch.get_num_threads()
    torch.set_num_threads(1)
