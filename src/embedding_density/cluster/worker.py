"""What runs in each of Ray's workers. Pieces and results travel pickled, one to a row."""

import os
import pickle
import uuid
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from ray import cloudpickle
from ray.experimental import internal_kv

from ..errors import InputError, UnavailableError

_ATTEMPTS = 3


def as_block(value: Any) -> pa.Table:
    return pa.table({"name": [uuid.uuid4().hex], "pickled": pa.array([cloudpickle.dumps(value)], pa.large_binary())})


def from_block(block: pa.Table) -> list[Any]:
    return [pickle.loads(cell) for cell in block["pickled"].to_pylist()]


class Worker:
    def __init__(
        self,
        job: Callable[..., Any],
        set_up: Callable[[str], Any] | None,
        device: str,
        cores: int,
        stores: dict[str, str],
    ) -> None:
        os.environ.update(stores | dict(os.environ))
        self._job, self._set_up, self._device, self._cores = job, set_up, device, cores
        self._kept: list[Any] = []

    def __call__(self, block: pa.Table) -> pa.Table:
        (piece,) = from_block(block)
        # Ray would try a piece that crashes its worker, or fills its memory, again without end.
        counter = f"embedding-density attempts {block['name'][0]}"
        attempts = int(internal_kv._internal_kv_get(counter) or 0)
        internal_kv._internal_kv_put(counter, str(attempts + 1))
        try:
            if attempts >= _ATTEMPTS:
                raise UnavailableError(
                    f"{attempts} died in turn on the same items. Check the nodes' memory, and Ray's logs."
                )
            # Here and not when it starts, so that a missing model comes back as a message.
            if self._set_up and not self._kept:
                import torch

                torch.set_num_threads(self._cores)
                self._kept = [self._set_up(self._device)]
            return as_block(self._job(*self._kept, piece))
        except InputError as error:
            return as_block(type(error)(f"On a worker: {error}"))
        finally:
            internal_kv._internal_kv_del(counter)
