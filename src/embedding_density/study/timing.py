"""The paper's Tables 6 to 8, on time and storage: measured afresh on a few images, and scaled to the base set."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats
from ..data.classes import Classes
from ..gate.base_set_model import BaseSetModel
from ..gate.evidence import EvidenceBuilder
from ..gate.features import Features
from ..index.index import Index, unwrap
from ..models.inference import run_models
from ..models.model import Model
from ..scores.logits import log_odds, negative_energy
from ..scores.mahalanobis import fit_gaussians
from ..scores.methods import METHODS
from ..scores.vote import VOTE_NEIGHBORS
from .detection import odin_job
from .results import Result, Row
from .selective import DEFAULT_GATE
from .setup import Study

_MAX_CHROMA_ROWS = 20_000
_MAX_STORED_ROWS = 8192


def time_call(work: Callable[..., Any], *arguments: Any) -> float:
    """Measure the seconds that a call takes."""
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def seconds_per_image(study: Study, model: Model, images: int, *, alone: bool = False) -> float:
    """Time a model on a sample of base images, from file to output: in batches, or each image `alone`."""
    pictures = study.sets["base"].sample(images, study.settings.seed).items.contents or []
    parts = [[number] for number in range(len(pictures))] if alone else [list(range(len(pictures)))]
    return sum(time_call(list, run_models({"model": model}, pictures, part)) for part in parts) / len(pictures)


def _time_model(study: Study, model: Model) -> Floats:
    """Measure a model's seconds per image, as [one at a time, in batches]."""
    images = study.settings.timed_images
    return np.array([seconds_per_image(study, model, images, alone=alone) for alone in (True, False)])


def _time_rows(work: Callable[[Any], Any], rows: int) -> Floats:
    """Measure the seconds per row of `work`, which takes row numbers, as [one at a time, all at once]."""
    work(np.arange(1))
    alone = [time_call(work, np.array([row])) for row in range(min(rows, 16))]
    return np.array([np.mean(alone), time_call(work, np.arange(rows)) / rows])


def _time_storing(vectors: Floats, index: Index) -> tuple[Floats, float]:
    """Measure the seconds to store an embedding, as [alone, in bulk], and the bytes that it takes on disk."""
    sample = np.resize(vectors, (min(len(index), _MAX_STORED_ROWS), vectors.shape[1]))
    with tempfile.TemporaryDirectory() as scratch:

        def store(rows: Floats, name: str) -> None:
            Index.from_embeddings(rows, metric=index.metric, path=Path(scratch) / name)

        seconds = [time_call(store, sample[:1], "one"), time_call(store, sample, "all") / len(sample)]
        size = sum(file.stat().st_size for file in (Path(scratch) / "all").rglob("*") if file.is_file())
    return np.array(seconds), size / len(sample)


