"""A pool of one worker thread for each core, which is faster than giving torch all cores for each task in turn."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

# The number of cores, once for each pool that is open.
_open_pools: list[int] = []
_lock = threading.Lock()


def on_every_core[Task, Result](work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Map `work` over the tasks in worker threads, and yield the results in order, taking only a few tasks ahead."""
    with _lock:
        # While a pool is open, torch tells a new thread that it has one core. That must not be restored at the end.
        cores = _open_pools[0] if _open_pools else torch.get_num_threads()
        _open_pools.append(cores)
    pool = ThreadPoolExecutor(cores, initializer=_use_one_core)
    try:
        yield from pool.map(work, tasks, buffersize=2 * cores)
    finally:
        pool.shutdown(cancel_futures=True)
        with _lock:
            torch.set_num_threads(_open_pools.pop())


def _use_one_core() -> None:
    """Limit torch to one core in the calling thread."""
    # The first call makes torch initialize this thread now. Done later, that would undo the second call.
    torch.get_num_threads()
    torch.set_num_threads(1)
