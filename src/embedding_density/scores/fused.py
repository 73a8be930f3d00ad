"""The "fused" confidence: the log-odds that a prediction is right, from the base set and the classifier together.

The score is a weighted sum of terms, most of them log-odds: the neighbors' vote, the linear probe, the classifier and
the neighbor distance. The prior weights need no labels, so every label can go to the certificate. Labels that are set
aside for fitting refine them by logistic regression.
"""

import numpy as np

from ..arrays import Bools, Floats, Ints
from . import logits as from_logits
from .evidence import Evidence, Parameters
from .logistic import fit_logistic
from .scales import fit_scales, mean_squared_distance, squash, stated_log_odds

# These constants were chosen on the validation splits of the three suites in benchmarks/.
_VOTE_WEIGHT, _JOINT_WEIGHT = 0.4, 0.4
# The penalty for leaving the prior weights, in units of each term's variance.
_L2_STRENGTH = 4.0


def lacks(evidence: Evidence) -> str | None:
    """Name the input that this score needs and the evidence does not have, if any."""
    if all(view.vote is None for view in evidence.views) and evidence.top_probability is None:
        return "labels in the base set, or the classifier's scores"
    return None


def _terms(evidence: Evidence, parameters: Parameters) -> dict[str, Floats]:
    """Compute each term that the evidence allows. Stored gates depend on these names and numbers."""
    terms, probes = {}, []
    for number, view in enumerate(evidence.views):
        terms[f"nearness_{number}"] = -np.log(mean_squared_distance(view) / parameters["usual_distance"][number] + 1e-3)
        if view.vote is not None:
            terms[f"vote_{number}"] = view.vote.log_odds(evidence.predicted)
        if view.probe is not None:
            terms[f"probe_{number}"] = squash(from_logits.log_odds(view.probe, evidence.predicted))
            probes.append((float(parameters["trust"][number]), view.probe))
    if evidence.logits is not None and evidence.margin is not None:
        scale = float(parameters["scale"])
        terms["classifier"] = squash(from_logits.log_odds(evidence.logits, evidence.predicted, scale))
        terms["margin"] = squash(evidence.margin * scale)
        if probes:
            # A product of experts, which also sees when they have the same runner-up.
            joint = from_logits.joint(evidence.logits, probes, scale)
            terms["joint"] = squash(from_logits.log_odds(joint, evidence.predicted))
    elif evidence.stated_confidence is not None:
        terms["classifier"] = squash(stated_log_odds(evidence.stated_confidence, parameters))
    return terms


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
    parameters = fit_scales(evidence)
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
