"""The paper's Table 5, out-of-distribution detection: telling each test set from the validation set."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from .. import metrics
from ..arrays import Floats, Ints
from ..gate.base_set_model import BaseSetModel
from ..gate.evidence import EvidenceBuilder
from ..gate.signals import compute_signals, negative_ood_score, take_signals
from ..index.index import unwrap
from ..models.fingerprint import Loaded
from ..scores.density import density
from ..scores.distance import Metric
from ..scores.familiarity import support_scales
from ..scores.logits import log_odds, negative_energy
from ..scores.mahalanobis import fit_gaussians
from ..scores.vote import VOTE_NEIGHBORS
from ..search.vectors import prepare
from .baselines import odin
from .protocol import label_disjoint_subsets
from .results import Result, Row, mean_and_sd_columns
from .selective import DEFAULT_GATE, TEST_SETS, max_neighbors
from .setup import Job, Study

# The paper's grids.
DENSITY_NEIGHBORS = (1, 5, 10, 20, 30, 50, 75, 100)
ENERGY_TEMPERATURES = (0.5, 1.0, 5.0)
ODIN_SETTINGS = tuple(product((1.0, 10.0, 100.0), (0.0, 0.001, 0.002)))
# ODIN's grid costs a dozen passes per image, and this many images settle a choice of nine.
_MAX_TUNING_ITEMS = 1000
SETS = ("validation", *TEST_SETS)
_OOD_METRICS = ("auroc", "aupr_out", "aupr_in", "fpr95", "fpr95_in", "best_accuracy")


@dataclass(frozen=True)
class Detector:
    """An OOD method with its grid of `settings`.

    `scores(set's name, rows, numbers of settings)` has a column for each setting asked for; higher is more OOD.
    """

    backbone: str
    method: str
    settings: list[str]
    scores: Callable[[str, Ints, list[int]], Floats]


def _precomputed_detector(backbone: str, method: str, columns: dict[str, Callable[[str], Floats]]) -> Detector:
    """Make a detector whose scores are cheap enough to compute now. Each of `columns` scores a set by its name."""
    known = {name: np.column_stack([score(name) for score in columns.values()]) for name in SETS}
    return Detector(backbone, method, list(columns), lambda name, rows, chosen: known[name][rows][:, chosen])


def tuning_rows(study: Study, name: str) -> Ints:
    """Sample the rows of a set's tuning split on which the detectors' settings are chosen."""
    rows = np.flatnonzero(study.tuning(name))
    return np.sort(np.random.default_rng(study.settings.seed).permutation(rows)[:_MAX_TUNING_ITEMS])


def table_5(study: Study) -> Result:
    """Evaluate every detector of the featured models on both test sets."""
    detectors = [*_embedding_detectors(study)]
    for name in study.settings.featured_classifiers:
        detectors += _classifier_detectors(study, name)
    rows = [_evaluate_detector(study, detector, part) for part in TEST_SETS for detector in detectors]
    note = (
        "The validation set is in distribution. Settings are chosen by AUROC on the tuning parts, and the figures are "
        "means and deviations over three label-disjoint subsets of the rest. fpr95 is the share of in-distribution "
        "items flagged when 95% of the others are; fpr95 in is the reverse. ODIN's epsilon is in normalized input "
        "space. Mahalanobis is fitted on about 20,000 base items at most, with a tenth of the mean variance added as "
        "shrinkage."
    )
    return Result("table5", "Table 5: out-of-distribution detection", note, rows)


def _evaluate_detector(study: Study, detector: Detector, part: str) -> Row:
    """Choose a detector's setting by AUROC on the tuning splits, and measure it on the rest of the test set `part`."""
    best, grid = 0, list(range(len(detector.settings)))
    if len(grid) > 1:
        ordinary, outside = (detector.scores(name, tuning_rows(study, name), grid) for name in ("validation", part))
        best = max(grid, key=lambda column: metrics.ood(ordinary[:, column], outside[:, column]).auroc)
    tested = {name: np.flatnonzero(~study.tuning(name)) for name in ("validation", part)}
    ordinary, outside = (detector.scores(name, rows, [best])[:, 0] for name, rows in tested.items())
    labels = np.array(study.sets[part].labels)[tested[part]].tolist()
    subsets = label_disjoint_subsets(labels, np.ones(len(labels), bool), study.settings.seed)
    found = [asdict(metrics.ood(ordinary, outside[rows])) for rows in subsets]
    row: Row = {"set": part, "backbone": detector.backbone, "method": detector.method}
    for name in _OOD_METRICS:
        row |= mean_and_sd_columns(name, [each[name] for each in found])
    return row | {"settings": detector.settings[best], "in_items": len(ordinary), "out_items": len(outside)}


def _embedding_detectors(study: Study) -> Iterator[Detector]:
    """Yield the detectors that use the featured embedder."""
    name = study.settings.featured_embedder
    embeddings = {part: study.run(study.embedders[name], data) for part, data in study.sets.items()}
    for metric in study.settings.metrics:
        yield from _neighbor_detectors(study, name, metric, embeddings)
    yield from _mahalanobis_detectors(study, name, embeddings["base"][study.base_sample()[0]], embeddings)


