"""Long jobs are handed to a cluster here, if the caller has opened one. The library itself knows of none."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol


class Cluster(Protocol):
    @property
    def workers(self) -> int: ...

    @property
    def image_batch_size(self) -> int:
        """About half a minute of one worker's time."""

    def map(
        self, job: Callable[..., Any], pieces: Iterable[Any], set_up: Callable[[str], Any] | None = None
    ) -> Iterator[Any]:
        """`job(piece)` for each piece, in order. With `set_up`, it is `job(set_up(device), piece)`, set up once."""


_cluster: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def current() -> Cluster | None:
    return _cluster.get()


@contextmanager
def using(cluster: Cluster) -> Iterator[None]:
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def spread(job: Callable[[Any], Any], pieces: Iterable[Any]) -> Iterator[Any]:
    cluster = current()
    return cluster.map(job, pieces) if cluster else map(job, pieces)
