"""What one index says of new items, in terms of a gate's classes."""

import numpy as np

from ..arrays import Bools
from ..data.classes import Classes
from ..index.base_set import BaseSet
from ..scores import linear_probe
from ..scores.base_copies import copies_of_base, largest_groups
from ..scores.distance import squared
from ..scores.evidence import Evidence
from ..scores.mahalanobis import Gaussians, fit_gaussians
from ..scores.vote import VOTE_NEIGHBORS
from ..search.vectors import ROUNDING
from .features import Features
from .spec import BaseSummary


class BaseSetModel:
    def __init__(self, index: BaseSet, classes: Classes, summary: BaseSummary | None = None) -> None:
        """Without a `summary`, it is fitted on the index."""
        self._metric = index.metric
        codes = classes.codes(index.classes)
        # A base class that the classifier lacks still votes, against every prediction.
        self._unlabeled = summary.unlabeled if summary else sorted(classes.placeholders(index.classes))
        extra = np.flatnonzero((codes < 0) & ~np.isin(np.array(index.classes, object), self._unlabeled))
        self._has_votes = bool((codes >= 0).any())
        codes[extra] = len(classes) + np.arange(len(extra))
        self._codes = np.append(codes, -1)[index.class_numbers]
        self.spelled = np.array([*classes.spelled, *(index.classes[number] for number in extra)], dtype=object)
        self.summary = summary or self._summarize(index)

    def _summarize(self, index: BaseSet) -> BaseSummary:
        codes = self._codes
        has_classes = 1 < len(np.unique(codes[codes >= 0])) <= linear_probe.MAX_CLASSES
        codes = codes if has_classes else np.zeros_like(codes)
        rows = linear_probe.training_rows(codes)
        present, labels = np.unique(codes[rows], return_inverse=True)
        vectors = index.vectors_at(rows).astype(np.float32)
        gaussians = fit_gaussians(vectors, labels)
        if not (has_classes and self._has_votes):
            return BaseSummary(gaussians=gaussians._asdict(), unlabeled=self._unlabeled)
        probe = linear_probe.fit_probe(vectors, labels, gaussians)
        return BaseSummary(gaussians=gaussians._asdict(), probe=probe, probe_codes=present, unlabeled=self._unlabeled)

    def evidence(self, features: Features) -> Evidence:
        base, probe = self.summary, None
        if base.probe is not None and base.probe_codes is not None:
            # The spare last column is where the code -1, a class that the gate has never met, lands.
            probe = linear_probe.probe_logits(features.vectors, base.probe, base.probe_codes, len(self.spelled) + 1)
        return Evidence(
            self._metric,
            features.distances,
            self._codes[features.rows[:, :VOTE_NEIGHBORS]] if self._has_votes else None,
            probe=probe,
            mahalanobis=Gaussians(**base.gaussians).distance(features.vectors),
        )


def in_base_set(index: BaseSet, features: Features) -> Bools:
    """Tell which items are base items, by their content or as re-saved copies."""
    # Every use of a gate searches at least this deep, so all of them leave out the same items.
    distances = squared(features.distances[:, :VOTE_NEIGHBORS], index.metric)
    found = copies_of_base(
        distances, features.vectors, largest_groups(index.class_sizes(features.rows[:, 0]), len(index))
    )
    # Directions in a plane lie too densely for rounding to tell a copy from a neighbor.
    found |= features.distances[:, 0] <= (ROUNDING[index.metric] if index.dimensions > 2 else 0)
    if features.digests:
        found |= index.holds(features.digests)
    return found