def _neighbor_detectors(
    study: Study, embedder: str, metric: Metric, embeddings: dict[str, Floats]
) -> Iterator[Detector]:
    """Yield the density detector and, for the first metric, the gate's OOD score with each featured classifier."""
    index = study.base_index(embedder, metric)
    grid = [neighbors for neighbors in DENSITY_NEIGHBORS if neighbors <= len(index)]
    searched = {part: max(grid[-1], VOTE_NEIGHBORS, max_neighbors(study) * (part in TEST_SETS)) for part in SETS}
    features = {part: study.cache.features(index, study.sets[part], embeddings[part], searched[part]) for part in SETS}

    def one_minus_density(neighbors: int, part: str) -> Floats:
        return 1 - density(features[part].distances, neighbors, metric)

    yield _precomputed_detector(embedder, f"density, {metric}", {f"N={n}": partial(one_minus_density, n) for n in grid})
    for name in study.settings.featured_classifiers if metric == study.settings.metrics[0] else ():
        classifier, signals, scales = study.classifiers[name], {}, None
        evidence_builder = EvidenceBuilder([BaseSetModel(unwrap(index), classifier.classes)], classifier.classes)
        for part in SETS:
            outputs = study.outputs(classifier, part)
            evidence = evidence_builder.evidence(replace(features[part], outputs=outputs))
            scales = support_scales(evidence.take(tuning_rows(study, part))) if scales is None else scales
            signals[part] = compute_signals(evidence, scales, outputs.kind)
        reference = take_signals(signals["validation"], tuning_rows(study, "validation"))
        scores = {part: -negative_ood_score(signals[part], reference, with_logits=True) for part in SETS}
        yield _precomputed_detector(f"{embedder} + {name}", DEFAULT_GATE, {"": scores.__getitem__})


def _mahalanobis_detectors(
    study: Study, backbone: str, base: Floats, features: dict[str, Floats]
) -> Iterator[Detector]:
    """Yield the three Mahalanobis variants, fitted on the vectors of the base sample."""
    classes = study.base_sample()[1]
    forms: dict[str, tuple[Metric, Ints]] = {
        "Mahalanobis, one Gaussian": ("euclidean", np.zeros_like(classes)),
        "Mahalanobis, class-conditional": ("euclidean", classes),
        "Mahalanobis++": ("cosine", classes),
    }
    for method, (metric, labels) in forms.items():
        gaussians = fit_gaussians(prepare(base, metric, study.sets["base"].items.ids), labels)
        scores = {
            part: gaussians.distance(prepare(features[part], metric, study.sets[part].items.ids)) for part in SETS
        }
        yield _precomputed_detector(backbone, method, {"": scores.__getitem__})


def _classifier_detectors(study: Study, name: str) -> Iterator[Detector]:
    """Yield the detectors that use only a classifier: softmax, Energy, ODIN and Mahalanobis on its features."""
    classifier = study.classifiers[name]
    rows = {part: study.run(classifier.job, study.sets[part]) for part in SETS}
    logits = {part: classifier.class_logits(classifier.outputs(rows[part], study.sets[part])) for part in SETS}

    def energy_of(temperature: float, part: str) -> Floats:
        return -negative_energy(logits[part], temperature)

    yield _precomputed_detector(
        name, "softmax", {"": lambda part: -log_odds(logits[part], logits[part].argmax(axis=1))}
    )
    yield _precomputed_detector(
        name, "Energy", {f"T={each:g}": partial(energy_of, each) for each in ENERGY_TEMPERATURES}
    )

    def odin_scores(part: str, at: Ints, chosen: list[int]) -> Floats:
        job = odin_job(study, name, [ODIN_SETTINGS[number] for number in chosen])
        return -study.run(job, study.sets[part].take(at))

    if study.has_odin:
        titles = [f"T={temperature:g}, epsilon={epsilon:g}" for temperature, epsilon in ODIN_SETTINGS]
        yield Detector(name, "ODIN", titles, odin_scores)
    base = study.run(classifier.job, study.sets["base"].take(study.base_sample()[0]))
    features = {part: each[:, classifier.width :] for part, each in rows.items()}
    yield from _mahalanobis_detectors(study, name, base[:, classifier.width :], features)


def odin_job(study: Study, name: str, settings: list[tuple[float, float]]) -> Job:
    """Make the job that computes a classifier's ODIN scores, for each (temperature, epsilon) in `settings`."""
    classifier = study.classifiers[name]
    loaded, columns = classifier.loaded, classifier.classes.columns
    # A signed step can flip with rounding, so the norm of the classifier's own canary output identifies the model.
    record = loaded.record.model_copy(update={"probe": [float(np.linalg.norm(loaded.record.probe))] * len(settings)})
    return Job(f"{columns} {settings} ODIN {loaded.record.name}", Loaded(odin(loaded.model, settings, columns), record))
