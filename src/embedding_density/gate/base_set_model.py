"""What a gate fits on one base set (class Gaussians and a linear probe), and the check for copies of base items."""

from dataclasses import asdict

import numpy as np

from ..arrays import Bools, Ints
from ..data.classes import Classes
from ..index.base_set import BaseSet
from ..scores import linear_probe
from ..scores.base_copies import copies_of_base, max_copy_counts
from ..scores.distance import squared
from ..scores.evidence import Evidence
from ..scores.mahalanobis import Gaussians, fit_gaussians
from ..scores.vote import VOTE_NEIGHBORS
from ..search.vectors import ROUNDING
from .features import Features
from .spec import BaseSummary


class BaseSetModel:
    """Turns one index's search results into evidence, with the base set's labels mapped to the gate's classes.

    Attributes:
        class_names: The name of each class code: the gate's classes, then those that only the base set has.
        summary: The fitted parameters. They are fitted on the base set unless a stored gate passes them in.
    """

    def __init__(self, base_set: BaseSet, classes: Classes, summary: BaseSummary | None = None) -> None:
        self._metric = base_set.metric
        codes = classes.codes(base_set.classes)
        # A base class that the classifier lacks still votes, against every prediction.
        self._unlabeled = summary.unlabeled if summary else sorted(classes.placeholders(base_set.classes))
        extra = np.flatnonzero((codes < 0) & ~np.isin(np.array(base_set.classes, object), self._unlabeled))
        self._has_votes = bool((codes >= 0).any())
        codes[extra] = len(classes) + np.arange(len(extra))
        self._codes = np.append(codes, -1)[base_set.class_numbers]
        self.class_names = np.array([*classes.spelled, *(base_set.classes[number] for number in extra)], dtype=object)
        self.summary = summary or self._fit(base_set)
        self._gaussians = Gaussians(**self.summary.gaussians)

    def class_counts(self) -> Ints:
        """Count the base items of each class code."""
        return np.bincount(self._codes[self._codes >= 0], minlength=len(self.class_names))

    def _fit(self, base_set: BaseSet) -> BaseSummary:
        """Fit the Gaussians and the probe on a sample. Without usable classes, fit one Gaussian and no probe."""
        codes = self._codes
        has_classes = 1 < len(np.unique(codes[codes >= 0])) <= linear_probe.MAX_CLASSES
        codes = codes if has_classes else np.zeros_like(codes)
        rows = linear_probe.training_rows(codes)
        present, labels = np.unique(codes[rows], return_inverse=True)
        vectors = base_set.vectors_at(rows).astype(np.float32)
        gaussians = fit_gaussians(vectors, labels)
        if not (has_classes and self._has_votes):
            return BaseSummary(gaussians=asdict(gaussians), unlabeled=self._unlabeled)
        probe = linear_probe.fit_probe(vectors, labels, gaussians)
        return BaseSummary(gaussians=asdict(gaussians), probe=probe, probe_codes=present, unlabeled=self._unlabeled)

    def evidence(self, features: Features) -> Evidence:
        """Compute the evidence that comes from the embeddings alone, with no prediction yet."""
        summary, probe = self.summary, None
        if summary.probe is not None and summary.probe_codes is not None:
            # The spare last column is where the code -1, a class that the gate does not know, lands.
            probe = linear_probe.probe_logits(
                features.vectors, summary.probe, summary.probe_codes, len(self.class_names) + 1
            )
        return Evidence(
            self._metric,
            features.distances,
            self._gaussians.distance(features.vectors),
            predicted=np.full(len(features), -1),
            neighbor_classes=self._codes[features.rows[:, :VOTE_NEIGHBORS]] if self._has_votes else None,
            probe=probe,
        )


def in_base_set(base_set: BaseSet, features: Features) -> Bools:
    """Mark the items that are base items, by their content or as re-saved copies."""
    # Every use of a gate searches at least this deep, so all of them leave out the same items.
    distances = squared(features.distances[:, :VOTE_NEIGHBORS], base_set.metric)
    max_copies = max_copy_counts(base_set.class_sizes(features.rows[:, 0]), len(base_set))
    found = copies_of_base(distances, features.vectors, max_copies)
    # Directions in a plane lie too densely for rounding to tell a copy from a neighbor.
    found |= features.distances[:, 0] <= (ROUNDING[base_set.metric] if base_set.dimensions > 2 else 0)
    if features.digests:
        found |= base_set.holds(features.digests)
    return found