def timing_tables(study: Study) -> list[Result]:
    """Time the featured models, and tabulate building the index, answering a query, and each OOD method."""
    settings, data = study.settings, study.sets["internal"]
    embedder, name = settings.featured_embedder, settings.featured_classifiers[0]
    classifier, index = study.classifiers[name], study.base_index(embedder, settings.metrics[0])
    size, count = len(index), min(len(data.items), 1024)
    embeddings, rows = study.run(study.embedders[embedder], data)[:count], study.run(classifier.job, data)[:count]
    data = data.take(np.arange(count))
    searched = study.cache.features(index, data, embeddings, VOTE_NEIGHBORS)
    searched = replace(searched, outputs=classifier.outputs(rows, data))
    logits, features = rows[:, : classifier.width], rows[:, classifier.width :]

    def searching(base: Index, search: str) -> Floats:
        neighbors = min(VOTE_NEIGHBORS, len(base))
        return _time_rows(lambda at: base.search(embeddings[at], neighbors, search=search), count)

    encoding = _time_model(study, study.embedders[embedder].loaded.model)
    classifying = _time_model(study, classifier.loaded.model)
    recording, stored_bytes = _time_storing(embeddings, index)
    exact, gating = searching(index, "exact"), _time_gate(index, classifier.classes, searched)
    softmax = _time_rows(lambda at: log_odds(logits[at], logits[at].argmax(axis=1)), count)

    def line(step: str, seconds: Floats) -> Row:
        return {
            "step": step,
            "seconds_at_batch_1": seconds[0],
            "seconds_in_batches": seconds[1],
            "hours_for_base_set": seconds[1] * size / 3600,
        }

    build_rows = [
        line(f"encoding, {embedder}", encoding),
        line("recording", recording),
        line(f"total, for density and the {DEFAULT_GATE}", encoding + recording),
        line("total, for softmax", np.zeros(2)),
    ]
    query_rows = [line(f"embedding, {embedder}", encoding), line(f"exact retrieval from {size:,}", exact)]
    if find_spec("chromadb"):
        sample = Index.from_embeddings(index.vectors[:: -(-size // _MAX_CHROMA_ROWS)], metric=index.metric)
        query_rows.append(line(f"Chroma retrieval from {len(sample):,}", searching(sample, "chroma")))
    query_rows += [
        line(f"{DEFAULT_GATE}, after retrieval", gating),
        line(f"classifying, {name}", classifying),
        line("softmax", softmax),
    ]

    gaussians = fit_gaussians(features, np.unique(data.labels, return_inverse=True)[1])
    fitted = len(study.base_sample()[0])
    gaussian_bytes = gaussians.whitening.nbytes + 4 * features.shape[1] * len(index.classes)
    odin = {}
    if study.has_odin:
        stepping = _time_model(study, odin_job(study, name, [(10.0, 0.001)]).loaded.model)
        odin["ODIN"] = (0, classifying, stepping - classifying, 0)
    mahalanobis = _time_rows(lambda at: gaussians.distance(features[at]), count)
    # Images to prepare, the model's seconds, the method's own seconds, and bytes kept.
    methods = {
        "softmax": (0, classifying, softmax, 0),
        "Energy": (0, classifying, _time_rows(lambda at: negative_energy(logits[at]), count), 0),
        "Mahalanobis": (fitted, classifying, mahalanobis, gaussian_bytes),
        **odin,
        "density": (size, encoding, exact, index.vectors.nbytes),
        DEFAULT_GATE: (size, encoding + classifying, exact + gating, index.vectors.nbytes),
    }
    method_rows = [
        {
            "method": method,
            "images_to_prepare": prepared,
            "hours_to_prepare": prepared * (encoding if method == DEFAULT_GATE else model)[1] / 3600,
            "model_seconds_at_batch_1": model[0],
            "model_seconds_in_batches": model[1],
            "overhead_at_batch_1": overhead[0],
            "overhead_in_batches": overhead[1],
            "megabytes_kept": kept / 1e6,
        }
        for method, (prepared, model, overhead, kept) in methods.items()
    ]
    scaled = f"Seconds are for one image; hours are scaled up to the {size:,} base images."
    storage = {"bytes_an_embedding": stored_bytes, "gigabytes_for_base_set": stored_bytes * size / 1e9}
    build_rows = [row | (storage if row["step"] == "recording" else dict.fromkeys(storage)) for row in build_rows]
    recording_note = f"{scaled} Recording at batch 1 makes a whole index of one."
    models_note = f"With {name}, and {embedder} for the last two. Overheads are seconds an image."
    return [
        Result("table6", "Table 6: building the index", recording_note, build_rows),
        Result("table7", "Table 7: answering a query", scaled, query_rows),
        Result("table8", "Table 8: the OOD methods", models_note, method_rows),
    ]


def _time_gate(index: Index, classes: Classes, features: Features) -> Floats:
    """Measure the seconds per item that the fused method takes after the search, as `_time_rows` does."""
    builder = EvidenceBuilder([BaseSetModel(unwrap(index), classes)], classes)
    evidence, nothing = builder.evidence(features), np.empty(0, int)
    fused = METHODS["fused"]
    parameters = fused.prepare(evidence, np.ones(len(evidence), bool), nothing, VOTE_NEIGHBORS)[0]
    return _time_rows(lambda at: fused.confidence(builder.evidence(features.take(at)), parameters), len(features))
