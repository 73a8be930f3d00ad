"""The selective-classification experiment: how each method ranks mistakes, for every classifier and embedder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..gate.base_set_model import BaseSetModel
from ..gate.calibration.class_order import check_class_order
from ..gate.calibration.data_split import fit_indices
from ..gate.calibration.method_selection import MethodSelector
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
_PLOTTED_NEIGHBORS = (1, 10, 100, 1000)
# Anything smaller is a trial run, perhaps with untrained models, whose classes are in no order.
_MIN_ITEMS_TO_CHECK_ORDER = 100
# The metrics do not depend on the threshold, so any coverage will do.
_TARGET = Target.checked("auto", None, 0.8, 0.95)


@dataclass(frozen=True)
class Ranking:
    """Each method's confidence for the items of one set, and the subsets of rows on which it is measured."""

    confidence: dict[str, Floats]
    correct: Bools
    subsets: list[Ints]

    @property
    def rows(self) -> Ints:
        """The rows of all subsets."""
        return np.concatenate(self.subsets)


@dataclass(frozen=True)
class Trial:
    """The outcome for one metric, classifier and embedder.

    `parts` holds the rankings of the tuning split and of the test sets. `best_neighbors` is the paper's N*, for each
    index.
    """

    metric: Metric
    classifier: str
    embedder: str
    best_neighbors: list[int]
    ncg_by_neighbors: Floats
    # For each N that Figure 1 shows, the tuning items' distances to their N-th neighbor.
    tuning_distances: dict[int, Floats]
    parts: dict[str, Ranking]


@dataclass(frozen=True)
class _EmbedderView:
    """One embedder's base set model for each classifier, and its features for each test set."""

    bases: dict[str, BaseSetModel]
    features: dict[str, Features]


def max_neighbors(study: Study) -> int:
    """Get the largest N to try: the file's setting, or the size of the base set if that is smaller."""
    return min(study.settings.max_neighbors, len(study.sets["base"].items))


def _embedder_view(study: Study, embedder: str, metric: Metric) -> _EmbedderView:
    """Embed and search the test sets with one embedder, and model its base set for each classifier."""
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
    return _EmbedderView(bases, features)


def run_trials(study: Study) -> Iterator[Trial]:
    """Run a trial for each metric, classifier and embedder, and for all embedders combined if there are several."""
    for metric in study.settings.metrics:
        views = {name: _embedder_view(study, name, metric) for name in study.embedders}
        groups = {name: [view] for name, view in views.items()}
        groups |= {COMBINATION: list(views.values())} if len(views) > 1 else {}
        for name, classifier in study.classifiers.items():
            outputs = {part: study.outputs(classifier, part) for part in TEST_SETS}
            predicted = {part: classifier.class_logits(each).argmax(axis=1) for part, each in outputs.items()}
            for embedder, group in groups.items():
                builder = EvidenceBuilder([view.bases[name] for view in group], classifier.classes)
                evidence = {}
                for part in TEST_SETS:
                    first, *others = (view.features[part] for view in group)
                    evidence[part] = builder.evidence(replace(first, outputs=outputs[part], others=tuple(others)))
                yield _run_trial(study, metric, name, embedder, evidence, predicted)


def _grade(data: DataSet, classifier: Classifier, predicted: Ints) -> tuple[Bools, Bools]:
    """Find which predictions are right, and which items are of a class that the classifier has."""
    right = {label: set(classifier.classes.codes(data.classes_of(label)).tolist()) - {-1} for label in set(data.labels)}
    correct = [code in right[label] for label, code in zip(data.labels, predicted.tolist(), strict=True)]
    return np.array(correct), np.array([bool(right[label]) for label in data.labels])


def _run_trial(
    study: Study, metric: Metric, name: str, embedder: str, evidence: dict[str, Evidence], predicted: dict[str, Ints]
) -> Trial:
    """Fit each method on the internal set's tuning split, then score that split and the test sets."""
    classifier, is_tuning = study.classifiers[name], study.tuning("internal")
    graded = {part: _grade(study.sets[part], classifier, predicted[part]) for part in TEST_SETS}
    tuning, correct = evidence["internal"].take(np.flatnonzero(is_tuning)), graded["internal"][0][is_tuning]
    if len(tuning) >= _MIN_ITEMS_TO_CHECK_ORDER:
        true = classifier.classes.codes(study.sets["internal"].labels)
        check_class_order(classifier.classes, predicted["internal"][is_tuning], true[is_tuning], by_name=False)
    groups = Groups.independent(len(tuning))
    everything, most = np.arange(len(tuning)), max_neighbors(study)
    selector = MethodSelector(_TARGET, tuning, correct, np.ones(len(tuning), bool), groups, fit_indices(groups), most)
    chosen, paper = selector.by_preference[0], METHODS["density"].prepare(tuning, correct, everything, most)[0]
    methods = {
        "density": ("density", paper),
        "softmax": ("softmax", {}),
        DEFAULT_GATE: (chosen, selector.fitted(chosen).parameters),
    }

    def confidences(of: Evidence) -> dict[str, Floats]:
        return {title: METHODS[method].confidence(of, parameters) for title, (method, parameters) in methods.items()}

    parts = {"tuning": Ranking(confidences(tuning), correct, [np.arange(len(tuning))])}
    for part, among in (("internal", ~is_tuning), ("external", graded["external"][1])):
        subsets = label_disjoint_subsets(study.sets[part].labels, among, study.settings.seed)
        parts[part] = Ranking(confidences(evidence[part]), graded[part][0], subsets)
    best = paper["neighbors"].astype(int).tolist()
    plotted = [n for n in sorted({*_PLOTTED_NEIGHBORS, best[0]}) if n <= tuning.distances.shape[1]]
    # Copies, since a view would keep every trial's whole matrix in memory.
    distances = {n: tuning.distances[:, n - 1].copy() for n in plotted}
    return Trial(metric, name, embedder, best, paper["ncg_by_neighbors"], distances, parts)
