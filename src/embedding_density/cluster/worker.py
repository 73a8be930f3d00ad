"""The actor that runs in each Ray worker. Pieces of work and their results travel pickled, one to an Arrow row."""

import os
import pickle
import uuid
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from ray import cloudpickle
from ray.experimental import internal_kv

from ..errors import InputError, UnavailableError

_MAX_ATTEMPTS = 3


def to_block(value: Any) -> pa.Table:
    """Pickle a value into a table of one row, under a unique name by which its attempts are counted."""
    return pa.table({"name": [uuid.uuid4().hex], "pickled": pa.array([cloudpickle.dumps(value)], pa.large_binary())})


def from_block(block: pa.Table) -> list[Any]:
    """Unpickle the values of a block."""
    return [pickle.loads(cell) for cell in block["pickled"].to_pylist()]


class Worker:
    """Runs `job` on one piece at a time. `set_up`, which loads the models, runs once before the first."""

    def __init__(
        self,
        job: Callable[..., Any],
        set_up: Callable[[str], Any] | None,
        device: str,
        cores: int,
        stores: dict[str, str],
    ) -> None:
        # The driver's settings for object stores, unless the node has its own.
        os.environ.update(stores | dict(os.environ))
        self._job, self._set_up, self._device, self._cores = job, set_up, device, cores
        # What `set_up` returned, once it has run.
        self._set_up_arguments: list[Any] = []

    def __call__(self, block: pa.Table) -> pa.Table:
        """Run the job on a block's piece. An `InputError` is returned as the result, for the driver to raise."""
        (piece,) = from_block(block)
        # Ray would try a piece that crashes its worker, or fills its memory, again without end.
        counter = f"embedding-density attempts {block['name'][0]}"
        attempts = int(internal_kv._internal_kv_get(counter) or 0)
        internal_kv._internal_kv_put(counter, str(attempts + 1))
        try:
            if attempts >= _MAX_ATTEMPTS:
                raise UnavailableError(
                    f"{attempts} died in turn on the same items. Check the nodes' memory, and Ray's logs."
                )
            # Here and not when it starts, so that a missing model comes back as a message.
            if self._set_up and not self._set_up_arguments:
                import torch

                torch.set_num_threads(self._cores)
                self._set_up_arguments = [self._set_up(self._device)]
            return to_block(self._job(*self._set_up_arguments, piece))
        except InputError as error:
            return to_block(type(error)(f"On a worker: {error}"))
        finally:
            internal_kv._internal_kv_del(counter)
