"""Run the tasks of a long job on a cluster if the caller has opened one, and otherwise in this process.

The lower layers see only the `Cluster` protocol, so they never import Ray.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol


class Cluster(Protocol):
    """A pool of remote workers, as `on_ray` provides."""

    @property
    def workers(self) -> int: ...

    @property
    def image_batch_size(self) -> int:
        """Images per task: about half a minute of one worker's time."""

    def map(
        self, job: Callable[..., Any], tasks: Iterable[Any], set_up: Callable[[str], Any] | None = None
    ) -> Iterator[Any]:
        """Yield `job(task)` for each task, in order.

        With `set_up`, a worker calls `set_up(device)` once, and then `job(its result, task)`.
        """


_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def current() -> Cluster | None:
    """Return the cluster in use, or None if work runs in this process."""
    return _cluster.get()


@contextmanager
def using(cluster: Cluster) -> Iterator[None]:
    """Send the long jobs inside the `with` block to `cluster`."""
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def map_tasks(job: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
    """Yield `job(task)` for each task, in order, using the current cluster if there is one."""
    cluster = current()
    return cluster.map(job, tasks) if cluster else map(job, tasks)
