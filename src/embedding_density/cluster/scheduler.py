"""Scheduling pieces of work on Ray Data, in rounds that survive the loss of a node. It imports Ray."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import ray
import ray.data

from ..data.storage.s3 import s3_environment
from ..errors import InputError, UnavailableError, first_line
from .connect import check_reachable
from .resources import plan_workers
from .worker import Worker, from_block, to_block

# The driver prepares at most this much ahead. Workers load their models again for each such round.
_MAX_ROUND_PIECES = 4096
_MAX_ROUND_BYTES = 1 << 30
_HEALTH_CHECK_SECONDS = 2
_STOP_TIMEOUT_SECONDS = 10
_RESOURCE_TIMEOUT_SECONDS = 30


class RayScheduler:
    """The `executor.Cluster` that runs on a pool of Ray Data actors."""

    def __init__(self, device: str | None) -> None:
        self._device = device
        self._round: _Round | None = None
        first = plan_workers(_live_nodes().values(), device)
        self.workers, self.image_batch_size = first.workers, 8192 if first.gpus else 64 * first.cores

    def map(
        self, job: Callable[..., Any], pieces: Iterable[Any], set_up: Callable[[str], Any] | None = None
    ) -> Iterator[Any]:
        """Run `job` on each piece on the workers, and yield the results in order.

        Pieces go out in rounds of a bounded size. Those that a round leaves unfinished go into the next.
        """
        coming, waiting = map(to_block, pieces), deque[pa.Table]()
        while _fill_round(waiting, coming):
            self.close()
            self._round = _Round(job, list(waiting), set_up, self._device)
            for result in self._round.results():
                waiting.popleft()
                if isinstance(result, InputError):
                    raise result
                yield result

    def close(self) -> None:
        """Stop the running round and free its workers.

        A thread of Ray's that is still at work when the connection closes would end the process.
        """
        if self._round:
            stopping = threading.Thread(target=self._round.stop, daemon=True)
            self._round = None
            stopping.start()
            stopping.join(_STOP_TIMEOUT_SECONDS)


def _fill_round(waiting: deque[pa.Table], coming: Iterator[pa.Table]) -> bool:
    """Move blocks from `coming` to `waiting` until a round is full, and tell whether there is any work."""
    size = sum(block.nbytes for block in waiting)
    while len(waiting) < _MAX_ROUND_PIECES and size < _MAX_ROUND_BYTES and (block := next(coming, None)):
        waiting.append(block)
        size += block.nbytes
    return bool(waiting)


class _Round:
    """One run of Ray Data, on the nodes that are alive when it begins."""

    def __init__(self, job: Callable[..., Any], blocks: list[pa.Table], set_up: Any, device: str | None) -> None:
        self._nodes, self._remaining = _live_nodes(), len(blocks)
        workers, cores, gpus, kind = plan_workers(self._nodes.values(), device)
        _wait_for_resources({"CPU": cores, "GPU": gpus})
        size = min(workers, len(blocks))
        self._dataset = _configure(ray.data.from_arrow(blocks)).map_batches(
            Worker,
            batch_format="pyarrow",
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size),
            fn_constructor_args=(job, set_up, kind, cores, s3_environment()),
            num_cpus=cores,
            num_gpus=gpus,
        )
        # Short, so that Ray holds the workers back while the caller is busy.
        self._arrived: queue.Queue[Any] = queue.Queue(2)
        self._draining = threading.Thread(target=self._drain, daemon=True)
        self._draining.start()

    def _drain(self) -> None:
        """Move finished blocks into the queue. This has its own thread, since Ray waits forever for a lost cluster."""
        try:
            for bundle in self._dataset.iter_internal_ref_bundles():
                for block in ray.get(list(bundle.block_refs)):
                    self._arrived.put(block)
        except Exception as error:  # handed to the caller's thread
            self._arrived.put(error)

    def results(self) -> Iterator[Any]:
        """Yield the results in order. End early if a node is lost, since its pieces would wait for it to return."""
        address = ray.get_runtime_context().gcs_address
        while self._remaining:
            try:
                block = self._arrived.get(timeout=_HEALTH_CHECK_SECONDS)
            except queue.Empty:
                block = None
            if block is None or isinstance(block, Exception):
                check_reachable(address)
                if self._nodes.keys() - _live_nodes().keys():
                    return
                if block:
                    raise _worker_error(block) from block
                continue
            self._remaining -= len(block)
            yield from from_block(block)

    def stop(self) -> None:
        """Shut down Ray's executor, and empty the queue until the draining thread has ended."""
        while self._draining.is_alive() or ((executor := self._dataset._current_executor) and executor.is_alive()):
            if executor := self._dataset._current_executor:
                executor.shutdown(force=True)
            with suppress(queue.Empty):
                self._arrived.get(timeout=0.05)


def _wait_for_resources(needed: dict[str, int]) -> None:
    """Wait until the cluster has room for one worker, or raise `UnavailableError`."""
    deadline = time.monotonic() + _RESOURCE_TIMEOUT_SECONDS
    while lacking := [name for name, amount in needed.items() if ray.available_resources().get(name, 0) < amount]:
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"The Ray cluster has no {lacking[0]} to spare for a worker. See what holds them: ray status"
            )
        time.sleep(0.1)


def _live_nodes() -> dict[str, dict[str, float]]:
    """Get the resources of each live node, by its id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _configure(dataset: Any) -> Any:
    """Make a dataset keep its order, and turn off its progress bars and logs."""
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    return dataset


def _worker_error(error: Exception) -> InputError:
    cause = first_line(getattr(error, "cause", None) or error)
    return UnavailableError(
        f"Ray's workers failed: {cause}. Check that every node has this version of embedding-density, and enough "
        "memory. Finished work is kept, and the same command goes on from it."
    )
