"""Sizing the worker pool: how many workers a cluster's nodes can hold, and what each of them gets."""

from collections.abc import Iterable
from typing import NamedTuple

from ..errors import InputError

# Each worker holds a copy of the models, so on a large node several cores share one.
_MAX_CORES_PER_WORKER = 4


class Plan(NamedTuple):
    """The number of workers, with the cores, the GPUs and the kind of device of each."""

    workers: int
    cores: int
    gpus: int
    device: str


def plan_workers(resources: Iterable[dict[str, float]], device: str | None) -> Plan:
    """Size the pool from each node's resources, as Ray reports them.

    There is one worker for each GPU, unless `device` is "cpu". Without GPUs, a worker gets the most cores, up to four,
    that divide every node's evenly.
    """
    nodes = [(int(node["CPU"]), int(node.get("GPU", 0))) for node in resources if node.get("CPU", 0) >= 1]
    if not nodes:
        raise InputError("The Ray cluster has no node with a CPU to work on. Add one with: ray start --address=...")
    # Ray shows each worker only its own GPU, whose kind the worker finds out.
    kind = (device or "auto").partition(":")[0]
    with_gpus = [(cores, min(gpus, cores)) for cores, gpus in nodes if gpus and kind != "cpu"]
    if with_gpus:
        return Plan(sum(gpus for _, gpus in with_gpus), min(cores // gpus for cores, gpus in with_gpus), 1, kind)
    each = max(size for size in range(1, _MAX_CORES_PER_WORKER + 1) if all(cores % size == 0 for cores, _ in nodes))
    return Plan(sum(cores for cores, _ in nodes) // each, each, 0, "cpu" if kind == "auto" else kind)
