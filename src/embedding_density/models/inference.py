"""Running models over items, share by share: here, or on a cluster's workers if one is open."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from .. import executor, progress
from ..cancellation import check_cancelled
from ..data.contents import Content, readable_file, take
from ..data.images.bit_depth import PixelRanges
from ..errors import InputError
from .local_inference import run_locally
from .model import Batch, Model

_LOCAL_SHARE = 8192
_SHARES_A_WORKER = 8
_TEXTS_FOR_AN_IMAGE = 32
_UNSEEN = (os.strerror(errno.ENOENT), os.strerror(errno.EACCES))

type Finish = Callable[[Iterator[Batch]], Iterator[Batch]]


class _Share(NamedTuple):
    contents: Any
    positions: Sequence[int]
    finish: Finish
    pixel_ranges: PixelRanges
    batch_size: int | None


def run_models(
    models: dict[str, Model],
    contents: Sequence[Content | None],
    positions: Sequence[int],
    finishing: Callable[[Sequence[int]], Finish] = lambda positions: iter,
    pixel_ranges: PixelRanges | None = None,
    batch_size: int | None = None,
) -> Iterator[Batch]:
    """Batches in order, with the outputs under the names of their models.

    `finishing` gives, for some of the positions, a last step that is taken where the models run.
    """
    cluster, ranges = executor.current(), pixel_ranges or {}
    size = _share_size(cluster, models, len(positions)) if cluster else _LOCAL_SHARE
    parts = (positions[start : start + size] for start in range(0, len(positions), size))
    batches: Iterator[Batch]
    if cluster:
        shares = (
            _Share({at: take(contents, at) for at in part}, part, finishing(part), ranges, batch_size) for part in parts
        )
        set_up = partial(_load_all, {name: model.load_on for name, model in models.items()})
        batches = map(partial(_seen_by_workers, contents), chain.from_iterable(cluster.map(_all_of, shares, set_up)))
    else:
        batches = chain.from_iterable(
            _work(models, _Share(contents, part, finishing(part), ranges, batch_size)) for part in parts
        )
    with progress.track(f"Running the {' and the '.join(models)}", len(positions)) as advance:
        for batch in batches:
            advance(len(batch.positions))
            check_cancelled()
            yield batch


def _work(models: dict[str, Model], share: _Share) -> Iterator[Batch]:
    return share.finish(run_locally(models, share.contents, share.positions, share.pixel_ranges, share.batch_size))


def _all_of(models: dict[str, Model], share: _Share) -> list[Batch]:
    return list(_work(models, share))


def _load_all(loaders: dict[str, Any], device: str) -> dict[str, Model]:
    return {name: load_on(device) for name, load_on in loaders.items()}


def _share_size(cluster: executor.Cluster, models: dict[str, Model], items: int) -> int:
    """Several for each worker, so that none waits long for the last."""
    is_text = any(model.modality == "text" for model in models.values())
    most = min(_LOCAL_SHARE, cluster.image_batch_size * (_TEXTS_FOR_AN_IMAGE if is_text else 1))
    return max(1, min(most, -(-items // (cluster.workers * _SHARES_A_WORKER))))


def _seen_by_workers(contents: Sequence[Content | None], batch: Batch) -> Batch:
    """A file that only a worker lacks is no fault of the item."""
    for position, problem in zip(batch.positions, batch.problems, strict=True):
        if problem in _UNSEEN and (file := readable_file(contents[position])):
            raise InputError(
                f"A worker cannot read {file} ({problem}), though this machine can. "
                "Give every node the same files at the same path, or the same store."
            )
    return batch
