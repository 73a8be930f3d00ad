"""Tables 6 to 8, timed afresh on a few images and scaled to the base set."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats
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

_CHROMA_ROWS = 20_000
_RECORDED_ROWS = 8192


def seconds_of(work: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def seconds_an_image(study: Study, model: Model, images: int, *, alone: bool = False) -> float:
    """From the file to the model's output: streamed, or each image `alone`."""
    pictures = study.sets["base"].sample(images, study.settings.seed).items.contents
    assert pictures is not None
    parts = [[number] for number in range(len(pictures))] if alone else [list(range(len(pictures)))]
    return sum(seconds_of(list, run_models({"model": model}, pictures, part)) for part in parts) / len(pictures)


def _both_ways(study: Study, model: Model) -> Floats:
    return np.array(
        [seconds_an_image(study, model, study.settings.timed_images, alone=alone) for alone in (True, False)]
    )


def _each_and_together(work: Callable[[Any], Any], rows: int) -> Floats:
    """Seconds a row, one at a time and all at once. `work` takes row numbers."""
    work(np.arange(1))
    alone = [seconds_of(work, np.array([row])) for row in range(min(rows, 16))]
    return np.array([np.mean(alone), seconds_of(work, np.arange(rows)) / rows])


def _recording(vectors: Floats, index: Index) -> tuple[Floats, float]:
    """Seconds and bytes for each stored embedding."""
    sample = np.resize(vectors, (min(len(index), _RECORDED_ROWS), vectors.shape[1]))
    with tempfile.TemporaryDirectory() as scratch:

        def store(rows: Floats, name: str) -> None:
            Index.from_embeddings(rows, metric=index.metric, path=Path(scratch) / name)

        seconds = [seconds_of(store, sample[:1], "one"), seconds_of(store, sample, "all") / len(sample)]
        size = sum(file.stat().st_size for file in (Path(scratch) / "all").rglob("*") if file.is_file())
    return np.array(seconds), size / len(sample)


def timing_tables(study: Study) -> list[Result]:
    settings, data = study.settings, study.sets["internal"]
    embedder, name = settings.featured_embedder, settings.featured_classifiers[0]
    classifier, index = study.classifiers[name], study.base_index(embedder, settings.metrics[0])
    size, count = len(index), min(len(data.items), 1024)
    embeddings, rows = study.run(study.embedders[embedder], data)[:count], study.run(classifier.job, data)[:count]
    data = data.take(np.arange(count))
    searched = replace(
        study.cache.features(index, data, embeddings, VOTE_NEIGHBORS), outputs=classifier.outputs(rows, data)
    )
    logits, features = rows[:, : classifier.width], rows[:, classifier.width :]

    def searching(base: Index, search: str) -> Floats:
        return _each_and_together(
            lambda at: base.search(embeddings[at], min(VOTE_NEIGHBORS, len(base)), search=search), count
        )

    encoding, classifying = (
        _both_ways(study, study.embedders[embedder].loaded.model),
        _both_ways(study, classifier.loaded.model),
    )
    recording, stored_bytes = _recording(embeddings, index)
    exact, gating = searching(index, "exact"), _gating(index, classifier.classes, searched)
    softmax = _each_and_together(lambda at: log_odds(logits[at], logits[at].argmax(axis=1)), count)

    def line(step: str, seconds: Floats) -> Row:
        return {
            "step": step,
            "seconds_at_batch_1": seconds[0],
            "seconds_in_batches": seconds[1],
            "hours_for_base_set": seconds[1] * size / 3600,
        }

    sixth = [
        line(f"encoding, {embedder}", encoding),
        line("recording", recording),
        line(f"total, for density and the {DEFAULT_GATE}", encoding + recording),
        line("total, for softmax", np.zeros(2)),
    ]
    seventh = [line(f"embedding, {embedder}", encoding), line(f"exact retrieval from {size:,}", exact)]
    if find_spec("chromadb"):
        sample = Index.from_embeddings(index.vectors[:: -(-size // _CHROMA_ROWS)], metric=index.metric)
        seventh.append(line(f"Chroma retrieval from {len(sample):,}", searching(sample, "chroma")))
    seventh += [
        line(f"{DEFAULT_GATE}, after retrieval", gating),
        line(f"classifying, {name}", classifying),
        line("softmax", softmax),
    ]

    gaussians = fit_gaussians(features, np.unique(data.labels, return_inverse=True)[1])
    fitted = len(study.base_sample()[0])
    gaussian_bytes = gaussians.whitening.nbytes + 4 * features.shape[1] * len(index.classes)
    odin = {}
    if study.has_odin:
        stepping = _both_ways(study, odin_job(study, name, [(10.0, 0.001)]).loaded.model)
        odin["ODIN"] = (0, classifying, stepping - classifying, 0)
    methods = {
        "softmax": (0, classifying, softmax, 0),
        "Energy": (0, classifying, _each_and_together(lambda at: negative_energy(logits[at]), count), 0),
        "Mahalanobis": (
            fitted,
            classifying,
            _each_and_together(lambda at: gaussians.distance(features[at]), count),
            gaussian_bytes,
        ),
        **odin,
        "density": (size, encoding, exact, index.vectors.nbytes),
        DEFAULT_GATE: (size, encoding + classifying, exact + gating, index.vectors.nbytes),
    }
    eighth = [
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
    sixth = [row | (storage if row["step"] == "recording" else dict.fromkeys(storage)) for row in sixth]
    return [
        Result(
            "table6", "Table 6: building the index", f"{scaled} Recording at batch 1 makes a whole index of one.", sixth
        ),
        Result("table7", "Table 7: answering a query", scaled, seventh),
        Result(
            "table8",
            "Table 8: the OOD methods",
            f"With {name}, and {embedder} for the last two. Overheads are seconds an image.",
            eighth,
        ),
    ]


def _gating(index: Index, classes: Any, features: Features) -> Floats:
    evidence_builder = EvidenceBuilder([BaseSetModel(unwrap(index), classes)], classes)
    evidence, nothing = evidence_builder.evidence(features), np.empty(0, int)
    fused = METHODS["fused"]
    parameters = fused.prepare(evidence, np.ones(len(evidence), bool), nothing, VOTE_NEIGHBORS)[0]
    return _each_and_together(
        lambda at: fused.confidence(evidence_builder.evidence(features.take(at)), parameters), len(features)
    )
