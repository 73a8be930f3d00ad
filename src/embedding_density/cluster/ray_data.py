"""The library's cluster, on Ray Data."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

from .. import spreading
from ..errors import InputError, first_line
from .connecting import LOCAL, check_answers, connected

# Each worker holds a copy of the models, so on a large node several cores share one.
_MOST_CORES_A_WORKER = 4
# The driver lays out this many pieces ahead. Workers load their models again for each such round.
_PIECES_A_ROUND = 4096
_SECONDS_BETWEEN_CHECKS, _SECONDS_TO_STOP = 3, 15


@contextmanager
def on_ray(address: str | None = None, *, device: str | None = None) -> Iterator[None]:
    """Within it, decoding and the models run on a Ray cluster: the one at `address`, or a new one on this machine.

    The workers use the cluster's GPUs if it has any, unless `device` is "cpu".
    """
    with connected(address or LOCAL), closing(RayData(device)) as cluster, spreading.using(cluster):
        yield


class RayData:
    def __init__(self, device: str | None) -> None:
        self._may_use_gpus = device != "cpu"
        self._running: list[tuple[Any, threading.Thread]] = []
        self._plan()

    def _plan(self) -> None:
        self._nodes = _live_nodes()
        with_gpus = [node for node in self._nodes.values() if node.get("GPU", 0) >= 1 and self._may_use_gpus]
        self._gpus = int(bool(with_gpus))
        if with_gpus:
            self._cores = int(min(node.get("CPU", 0) // node["GPU"] for node in with_gpus))
            self.workers = sum(int(node["GPU"]) for node in with_gpus)
        else:
            cores = [int(node["CPU"]) for node in self._nodes.values() if node.get("CPU", 0) >= 1]
            self._cores = max(size for size in range(1, _MOST_CORES_A_WORKER + 1) if all(n % size == 0 for n in cores))
            self.workers = sum(cores) // self._cores
        if not self.workers:
            raise InputError("The Ray cluster has no node with a CPU to work on. Add one with: ray start --address=...")
        self.images_at_once = 8192 if with_gpus else 64 * self._cores

    def map(
        self, job: Callable[..., Any], pieces: Iterable[Any], set_up: Callable[[str], Any] | None = None
    ) -> Iterator[Any]:
        from .worker import as_block

        coming, waiting = map(as_block, pieces), deque[Any]()
        while waiting := deque([*waiting, *islice(coming, _PIECES_A_ROUND - len(waiting))]):
            self._plan()
            for result in self._round(job, list(waiting), set_up):
                waiting.popleft()
                if isinstance(result, InputError):
                    raise result
                yield result

    def _round(self, job: Callable[..., Any], blocks: list[Any], set_up: Any) -> Iterator[Any]:
        """Ends early if a node is lost: its workers' pieces would wait for it to come back."""
        import ray

        from .worker import Worker, from_block

        self.close()
        size = min(self.workers, len(blocks))
        dataset = _quietly_in_order(ray.data.from_arrow(blocks)).map_batches(
            Worker,
            batch_format="pyarrow",
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size),
            fn_constructor_args=(job, set_up, "cuda" if self._gpus else "cpu", max(self._cores, 1)),
            num_cpus=self._cores,
            num_gpus=self._gpus if set_up else 0,
        )
        arrived: queue.Queue[Any] = queue.Queue()
        draining = threading.Thread(target=_drain, args=(dataset, arrived), daemon=True)
        self._running.append((dataset, draining))
        draining.start()
        address, done = ray.get_runtime_context().gcs_address, 0
        while done < len(blocks):
            try:
                block = arrived.get(timeout=_SECONDS_BETWEEN_CHECKS)
            except queue.Empty:
                block = None
            if block is None or isinstance(block, Exception):
                check_answers(address)
                if self._nodes.keys() - _live_nodes().keys():
                    return
                if block:
                    raise _failure(block) from block
                continue
            results = from_block(block)
            done += len(results)
            yield from results

    def close(self) -> None:
        """Frees the workers. A thread of Ray's that is still at work when the connection closes ends the process."""
        while self._running:
            stopping = threading.Thread(target=_stop, args=self._running.pop(), daemon=True)
            stopping.start()
            stopping.join(_SECONDS_TO_STOP)


def _stop(dataset: Any, draining: threading.Thread) -> None:
    while draining.is_alive() or ((executor := dataset._current_executor) and executor.is_alive()):
        if executor := dataset._current_executor:
            executor.shutdown(force=True)
        time.sleep(0.05)


def _live_nodes() -> dict[str, dict[str, float]]:
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _quietly_in_order(dataset: Any) -> Any:
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    return dataset


def _drain(dataset: Any, arrived: "queue.Queue[Any]") -> None:
    """In a thread of its own, since Ray waits without end for a cluster that is gone."""
    import ray

    try:
        for bundle in dataset.iter_internal_ref_bundles():
            for block in ray.get(list(bundle.block_refs)):
                arrived.put(block)
    except Exception as error:  # handed to the caller's thread
        arrived.put(error)


def _failure(error: Exception) -> InputError:
    cause = first_line(getattr(error, "cause", None) or error)
    return InputError(
        f"Ray's workers failed: {cause}. Check that every node has this version of embedding-density, and enough "
        "memory. Finished work is kept, and the same command goes on from it."
    )
