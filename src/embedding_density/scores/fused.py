"""The base set's opinion joined with the classifier's: the log-odds that a prediction is right.

The score is a weighted sum of log-odds. Its weights are fixed in advance, so that it works with
no labels at all and every label can go to the certificate. Labels that are spared refine them.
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
_STIFFNESS = 4.0


def lacks(evidence: Evidence) -> str | None:
    if all(view.vote is None for view in evidence.views) and evidence.top_probability is None:
        return "labels in the base set, or the classifier's scores"
    return None


def _features(evidence: Evidence, parameters: Parameters) -> dict[str, Floats]:
    assert evidence.predicted is not None
    features, probes = {}, []
    for number, view in enumerate(evidence.views):
        features[f"nearness_{number}"] = -np.log(_spread(view) / parameters["usual_distance"][number] + 1e-3)
        if view.vote is not None:
            features[f"vote_{number}"] = view.vote.log_odds(evidence.predicted)
        if view.probe is not None:
            features[f"probe_{number}"] = _softened(from_logits.log_odds(view.probe, evidence.predicted))
            probes.append((float(parameters["trust"][number]), view.probe))
    if evidence.logits is not None and evidence.margin is not None:
        scale = float(parameters["scale"])
        features["classifier"] = _softened(from_logits.log_odds(evidence.logits, evidence.predicted, scale))
        features["margin"] = _softened(evidence.margin * scale)
        if probes:
            # The product of the opinions, which also sees when they share a runner-up.
            joint = from_logits.joint(evidence.logits, probes, scale)
            features["joint"] = _softened(from_logits.log_odds(joint, evidence.predicted))
    elif evidence.stated_confidence is not None:
        features["classifier"] = _softened(_stated(evidence.stated_confidence, parameters))
    return features


def _spread(view: Evidence) -> Floats:
    return view.squared_distances[:, :DEFAULT_NEIGHBORS].mean(axis=1, dtype=np.float64)


def _softened(log_odds: Floats) -> Floats:
    """No classifier is as sure as extreme log-odds say, and a rounded probability of 1 says infinity."""
    return np.asarray(8 * np.arcsinh(log_odds / 8))


def _stated(confidence: Floats, parameters: Parameters) -> Floats:
    if "full_confidence" in parameters:
        return np.asarray(logit(np.clip(confidence / parameters["full_confidence"], 1e-7, 1 - 1e-7)))
    return (confidence - parameters["center"]) * parameters["scale"]


def _scales(evidence: Evidence) -> Parameters:
    """What puts the features on their usual scales. No label is read."""
    scales: dict[str, Any] = {
        "usual_distance": [max(float(np.median(_spread(view))), 1e-30) for view in evidence.views]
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


def _trust(vote: Vote | None, evidence: Evidence) -> float:
    """From 0 to 1: how far above chance the neighbors agree where the classifier is surest (Cohen's kappa).

    An embedder that knows nothing of the classes then adds no noise.
    """
    if vote is None or evidence.predicted is None or evidence.top_probability is None:
        return float(vote is not None)
    sure = evidence.top_probability >= np.median(evidence.top_probability)
    favorite, predicted = vote.favorite()[0][sure] + 1, evidence.predicted[sure] + 1
    size = max(favorite.max(), predicted.max()) + 1
    chance = np.bincount(favorite, minlength=size) @ np.bincount(predicted, minlength=size) / len(favorite) ** 2
    return float(np.clip(((favorite == predicted).mean() - chance + 0.01) / (1 - chance + 0.01), 0, 1))


def _fixed_weights(names: list[str], trust: Floats) -> Floats:
    weights = {"joint": _JOINT_WEIGHT} | {f"vote_{number}": _VOTE_WEIGHT * share for number, share in enumerate(trust)}
    if "joint" not in names:
        weights |= {f"probe_{number}": _JOINT_WEIGHT * share for number, share in enumerate(trust)}
        weights["classifier"] = _JOINT_WEIGHT * from_logits.CLASSIFIER_IN_JOINT
    return np.array([weights.get(name, 0.0) for name in names])


def fit(evidence: Evidence, rows: Ints, correct: Bools, max_neighbors: int) -> Parameters:
    trust = np.array([_trust(view.vote, evidence) for view in evidence.views])
    # Indexes of one base set say much the same, so together they weigh what the best would alone.
    parameters = _scales(evidence) | {"trust": trust**2 * trust.max() / max((trust**2).sum(), 1e-12)}
    features = _features(evidence.take(rows), parameters)
    names = [*features, "constant"]
    weights = _fixed_weights(names, parameters["trust"])
    if len(rows):
        matrix = np.column_stack([*features.values(), np.ones(len(rows))])
        stiffness = np.append(_STIFFNESS * (matrix[:, :-1].var(axis=0) + 1e-6), 0.01)
        weights = fit_logistic(matrix, correct.astype(float), weights, stiffness)
    return parameters | {f"weight_{name}": np.array(weight) for name, weight in zip(names, weights, strict=True)}


def score(evidence: Evidence, parameters: Parameters) -> Floats:
    terms = [parameters[f"weight_{name}"] * values for name, values in _features(evidence, parameters).items()]
    return np.asarray(sum(terms) + parameters["weight_constant"])
