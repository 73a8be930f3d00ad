"""The library's cluster, on Ray Data."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from .. import executor
from ..data.storage.s3 import where_stores_are
from ..errors import InputError, UnavailableError, first_line
from .connect import LOCAL, check_answers, connected
from .resources import plan

# The driver lays out this much ahead. Workers load their models again for each such round.
_PIECES_A_ROUND, _BYTES_A_ROUND = 4096, 1 << 30
_SECONDS_BETWEEN_CHECKS, _SECONDS_TO_STOP, _SECONDS_FOR_ROOM = 2, 10, 30


@contextmanager
def on_ray(address: str | None = None, *, device: str | None = None) -> Iterator[None]:
    """Within it, decoding and the models run on a Ray cluster: the one at `address`, or a new one on this machine.

    The workers use the cluster's GPUs if it has any, unless `device` is "cpu".
    """
    with connected(address or LOCAL), closing(RayData(device)) as cluster, executor.using(cluster):
        yield


class RayData:
    def __init__(self, device: str | None) -> None:
        self._device = device
        self._running: list[_Round] = []
        first = plan(_live_nodes().values(), device)
        self.workers, self.image_batch_size = first.workers, 8192 if first.gpus else 64 * first.cores

    def map(
        self, job: Callable[..., Any], pieces: Iterable[Any], set_up: Callable[[str], Any] | None = None
    ) -> Iterator[Any]:
        from .worker import as_block

        coming, waiting = map(as_block, pieces), deque[Any]()
        while _fill(waiting, coming):
            self.close()
            self._running.append(running := _Round(job, list(waiting), set_up, self._device))
            for result in running.results():
                waiting.popleft()
                if isinstance(result, InputError):
                    raise result
                yield result

    def close(self) -> None:
        """Frees the workers. A thread of Ray's that is still at work when the connection closes ends the process."""
        while self._running:
            stopping = threading.Thread(target=self._running.pop().stop, daemon=True)
            stopping.start()
            stopping.join(_SECONDS_TO_STOP)


def _fill(waiting: deque[Any], coming: Iterator[Any]) -> bool:
    size = sum(block.nbytes for block in waiting)
    while len(waiting) < _PIECES_A_ROUND and size < _BYTES_A_ROUND and (block := next(coming, None)):
        waiting.append(block)
        size += block.nbytes
    return bool(waiting)


class _Round:
    """One run of Ray Data, on the nodes that are alive when it begins."""

    def __init__(self, job: Callable[..., Any], blocks: list[Any], set_up: Any, device: str | None) -> None:
        import ray

        from .worker import Worker

        self._nodes, self._left = _live_nodes(), len(blocks)
        workers, cores, gpus, kind = plan(self._nodes.values(), device)
        _wait_for_room({"CPU": cores, "GPU": gpus})
        size = min(workers, len(blocks))
        self._dataset = _quietly_in_order(ray.data.from_arrow(blocks)).map_batches(
            Worker,
            batch_format="pyarrow",
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size),
            fn_constructor_args=(job, set_up, kind, cores, where_stores_are()),
            num_cpus=cores,
            num_gpus=gpus,
        )
        # Short, so that Ray holds the workers back while the caller is busy.
        self._arrived: queue.Queue[Any] = queue.Queue(2)
        self._draining = threading.Thread(target=self._drain, daemon=True)
        self._draining.start()

    def _drain(self) -> None:
        """In a thread of its own, since Ray waits without end for a cluster that is gone."""
        import ray

        try:
            for bundle in self._dataset.iter_internal_ref_bundles():
                for block in ray.get(list(bundle.block_refs)):
                    self._arrived.put(block)
        except Exception as error:  # handed to the caller's thread
            self._arrived.put(error)

    def results(self) -> Iterator[Any]:
        """Ends early if a node is lost: its workers' pieces would wait for it to come back."""
        import ray

        from .worker import from_block

        address = ray.get_runtime_context().gcs_address
        while self._left:
            try:
                block = self._arrived.get(timeout=_SECONDS_BETWEEN_CHECKS)
            except queue.Empty:
                block = None
            if block is None or isinstance(block, Exception):
                check_answers(address)
                if self._nodes.keys() - _live_nodes().keys():
                    return
                if block:
                    raise _failure(block) from block
                continue
            self._left -= len(block)
            yield from from_block(block)

    def stop(self) -> None:
        while self._draining.is_alive() or ((executor := self._dataset._current_executor) and executor.is_alive()):
            if executor := self._dataset._current_executor:
                executor.shutdown(force=True)
            with suppress(queue.Empty):
                self._arrived.get(timeout=0.05)


def _wait_for_room(needed: dict[str, int]) -> None:
    import ray

    deadline = time.monotonic() + _SECONDS_FOR_ROOM
    while lacking := [name for name, amount in needed.items() if ray.available_resources().get(name, 0) < amount]:
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"The Ray cluster has no {lacking[0]} to spare for a worker. See what holds them: ray status"
            )
        time.sleep(0.1)


def _live_nodes() -> dict[str, dict[str, float]]:
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _quietly_in_order(dataset: Any) -> Any:
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    return dataset


def _failure(error: Exception) -> InputError:
    cause = first_line(getattr(error, "cause", None) or error)
    return UnavailableError(
        f"Ray's workers failed: {cause}. Check that every node has this version of embedding-density, and enough "
        "memory. Finished work is kept, and the same command goes on from it."
    )
