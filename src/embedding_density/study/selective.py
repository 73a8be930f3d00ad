"""Ranking the classifiers' mistakes: every method, for every pair of classifier and embedder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..gate.base_set_model import BaseSetModel
from ..gate.calibration.class_order import check_class_order
from ..gate.calibration.data_split import fit_indices
from ..gate.calibration.method_selection import select_method
from ..gate.calibration.target import Target
from ..gate.evidence import EvidenceBuilder
from ..gate.features import Features
from ..index.index import unwrap
from ..metrics.groups import Groups
from ..scores.distance import Metric
from ..scores.evidence import Evidence
from ..scores.methods import METHODS
from ..scores.vote import VOTE_NEIGHBORS
from .datasets import DataSet
from .protocol import label_disjoint_subsets
from .setup import Classifier, Study

TEST_SETS = ("internal", "external")
COMBINATION = "Combination"
DEFAULT_GATE = "default gate"
# Anything smaller is a trial run, perhaps with untrained models, whose classes are in no order.
_FEWEST_TO_CHECK_ORDER = 100
# The figures do not depend on the threshold, so any coverage will do.
_GOAL = Target.checked("auto", None, 0.8, 0.95)


@dataclass(frozen=True)
class Ranked:
    """Each method's confidence for the items of one set."""

    confidence: dict[str, Floats]
    correct: Bools
    subsets: list[Ints]

    @property
    def rows(self) -> Ints:
        return np.concatenate(self.subsets)


@dataclass(frozen=True)
class Trial:
    """`parts` holds the tuning split and the test sets."""

    metric: Metric
    classifier: str
    embedder: str
    best_neighbors: list[int]
    ncg_by_neighbors: Floats
    tuning_distances: Floats | None
    parts: dict[str, Ranked]


@dataclass(frozen=True)
class _View:
    """One embedder's base set for each classifier, and its view of each set."""

    bases: dict[str, BaseSetModel]
    features: dict[str, Features]


def max_neighbors(study: Study) -> int:
    return min(study.settings.max_neighbors, len(study.sets["base"].items))


def _view(study: Study, embedder: str, metric: Metric) -> _View:
    index, job = study.base_index(embedder, metric), study.embedders[embedder]
    fitted: dict[bytes, BaseSetModel] = {}
    bases = {}
    for name, classifier in study.classifiers.items():
        # Classifiers with the same classes share one fit.
        key = np.append(classifier.classes.codes(index.classes), len(classifier.classes)).tobytes()
        bases[name] = fitted[key] = fitted.get(key) or BaseSetModel(unwrap(index), classifier.classes)
    searched = max(max_neighbors(study), VOTE_NEIGHBORS)
    features = {
        name: study.cache.features(index, study.sets[name], study.run(job, study.sets[name]), searched)
        for name in TEST_SETS
    }
    return _View(bases, features)


def run_trials(study: Study) -> Iterator[Trial]:
    for metric in study.settings.metrics:
        views = {name: _view(study, name, metric) for name in study.embedders}
        groups = {name: [view] for name, view in views.items()}
        groups |= {COMBINATION: list(views.values())} if len(views) > 1 else {}
        for name, classifier in study.classifiers.items():
            outputs = {
                part: classifier.outputs(study.run(classifier.job, study.sets[part]), study.sets[part])
                for part in TEST_SETS
            }
            for embedder, group in groups.items():
                evidence_builder = EvidenceBuilder([view.bases[name] for view in group], classifier.classes)
                evidence = {}
                for part in TEST_SETS:
                    first, *others = (view.features[part] for view in group)
                    evidence[part] = evidence_builder.evidence(
                        replace(first, outputs=outputs[part], others=tuple(others))
                    )
                yield _trial(study, metric, name, embedder, evidence)


def _judged(data: DataSet, classifier: Classifier, evidence: Evidence) -> tuple[Bools, Bools]:
    """Which predictions are right, and which items are of a class that the classifier has."""
    assert evidence.predicted is not None
    right = {label: set(classifier.classes.codes(data.classes_of(label)).tolist()) - {-1} for label in set(data.labels)}
    pairs = zip(data.labels, evidence.predicted.tolist(), strict=True)
    correct = [code in right[label] for label, code in pairs]
    return np.array(correct), np.array([bool(right[label]) for label in data.labels])


def _trial(study: Study, metric: Metric, name: str, embedder: str, evidence: dict[str, Evidence]) -> Trial:
    classifier, settings, is_tuning = study.classifiers[name], study.settings, study.tuning("internal")
    judged = {part: _judged(study.sets[part], classifier, evidence[part]) for part in TEST_SETS}
    tuning, correct = evidence["internal"].take(np.flatnonzero(is_tuning)), judged["internal"][0][is_tuning]
    assert tuning.predicted is not None
    if len(tuning) >= _FEWEST_TO_CHECK_ORDER:
        true = classifier.classes.codes(study.sets["internal"].labels)
        check_class_order(classifier.classes, tuning.predicted, true[is_tuning], by_name=False)
    groups = Groups.independent(len(tuning))
    choice = select_method(_GOAL, tuning, correct, np.ones(len(tuning), bool), groups, max_neighbors(study))
    # As a certified gate is fitted, not on all of the labels.
    fitted = METHODS[choice.method].prepare(tuning, correct, fit_indices(groups), max_neighbors(study))[0]
    parameters = {"density": choice.parameters["density"], "softmax": {}, DEFAULT_GATE: fitted}
    methods = {"density": "density", "softmax": "softmax", DEFAULT_GATE: choice.method}

    def confidences(of: Evidence) -> dict[str, Floats]:
        return {title: METHODS[method].confidence(of, parameters[title]) for title, method in methods.items()}

    parts = {"tuning": Ranked(confidences(tuning), correct, [np.arange(len(tuning))])}
    for part, among in (("internal", ~is_tuning), ("external", judged["external"][1])):
        subsets = label_disjoint_subsets(study.sets[part].labels, among, settings.seed)
        parts[part] = Ranked(confidences(evidence[part]), judged[part][0], subsets)
    paper = choice.parameters["density"]
    is_featured = (name, embedder) == (settings.featured_classifiers[0], settings.featured_embedder)
    best = paper["neighbors"].astype(int).tolist()
    return Trial(
        metric, name, embedder, best, paper["ncg_by_neighbors"], tuning.distances if is_featured else None, parts
    )
