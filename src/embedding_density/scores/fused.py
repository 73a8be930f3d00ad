"""The "fused" confidence: the log-odds that a prediction is right, from the base set and the classifier together.

The score is a weighted sum of terms, most of them log-odds: the neighbors' vote, the linear probe, the classifier and
the neighbor distance. The prior weights need no labels, so every label can go to the certificate. Labels that are set
aside for fitting refine them by logistic regression.
"""

from typing import Any

import numpy as np
from scipy.special import logit

from ..arrays import Bools, Floats, Ints
from . import logits as from_logits
from .density import DEFAULT_NEIGHBORS
from .evidence import Evidence, Parameters
from .logistic import fit_logistic
from .vote import Vote

# These constants were chosen on the validation splits of the three suites in benchmarks/.
_VOTE_WEIGHT, _JOINT_WEIGHT = 0.4, 0.4
# Median leads over the runner-up that are taken at face value. Others are rescaled into this range.
_USUAL_MARGINS = (2.0, 6.0)
# The penalty for leaving the prior weights, in units of each term's variance.
_L2_STRENGTH = 4.0
# Log-odds beyond about this are compressed. Read when a stored gate decides, as is every number in `_terms`.
_SQUASH_SCALE = 8


def lacks(evidence: Evidence) -> str | None:
    """Name the input that this score needs and the evidence does not have, if any."""
    if all(view.vote is None for view in evidence.views) and evidence.top_probability is None:
        return "labels in the base set, or the classifier's scores"
    return None


def _terms(evidence: Evidence, parameters: Parameters) -> dict[str, Floats]:
    """Compute each term that the evidence allows. A gate stores the weights under these names."""
    terms, probes = {}, []
    for number, view in enumerate(evidence.views):
        terms[f"nearness_{number}"] = -np.log(
            _mean_squared_distance(view) / parameters["usual_distance"][number] + 1e-3
        )
        if view.vote is not None:
            terms[f"vote_{number}"] = view.vote.log_odds(evidence.predicted)
        if view.probe is not None:
            terms[f"probe_{number}"] = _squash(from_logits.log_odds(view.probe, evidence.predicted))
            probes.append((float(parameters["trust"][number]), view.probe))
    if evidence.logits is not None and evidence.margin is not None:
        scale = float(parameters["scale"])
        terms["classifier"] = _squash(from_logits.log_odds(evidence.logits, evidence.predicted, scale))
        terms["margin"] = _squash(evidence.margin * scale)
        if probes:
            # A product of experts, which also sees when they have the same runner-up.
            joint = from_logits.joint(evidence.logits, probes, scale)
            terms["joint"] = _squash(from_logits.log_odds(joint, evidence.predicted))
    elif evidence.stated_confidence is not None:
        terms["classifier"] = _squash(_stated_log_odds(evidence.stated_confidence, parameters))
    return terms


def _mean_squared_distance(view: Evidence) -> Floats:
    return view.squared_distances[:, :DEFAULT_NEIGHBORS].mean(axis=1, dtype=np.float64)


def _squash(log_odds: Floats) -> Floats:
    """Compress extreme log-odds: no classifier is that sure, and a probability rounded to 1 gives infinity."""
    return np.asarray(_SQUASH_SCALE * np.arcsinh(log_odds / _SQUASH_SCALE))


def _stated_log_odds(confidence: Floats, parameters: Parameters) -> Floats:
    """Convert a stated confidence to log-odds. One that is no probability or percentage is standardized."""
    if "full_confidence" in parameters:
        return np.asarray(logit(np.clip(confidence / parameters["full_confidence"], 1e-7, 1 - 1e-7)))
    return (confidence - parameters["center"]) * parameters["scale"]


def _fit_scales(evidence: Evidence) -> Parameters:
    """Fit the parameters that put the terms on their usual scales. No label is read."""
    scales: dict[str, Any] = {
        "usual_distance": [max(float(np.median(_mean_squared_distance(view))), 1e-30) for view in evidence.views]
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


def _prior_weights(names: list[str], trust: Floats) -> Floats:
    """Give each named term its prior weight. `trust` has a factor for each index."""
    weights = {"joint": _JOINT_WEIGHT} | {
        f"vote_{number}": _VOTE_WEIGHT * factor for number, factor in enumerate(trust)
    }
    if "joint" not in names:
        weights |= {f"probe_{number}": _JOINT_WEIGHT * factor for number, factor in enumerate(trust)}
        weights["classifier"] = _JOINT_WEIGHT * from_logits.CLASSIFIER_IN_JOINT
    return np.array([weights.get(name, 0.0) for name in names])


def fit(evidence: Evidence, rows: Ints, correct: Bools, max_neighbors: int) -> Parameters:
    """Fit the scales on all items, and the weights on `rows` alone. `correct` has one entry for each of `rows`."""
    trust = np.array([_agreement_kappa(view.vote, evidence) for view in evidence.views])
    # Indexes of one base set say much the same, so together they weigh what the best would alone.
    parameters = _fit_scales(evidence) | {"trust": trust**2 * trust.max() / max((trust**2).sum(), 1e-12)}
    terms = _terms(evidence.take(rows), parameters)
    names = [*terms, "constant"]
    weights = _prior_weights(names, parameters["trust"])
    if len(rows):
        matrix = np.column_stack([*terms.values(), np.ones(len(rows))])
        l2_strength = np.append(_L2_STRENGTH * (matrix[:, :-1].var(axis=0) + 1e-6), 0.01)
        weights = fit_logistic(matrix, correct.astype(float), weights, l2_strength)
    return parameters | {f"weight_{name}": np.array(weight) for name, weight in zip(names, weights, strict=True)}


def score(evidence: Evidence, parameters: Parameters) -> Floats:
    """Compute the log-odds that each prediction is right, before Platt scaling."""
    weighted = [parameters[f"weight_{name}"] * values for name, values in _terms(evidence, parameters).items()]
    return np.asarray(sum(weighted) + parameters["weight_constant"])
