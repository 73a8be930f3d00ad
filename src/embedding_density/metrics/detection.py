"""Metrics for out-of-distribution (OOD) detection: AUROC, average precision and FPR at 95% TPR."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import as_floats
from ..errors import InputError

_TARGET_TPR = 0.95


@dataclass(frozen=True)
class Detection:
    """How well an OOD score separates OOD items from in-distribution ones.

    Attributes:
        auroc: Area under the ROC curve.
        aupr_in: Average precision, with in-distribution items as the positives.
        aupr_out: Average precision, with OOD items as the positives.
        fpr95: Fraction of in-distribution items that are flagged when 95% of the OOD ones are.
        fpr95_in: The other convention: fraction of OOD items that pass when 95% of the in-distribution ones do.
        best_accuracy: Fraction of all items on the right side of the best threshold.
        in_items: Number of in-distribution items.
        out_items: Number of OOD items.
    """

    auroc: float
    aupr_in: float
    aupr_out: float
    fpr95: float
    fpr95_in: float
    best_accuracy: float
    in_items: int
    out_items: int


def ood(in_scores: ArrayLike, out_scores: ArrayLike) -> Detection:
    """Measure how well an OOD score separates out-of-distribution items from in-distribution ones.

    A higher score means more out of distribution. Tied scores are flagged together.

    Args:
        in_scores: The OOD score of each in-distribution item.
        out_scores: The OOD score of each OOD item.

    Returns:
        The metrics `auroc`, `aupr_in`, `aupr_out`, `fpr95`, `fpr95_in` and `best_accuracy`, as attributes.

    Example:
        >>> metrics.ood([1, 2, 3, 4], [2.5, 5]).auroc
        0.75
    """
    from sklearn.metrics import average_precision_score, roc_curve  # slow to import

    ordinary, outside = as_floats(in_scores, "in_scores"), as_floats(out_scores, "out_scores")
    if any(scores.ndim != 1 or not len(scores) or np.isnan(scores).any() for scores in (ordinary, outside)):
        raise InputError("in_scores and out_scores must each be a flat array with at least one number, and no NaN.")
    # As ranks, because scikit-learn refuses infinite scores.
    ranks = np.unique(np.concatenate([ordinary, outside]), return_inverse=True)[1]
    is_ood = np.arange(len(ranks)) >= len(ordinary)
    fpr, tpr, _ = roc_curve(is_ood, ranks, drop_intermediate=False)
    fpr_in, tpr_in, _ = roc_curve(~is_ood, -ranks, drop_intermediate=False)
    return Detection(
        auroc=float(np.trapezoid(tpr, fpr)),
        aupr_in=float(average_precision_score(~is_ood, -ranks)),
        aupr_out=float(average_precision_score(is_ood, ranks)),
        fpr95=float(fpr[np.searchsorted(tpr, _TARGET_TPR)]),
        fpr95_in=float(fpr_in[np.searchsorted(tpr_in, _TARGET_TPR)]),
        best_accuracy=float(np.max(tpr * len(outside) + (1 - fpr) * len(ordinary))) / len(ranks),
        in_items=len(ordinary),
        out_items=len(outside),
    )
