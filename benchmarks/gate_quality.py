"""The default gate on three suites: calibrated on `val`, measured on `test`, beside MAPIE.

Usage: gate_quality.py [SUITE]...
"""

import sys
import warnings

import numpy as np
from common import heading, row, scaled
from mapie.risk_control import BinaryClassificationController
from scipy.special import logsumexp, softmax
from suites import base_index, split

from embedding_density import InputError, metrics

warnings.simplefilter("ignore")
SUITES = ("tiny", "fashion", "dogs")


def logit_scores(logits):
    logits = logits.astype(np.float64)
    top_two, chances = np.sort(logits)[:, -2:], softmax(logits, axis=1)
    centered = logits - logits.mean(axis=1, keepdims=True)
    return {
        "softmax": chances.max(axis=1),
        "margin": top_two[:, 1] - top_two[:, 0],
        "max logit": top_two[:, 1],
        "energy": logsumexp(logits, axis=1),
        "entropy": (chances * np.log(chances + 1e-300)).sum(axis=1),
        **{f"pNorm {p}": centered.max(axis=1) / np.linalg.norm(centered, p, axis=1) for p in range(2, 9)},
    }


def mapie_coverages(val, test):
    """Precision control, with "the prediction is right" as the positive class."""
    coverages = {}
    for procedure in ("bonferroni_holm", "fixed_sequence"):
        controller = BinaryClassificationController(
            lambda top: np.column_stack([1 - np.ravel(top), np.ravel(top)]),
            "precision",
            target_level=0.95,
            confidence_level=0.95,
            list_predict_params=np.quantile(
                logit_scores(val.logits)["softmax"], np.linspace(0, 0.6 if len(val) < 1000 else 0.8, 100)
            ),
            fwer_method=procedure,
        )
        controller.calibrate(
            logit_scores(val.logits)["softmax"][:, None], (val.logits.argmax(axis=1) == val.labels).astype(int)
        )
        threshold = controller.best_predict_param
        coverages[procedure] = (
            0.0 if threshold is None else float((logit_scores(test.logits)["softmax"] >= threshold).mean())
        )
    return coverages


def figures(suite):
    index, val, test = base_index(suite), split(suite, "val"), split(suite, "test")
    gate = val.calibrate(index)
    result = test.evaluate(gate)
    correct, confidence = result.outcomes.correct, result.outcomes.confidence
    excess = metrics.excess_aurc(confidence, correct)
    # The baseline is picked on `test` itself, which can only favor it.
    by_logits = {name: metrics.excess_aurc(scores, correct) for name, scores in logit_scores(test.logits).items()}
    best = min(by_logits, key=by_logits.get)
    bins = np.minimum(confidence * 10, 9).astype(int)
    found = {
        "accuracy": result.accuracy,
        "method taken": gate.method,
        "NCG, default gate": f"{result.ncg:.4f}",
        "NCG, softmax": result.softmax.ncg,
        "NCG, the paper's density": test.evaluate(val.calibrate(index, method="density", coverage=0.8)).ncg,
        "NCG, perfect ranking": result.perfect.ncg,
        "excess AURC, default gate": f"{excess:.4f}",
        "excess AURC, best logit score": f"{by_logits[best]:.4f} ({best})",
        "ratio": f"{by_logits[best] / excess:.2f}x",
        "coverage certified at 5%, default gate": result.coverage,
        "its error on test": result.error,
        "coverage certified, --method softmax": test.evaluate(val.calibrate(index, method="softmax")).coverage,
        **{f"coverage certified, MAPIE {name}": value for name, value in mapie_coverages(val, test).items()},
        "expected calibration error": np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct),
        "textures rejected": "",
    }
    if suite in ("tiny", "dogs"):
        textures = split(suite, "textures")
        rejected = ~textures.predict(gate).accepted
        # The familiarity score was chosen with the even rows.
        found["textures rejected"] = f"{rejected.mean():.3f} (odd rows: {rejected[1::2].mean():.3f})"
    return found


def from_few_labels(size, draws):
    index, val, test = base_index("tiny"), split("tiny", "val"), split("tiny", "test")
    random, results = np.random.default_rng(0), []
    for _ in range(draws):
        try:
            result = test.evaluate(val[random.choice(len(val), size, replace=False)].calibrate(index))
            results.append((result.coverage, result.error > 0.05))
        except InputError:
            results.append((0.0, False))
    coverages, broken = np.transpose(results)
    row(size, draws, coverages.mean(), int((coverages == 0).sum()), int(broken.sum()))


if __name__ == "__main__":
    table = {suite: figures(suite) for suite in sys.argv[1:] or scaled(SUITES, ["tiny"])}
    heading("", *table)
    for name in next(iter(table.values())):
        row(name, *(found[name] for found in table.values()))
    heading("items of tiny's val", "draws", "mean coverage", "not certified", "error above 5% on test")
    from_few_labels(400, scaled(100, 1))
