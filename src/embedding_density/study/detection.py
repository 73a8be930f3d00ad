"""Table 5: telling the internal and the external set from the validation set."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from .. import metrics
from ..arrays import Floats, Ints
from ..gate.base_set_model import BaseSetModel
from ..gate.evidence import EvidenceBuilder
from ..gate.signals import in_distribution_score, rows_of, signals_of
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
from .results import Result, Row, spread
from .selective import DEFAULT_GATE, TEST_SETS, max_neighbors
from .setup import Job, Study

# The paper's grids.
DENSITY_NEIGHBORS = (1, 5, 10, 20, 30, 50, 75, 100)
ENERGY_TEMPERATURES = (0.5, 1.0, 5.0)
ODIN_SETTINGS = tuple(product((1.0, 10.0, 100.0), (0.0, 0.001, 0.002)))
# ODIN's grid costs a dozen passes an image, and this many images settle a choice of nine.
MOST_TUNING_ITEMS = 1000
SETS = ("validation", *TEST_SETS)
_FIGURES = ("auroc", "aupr_out", "aupr_in", "fpr95", "fpr95_in", "best_accuracy")


@dataclass(frozen=True)
class Detector:
    """`scores(set, rows, settings)` has a column for each of these settings; higher is more OOD."""

    backbone: str
    method: str
    settings: list[str]
    scores: Callable[[str, Ints, list[int]], Floats]


def _computed(backbone: str, method: str, columns: dict[str, Callable[[str], Floats]]) -> Detector:
    """For scores that are cheap once the models have run. Each of `columns` takes a set's name."""
    known = {name: np.column_stack([score(name) for score in columns.values()]) for name in SETS}
    return Detector(backbone, method, list(columns), lambda name, rows, chosen: known[name][rows][:, chosen])


def tuning_rows(study: Study, name: str) -> Ints:
    rows = np.flatnonzero(study.tuning(name))
    return np.sort(np.random.default_rng(study.settings.seed).permutation(rows)[:MOST_TUNING_ITEMS])


def table_5(study: Study) -> Result:
    detectors = [*_of_embeddings(study)]
    for name in study.settings.featured_classifiers:
        detectors += _of_classifier(study, name)
    rows = [_row(study, detector, part) for part in TEST_SETS for detector in detectors]
    note = (
        "The validation set is in distribution. Settings are chosen by AUROC on the tuning parts, and the figures are "
        "means and deviations over three label-disjoint subsets of the rest. fpr95 is the share of in-distribution "
        "items flagged when 95% of the others are; fpr95 in is the reverse. ODIN's epsilon is in "
        "normalized input space. "
        "Mahalanobis is fitted on about 20,000 base items at most, with a tenth of the mean variance "
        "added as shrinkage."
    )
    return Result("table5", "Table 5: out-of-distribution detection", note, rows)


def _row(study: Study, detector: Detector, part: str) -> Row:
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
    for name in _FIGURES:
        row |= spread(name, [each[name] for each in found])
    return row | {"settings": detector.settings[best], "in_items": len(ordinary), "out_items": len(outside)}


def _of_embeddings(study: Study) -> Iterator[Detector]:
    name = study.settings.featured_embedder
    embeddings = {part: study.run(study.embedders[name], data) for part, data in study.sets.items()}
    for metric in study.settings.metrics:
        yield from _of_neighbors(study, name, metric, embeddings)
    yield from _mahalanobis(study, name, embeddings["base"][study.base_sample()[0]], embeddings)


def _of_neighbors(study: Study, embedder: str, metric: Metric, embeddings: dict[str, Floats]) -> Iterator[Detector]:
    index = study.base_index(embedder, metric)
    grid = [neighbors for neighbors in DENSITY_NEIGHBORS if neighbors <= len(index)]
    searched = {part: max(grid[-1], VOTE_NEIGHBORS, max_neighbors(study) * (part in TEST_SETS)) for part in SETS}
    features = {part: study.cache.features(index, study.sets[part], embeddings[part], searched[part]) for part in SETS}

    def one_less_density(neighbors: int, part: str) -> Floats:
        return 1 - density(features[part].distances, neighbors, metric)

    yield _computed(embedder, f"density, {metric}", {f"N={n}": partial(one_less_density, n) for n in grid})
    for name in study.settings.featured_classifiers if metric == study.settings.metrics[0] else ():
        classifier, signals, scales = study.classifiers[name], {}, None
        evidence_builder = EvidenceBuilder([BaseSetModel(unwrap(index), classifier.classes)], classifier.classes)
        for part in SETS:
            outputs = classifier.outputs(study.run(classifier.job, study.sets[part]), study.sets[part])
            evidence = evidence_builder.evidence(replace(features[part], outputs=outputs))
            scales = support_scales(evidence.take(tuning_rows(study, part))) if scales is None else scales
            signals[part] = signals_of(evidence, scales, outputs.kind, None, None)
        reference = rows_of(signals["validation"], tuning_rows(study, "validation"))
        scores = {part: -in_distribution_score(signals[part], reference, with_logits=True) for part in SETS}
        yield _computed(f"{embedder} + {name}", DEFAULT_GATE, {"": scores.__getitem__})


def _mahalanobis(study: Study, backbone: str, base: Floats, features: dict[str, Floats]) -> Iterator[Detector]:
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
        yield _computed(backbone, method, {"": scores.__getitem__})


def _of_classifier(study: Study, name: str) -> Iterator[Detector]:
    classifier = study.classifiers[name]
    rows = {part: study.run(classifier.job, study.sets[part]) for part in SETS}
    logits = {
        part: classifier.outputs(rows[part], study.sets[part]).logits()[:, classifier.classes.columns] for part in SETS
    }

    def energy_of(temperature: float, part: str) -> Floats:
        return -negative_energy(logits[part], temperature)

    yield _computed(name, "softmax", {"": lambda part: -log_odds(logits[part], logits[part].argmax(axis=1))})
    yield _computed(name, "Energy", {f"T={heat:g}": partial(energy_of, heat) for heat in ENERGY_TEMPERATURES})

    def odin_scores(part: str, at: Ints, chosen: list[int]) -> Floats:
        return -study.run(
            odin_job(study, name, [ODIN_SETTINGS[number] for number in chosen]), study.sets[part].take(at)
        )

    if study.has_odin:
        yield Detector(name, "ODIN", [f"T={heat:g}, epsilon={step:g}" for heat, step in ODIN_SETTINGS], odin_scores)
    base = study.run(classifier.job, study.sets["base"].take(study.base_sample()[0]))
    features = {part: each[:, classifier.width :] for part, each in rows.items()}
    yield from _mahalanobis(study, name, base[:, classifier.width :], features)


def odin_job(study: Study, name: str, settings: list[tuple[float, float]]) -> Job:
    classifier = study.classifiers[name]
    loaded, columns = classifier.loaded, classifier.classes.columns
    # A signed step can flip with rounding, so the size of the classifier's own probe vouches for these outputs.
    record = loaded.record.model_copy(update={"probe": [float(np.linalg.norm(loaded.record.probe))] * len(settings)})
    return Job(f"{columns} {settings} ODIN {loaded.record.name}", Loaded(odin(loaded.model, settings, columns), record))
