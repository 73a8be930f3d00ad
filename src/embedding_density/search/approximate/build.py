"""Building a snapshot's IVF index, and choosing how many partitions to probe by the recall that they give.

Each step is committed, so that a run that was killed goes on from the last one.
"""

import math
import tempfile
import uuid
import warnings
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from ... import progress
from ...arrays import Floats, Ints
from ...data.storage.lance_io import has_commit, lance_options, lance_uri, run_transfer, to_column
from ...data.storage.locking import locked
from ...data.storage.paths import PathOrS3
from ...errors import warn
from ...scores.vote import VOTE_NEIGHBORS
from .. import dispatch
from ..backends import Searchable
from ..distances import squared_lengths
from ..vectors import prepare_each, row_bytes
from .files import VECTORS, Settings, read_settings, translate_errors, write_settings
from .query import COLUMN, INDEX_NAME, ApproximateSearch

_SLAB_BYTES, _ROW_BATCH_SIZE = 128 << 20, 8192
_STAGES = {"shuffle": "Partitioning the vectors", "merge_partitions": "Writing the partitions"}
_SAMPLES_PER_PARTITION, _CLUSTERING_ROUNDS, _STEPS_PER_ROUND = 48, 4, 3
_SAMPLE_SIZE = 200
# For base items, and for points between them. Missing a neighbor of the latter only makes it look more unfamiliar.
# On the suites' validation splits, this leaves over 99.5% of the decisions as they are with exact search.
_TARGET_RECALLS = (0.96, 0.8)
# Looking at fewer rows than this would save next to no time.
_MIN_ROWS_PROBED = 2000
_MIN_PROBES, _PROBE_GROWTH = 4, 1.4
# A neighbor counts as found if one is found that is no more than this much farther, as among near-duplicates.
_SAME_DISTANCE = 1.0001


def open_search(base: Searchable, search: str, refill: bool) -> ApproximateSearch:
    """Open the base set's IVF index, and first build it if there is none."""
    folder = base.approximate_folder
    if (settings := read_settings(folder)) is None:
        with translate_errors(folder), locked(folder):
            settings = read_settings(folder) or _build(base, folder)
    return ApproximateSearch(folder, base.metric, settings)


def _build(base: Searchable, folder: PathOrS3) -> Settings:
    rows = np.random.default_rng(0).integers(0, len(base), (3, _SAMPLE_SIZE))
    # Reading rows by number first checks the whole base set, so that no damage is copied.
    items, first, second = (base.vectors_at(each).astype(np.float32) for each in rows)
    dataset, partitions = _copy_vectors(base, folder / VECTORS), math.isqrt(len(base))
    if not dataset.has_index:
        centroids = _centroids(base, partitions)
        run_transfer(folder, partial(_partition, dataset, centroids, _assign(base, centroids)))
    dataset.cleanup_old_versions(timedelta(0), delete_unverified=True)
    untuned = Settings(id=uuid.uuid4().hex, partitions=partitions, probes=partitions, margin=0)
    samples = [prepare_each(each, base.metric)[0] for each in (items, 0.5001 * first + 0.4999 * second)]
    settings = _tune(ApproximateSearch(folder, base.metric, untuned), base, samples)
    if settings.recall < _TARGET_RECALLS[0]:
        warn(f"Approximate search finds only {settings.recall:.1%} of the neighbors: they lie too close for 8 bits.")
    write_settings(folder, settings)
    return settings


