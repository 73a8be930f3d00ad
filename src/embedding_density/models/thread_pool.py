"""One stream of work for each core, which is faster than all cores on each piece in turn."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch


def on_every_core[Task, Result](work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Map `work` over the pieces in threads, in order, taking only a few pieces ahead."""
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=_use_one_core)
    try:
        yield from pool.map(work, tasks, buffersize=2 * cores)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _use_one_core() -> None:
    # The first call makes torch set this thread up; it would otherwise undo the second later.
    torch.get_num_threads()
    torch.set_num_threads(1)
