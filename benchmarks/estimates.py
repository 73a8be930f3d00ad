"""Accuracy without labels, beside confidence-based performance estimation (CBPE) and average thresholded confidence.

NannyML needs Python 3.12, so CBPE is written here from its definition. Each peer is given the best of its variants.

Usage: estimates.py [SUITE]...
"""

import sys
import warnings

import numpy as np
from common import heading, row, scaled
from scipy.optimize import minimize_scalar
from scipy.special import entr, log_softmax, softmax
from sklearn.isotonic import IsotonicRegression
from suites import SUITES, Split, base_index, split

warnings.simplefilter("ignore")
SIZE, DRAWS = scaled(500, 90), scaled(20, 1)
# docs/benchmarks.md says which kinds of shift the estimate's constants were chosen on.
SHIFTS = {
    "tiny": [("unseen", 0.15), ("unseen", 0.4), ("blurred-val", 1), ("noisy", 1), ("textures", 0.2)],
    "fashion": [("blurred", 1), ("noisy", 1), ("textures", 0.2)],
    "tuned": [("blurred", 1), ("noisy", 1), ("textures", 0.2)],
    "dogs": [("textures", 0.2)],
    "clinc": [("unseen", 0.15), ("unseen", 0.4)],
}


def peers(val):
    """Each variant of the two peers, as a function from a batch's logits to its accuracy."""
    logits, rows, variants = val.logits.astype(np.float64), np.arange(len(val)), {}
    chances = softmax(logits, axis=1)
    maps = [IsotonicRegression(out_of_bounds="clip").fit(each, val.labels == at) for at, each in enumerate(chances.T)]

    def cbpe(batch):
        calibrated = np.column_stack([fit.predict(each) for fit, each in zip(maps, softmax(batch, 1).T, strict=True)])
        return np.mean(calibrated[np.arange(len(batch)), batch.argmax(axis=1)] / (calibrated.sum(axis=1) + 1e-12))

    def atc(score, factor):
        limit = np.quantile(score(softmax(factor * logits, 1)), (logits.argmax(axis=1) != val.labels).mean())
        return lambda batch: (score(softmax(factor * batch, 1)) >= limit).mean()

    fitted = minimize_scalar(lambda by: -log_softmax(by * logits, 1)[rows, val.labels].sum(), bounds=(0.1, 10)).x
    for factor in (1, fitted):
        for name, score in {"top": lambda p: p.max(axis=1), "entropy": lambda p: -entr(p).sum(axis=1)}.items():
            variants["ATC", name, factor] = atc(score, factor)
    return variants | {("CBPE", "isotonic"): cbpe, ("CBPE", "as is"): lambda batch: softmax(batch, 1).max(1).mean()}


def mixed(parts, random):
    """Draw a batch from pairs of a pool and its share. Items of no known class get the label -1."""
    size = min(SIZE, *(int(len(pool) / share) for pool, share in parts if share))
    drawn = [pool[random.choice(len(pool), round(share * size), replace=False)] for pool, share in parts]
    drawn = [
        Split(each.embeddings, np.full(len(each), -1) if each.labels is None else each.labels, each.logits)
        for each in drawn
    ]
    return Split(*(np.concatenate(arrays) for arrays in zip(*(vars(each).values() for each in drawn), strict=True)))


def kinds_of_batch(suite, val, test):
    accuracy = np.bincount(val.labels, val.logits.argmax(axis=1) == val.labels) / np.bincount(val.labels)
    yield "clean", [(test, 1)]
    yield (
        "the hardest quarter of the classes",
        [(test[np.isin(test.labels, np.argsort(accuracy)[: (len(accuracy) + 3) // 4])], 1)],
    )
    for name, share in SHIFTS[suite]:
        # The even rows of tiny's unseen classes served to choose constants.
        pool = split(suite, name)[1::2] if (suite, name) == ("tiny", "unseen") else split(suite, name)
        yield name if share == 1 else f"{share:.0%} {name}", [(test, 1 - share), (pool, share)]


def trial(gate, variants, batch):
    """The truth and our estimate of accuracy and error, whether their ranges hold them, and each peer's estimate."""
    decisions = batch.predict(gate)
    accuracy = (batch.logits.argmax(axis=1) == batch.labels).mean()
    error = (decisions.prediction != batch.labels)[decisions.accepted].mean()
    (low, high), (lowest, highest) = decisions.estimated_accuracy_range, decisions.estimated_error_range
    ours = (
        decisions.estimated_accuracy,
        error,
        decisions.estimated_error,
        low <= accuracy <= high,
        lowest <= error <= highest,
    )
    return accuracy, *ours, *(estimate(batch.logits.astype(np.float64)) for estimate in variants.values())


def report(suite):
    val, test, random = split(suite, "val"), split(suite, "test"), np.random.default_rng(0)
    gate, variants = val.calibrate(base_index(suite)), peers(val)
    results = {
        name: np.array([trial(gate, variants, mixed(parts, random)) for _ in range(DRAWS)], float)
        for name, parts in kinds_of_batch(suite, val, test)
    }
    gaps = np.array([np.abs(found - found[:, :1]).mean(axis=0) for found in results.values()])
    shifted = gaps[1:].mean(axis=0)
    columns = [
        min((at for at, name in enumerate(variants, 6) if name[0] == peer), key=shifted.__getitem__)
        for peer in ("CBPE", "ATC")
    ]
    for (name, found), gap in zip(results.items(), gaps, strict=True):
        accuracy, estimate, error, its_estimate, *inside = found.mean(axis=0)[:6]
        pairs = (f"{accuracy:.3f}, {estimate:.3f}", f"{error:.3f}, {its_estimate:.3f}")
        row(suite, name, pairs[0], *gap[[1, *columns]], pairs[1], f"{inside[0]:.0%}, {inside[1]:.0%}")
    row(
        suite,
        "**all shifted**",
        f"{shifted[1] / shifted[columns].min():.2f} of the better",
        *shifted[[1, *columns]],
        "",
        "",
    )


heading("", "batch", "accuracy: true, ours", "mean gap: ours", "CBPE", "ATC", "error: true, ours", "within the ranges")
for name in sys.argv[1:] or scaled(SUITES, ["tiny"]):
    report(name)
