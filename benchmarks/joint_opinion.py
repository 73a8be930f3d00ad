"""Corrections, candidates beside MAPIE's sets, and miss limits: calibrated on `val`, measured on `test`.

Usage: joint_opinion.py [SUITE]...
"""

import sys
import warnings

import numpy as np
from common import heading, row, scaled
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from suites import SUITES, base_index, split

from embedding_density import NotCertified

warnings.simplefilter("ignore")
MISS_RATES = {"tiny": 0.2, "fashion": 0.05, "tuned": 0.05, "dogs": 0.2, "clinc": 0.2}


class Softmax(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its logits."""

    def fit(self, logits, labels):
        self.classes_, self.n_features_in_ = np.arange(logits.shape[1]), logits.shape[1]
        return self

    def predict_proba(self, logits):
        return softmax(logits.astype(np.float64), axis=1)

    def predict(self, logits):
        return logits.argmax(axis=1)


def mapie_sets(val, test, level):
    """The mean size and the coverage of each of MAPIE's kinds of set. RAPS and APS break ties at random."""
    found = {}
    for name in ("lac", "aps", "raps", "top_k"):
        classifier = Softmax().fit(val.logits, val.labels)
        mapie = SplitConformalClassifier(classifier, level, name, random_state=0).conformalize(val.logits, val.labels)
        options = {"include_last_label": "randomized"} if "aps" in name else None
        sets = mapie.predict_set(test.logits, options)[1][:, :, 0]
        found[name] = sets.sum(axis=1).mean(), sets[np.arange(len(test)), test.labels].mean()
    return found


def miss_limit(index, val, test, plain, rate):
    """Protect the class that `val` shows as most often missed, beside the one threshold raised to miss as few."""
    code = int(plain.calibration.true_classes[0].name)
    try:
        limited = test.predict(val.calibrate(index, max_miss={code: rate}))
    except NotCertified:
        return {"a miss limit": "cannot be certified"}
    before = test.predict(plain)
    is_miss, size = (test.labels == code) & (before.prediction != code), (test.labels == code).sum()
    misses = (limited.accepted & is_miss).sum()
    threshold = np.append(np.sort(before.confidence[is_miss & before.accepted])[::-1], [0] * (misses + 1))[misses]
    return {
        "a miss limit": f"{rate:.0%} of class {code}",
        "its misses: without, with": f"{(before.accepted & is_miss).sum()}, {misses} of {size}",
        "coverage with it": limited.accepted.mean(),
        "coverage by raising the threshold": (before.accepted & (before.confidence > threshold)).mean(),
    }


def figures(suite):
    index, val, test = base_index(suite), split(suite, "val"), split(suite, "test")
    gates = [val.calibrate(index, **options) for options in ({"method": "softmax"}, {}, {"corrections": True})]
    by_softmax, plain, corrected = map(test.evaluate, gates)
    lists = plain.decisions.candidates
    held = np.mean([label in each for label, each in zip(test.labels, lists, strict=True)])
    peers = mapie_sets(val, test, 0.95)
    best = min(peers, key=peers.get)
    return {
        "accuracy: the classifier": plain.accuracy,
        "with corrections": corrected.corrected_accuracy,
        "coverage certified at 5%: softmax": by_softmax.coverage,
        "the default gate": plain.coverage,
        "corrections": corrected.coverage,
        "their errors": ", ".join(f"{each.error:.3f}" for each in (by_softmax, plain, corrected)),
        "their reviews, of softmax's": f"{(1 - corrected.coverage) / max(1 - by_softmax.coverage, 1e-9):.2f}",
        "candidates: mean length (coverage)": f"{np.mean(list(map(len, lists))):.2f} ({held:.3f})",
        "MAPIE's shortest sets": f"{peers[best][0]:.2f} ({peers[best][1]:.3f}), {best}",
        **miss_limit(index, val, test, gates[1], MISS_RATES[suite]),
    }


table = {suite: figures(suite) for suite in sys.argv[1:] or scaled(SUITES, ["tiny"])}
heading("", *table)
for name in max(table.values(), key=len):
    row(name, *(found.get(name, "") for found in table.values()))
