"""`on_ray`, the public call that runs the models on a Ray cluster through Ray Data."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from .. import executor
from .connect import LOCAL, connected


@contextmanager
def on_ray(address: str | None = None, *, device: str | None = None) -> Iterator[None]:
    """Run decoding and the models on a Ray cluster, for the calls within a `with` block.

    It needs the `ray` extra. If Ray is connected already, that connection is used and left open.

    Args:
        address: The cluster's "HOST:PORT", or "auto" on one of its nodes. The default starts Ray on this machine,
            listening on loopback only, and stops it after the block.
        device: The workers' kind of device, such as "cpu". The default is the cluster's GPUs, if it has any.

    Yields:
        Nothing. Calls such as `Index.build` and `Gate.predict` find the cluster by themselves.

    Raises:
        UnavailableError: The cluster does not answer.

    Example:
        >>> with on_ray(device="cpu"):
        ...     len(Index.build("train/", "train.index", embedder="facebook/dinov2-small"))
        60
    """
    with connected(address or LOCAL):
        from .scheduler import RayScheduler

        with closing(RayScheduler(device)) as cluster, executor.using(cluster):
            yield
