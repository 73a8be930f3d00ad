"""The scales that put the classifier's and the base set's evidence on a common footing. They need no labels."""

from typing import Any

import numpy as np
from scipy.special import logit

from ..arrays import Floats
from .density import DEFAULT_NEIGHBORS
from .evidence import Evidence, Parameters
from .vote import Vote

# Median leads over the runner-up that are taken at face value. Others are rescaled into this range.
_USUAL_MARGINS = (2.0, 6.0)
# Log-odds beyond about this are compressed. Read when a stored gate decides.
_SQUASH_SCALE = 8


def mean_squared_distance(view: Evidence) -> Floats:
    return view.squared_distances[:, :DEFAULT_NEIGHBORS].mean(axis=1, dtype=np.float64)


def squash(log_odds: Floats) -> Floats:
    """Compress extreme log-odds: no classifier is that sure, and a probability rounded to 1 gives infinity."""
    return np.asarray(_SQUASH_SCALE * np.arcsinh(log_odds / _SQUASH_SCALE))


def stated_log_odds(confidence: Floats, parameters: Parameters) -> Floats:
    """Convert a stated confidence to log-odds. One that is no probability or percentage is standardized."""
    if "full_confidence" in parameters:
        return np.asarray(logit(np.clip(confidence / parameters["full_confidence"], 1e-7, 1 - 1e-7)))
    return (confidence - parameters["center"]) * parameters["scale"]


def fit_scales(evidence: Evidence) -> Parameters:
    """Fit each index's usual distance and the trust in it, and the scale of the classifier's scores."""
    trust = np.array([_agreement_kappa(view.vote, evidence) for view in evidence.views])
    scales: dict[str, Any] = {
        # Indexes of one base set say much the same, so together they weigh what the best would alone.
        "trust": trust**2 * trust.max() / max((trust**2).sum(), 1e-12),
        "usual_distance": [max(float(np.median(mean_squared_distance(view))), 1e-30) for view in evidence.views],
    }
    if evidence.margin is not None:
        lead = float(np.median(np.abs(evidence.margin)))
        scales["scale"] = float(np.clip(lead, *_USUAL_MARGINS)) / lead if lead else 1.0
    elif (stated := evidence.stated_confidence) is not None:
        if stated.min() >= 0 and (stated.max() <= 1 or 50 < stated.max() <= 100):
            scales["full_confidence"] = 1.0 if stated.max() <= 1 else 100.0
        else:
            scales |= {"center": float(np.median(stated)), "scale": 3 / (float(stated.std()) or 1.0)}
    return {name: np.array(value) for name, value in scales.items()}


def _agreement_kappa(vote: Vote | None, evidence: Evidence) -> float:
    """Measure Cohen's kappa between the vote and the classifier's more confident half, clipped to [0, 1].

    It weights an index's terms, so an embedder that knows nothing of the classes adds no noise.
    """
    if vote is None or evidence.top_probability is None:
        return float(vote is not None)
    sure = evidence.top_probability >= np.median(evidence.top_probability)
    favorite, predicted = vote.top_class()[0][sure] + 1, evidence.predicted[sure] + 1
    size = max(favorite.max(), predicted.max()) + 1
    chance = np.bincount(favorite, minlength=size) @ np.bincount(predicted, minlength=size) / len(favorite) ** 2
    return float(np.clip(((favorite == predicted).mean() - chance + 0.01) / (1 - chance + 0.01), 0, 1))