def _copy_vectors(base: Searchable, path: PathOrS3) -> Any:
    """Append the vectors that the data set at `path` still lacks, a slab at a time, and open it."""
    uri, options = lance_uri(path), lance_options(path, uploading=True)
    held = lance.dataset(uri, **options).count_rows() if has_commit(path) else 0
    step = max(1, _SLAB_BYTES // row_bytes(base.metric, base.dimensions))
    with progress.track("Copying the vectors", len(base) - held) as advance:
        for start in range(held, len(base), step):
            slab = base.vectors_at(slice(start, start + step))
            rows = pa.table({COLUMN: to_column(slab)})
            run_transfer(path, partial(lance.write_dataset, rows, uri, mode="append" if start else "create", **options))
            advance(len(slab))
    return lance.dataset(uri, **options)


def _centroids(base: Searchable, partitions: int) -> Floats:
    """Cluster a sample by k-means. Lance's own clustering takes many times as long on float16 vectors."""
    from sklearn.cluster import KMeans

    rows = np.random.default_rng(0).permutation(len(base))[: _SAMPLES_PER_PARTITION * partitions]
    sample = base.vectors_at(np.sort(rows))
    points, centroids = sample.astype(np.float32), base.vectors_at(rows[:partitions]).astype(np.float32)
    # It warns of copies among the vectors, which do no harm.
    with (
        progress.track("Clustering", _CLUSTERING_ROUNDS, "rounds") as advance,
        warnings.catch_warnings(action="ignore"),
    ):
        for _ in range(_CLUSTERING_ROUNDS):
            centroids = KMeans(partitions, init=centroids, max_iter=_STEPS_PER_ROUND).fit(points).cluster_centers_
            advance(1)
    return np.asarray(centroids, sample.dtype)


def _assign(base: Searchable, centroids: Floats) -> Ints:
    """Find each vector's nearest centroid, which takes Lance several times as long too."""
    center, nearest = centroids.mean(axis=0, dtype=np.float32), np.empty(len(base), np.uint32)
    points = centroids - center
    offsets = squared_lengths(points).astype(np.float32) / 2
    with progress.track("Assigning the vectors", len(base)) as advance:
        for start in range(0, len(base), _ROW_BATCH_SIZE):
            part = slice(start, start + _ROW_BATCH_SIZE)
            nearest[part] = ((base.vectors_at(part) - center) @ points.T - offsets).argmax(axis=1)
            advance(len(nearest[part]))
    return nearest


def _partition(dataset: Any, centroids: Floats, nearest: Ints) -> None:
    """Build the IVF index, with a progress bar for each stage. Unit vectors' Euclidean order is their cosine's."""
    assigned = pa.table({"row_id": dataset.to_table([], with_row_id=True)["_rowid"], "partition": nearest})
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as bar:
        lance.write_dataset(assigned, scratch, max_rows_per_file=len(assigned))
        advance, shown = None, 0

        def show(event: Any) -> None:
            nonlocal advance, shown
            if event.event == "start":
                bar.close()
                title = event.total and _STAGES.get(event.stage)
                advance, shown = title and bar.enter_context(progress.track(title, event.total, event.unit)), 0
            elif advance:
                advance(event.completed - shown)
                shown = event.completed

        options = {"num_partitions": len(centroids), "ivf_centroids": centroids, "progress_callback": show}
        dataset.create_index(COLUMN, "IVF_SQ", INDEX_NAME, "L2", precomputed_partition_dataset=scratch, **options)


def _tune(search: ApproximateSearch, base: Searchable, samples: list[Floats]) -> Settings:
    """Measure the quantization's margin, and probe ever more partitions until each sample has its target recall."""
    k, exact = min(len(base), VOTE_NEIGHBORS), dispatch.open_search(base, "exact", False)
    limits = [exact.search(queries, k)[0][:, -1:] * _SAME_DISTANCE + 1e-9 for queries in samples]
    partitions = search.settings.partitions
    probes = min(partitions, max(_MIN_PROBES, math.ceil(_MIN_ROWS_PROBED * partitions / len(base))))
    rough, rows = search.candidates(samples[0], k, probes)
    errors = rough - np.sqrt(search.rescore(samples[0], rows, np.ones(rows.shape, bool)))
    # Without the item itself, whose quantized distance is always 0.
    margin = float(np.ptp(errors[:, min(1, k - 1) :], axis=1).max())
    with progress.track("Measuring the recall", partitions, "probes") as advance:
        while True:
            search.settings = search.settings.model_copy(update={"probes": min(probes, partitions), "margin": margin})
            found = (search.search(queries, k)[0] <= limit for queries, limit in zip(samples, limits, strict=True))
            recalls = [float(each.mean()) for each in found]
            if probes >= partitions or np.greater_equal(recalls, _TARGET_RECALLS).all():
                return search.settings.model_copy(update={"recall": recalls[0], "unfamiliar_recall": recalls[1]})
            more = math.ceil(probes * (_PROBE_GROWTH - 1))
            advance(more)
            probes += more
