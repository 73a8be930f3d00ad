"""The joint opinion: a probability for every class, from the classifier and the base set together.

It is a weighted product of experts: the classifier, and each index's linear probe and neighbor vote. Corrections,
candidates, miss limits and accuracy estimates are all read from it. The prior weights need no labels. Labels that are
set aside for fitting refine them by multinomial logistic regression.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy  # its slow parts load on first use

from ..arrays import Floats, Ints
from .evidence import Evidence, Parameters
from .logits import log_softmax
from .scales import fit_scales, squash, stated_log_odds

# These were chosen on the validation splits of the suites in benchmarks/, for an index that is fully trusted.
_CLASSIFIER_WEIGHT, _PROBE_WEIGHT, _VOTE_WEIGHT = 0.6, 0.45, 0.25
_L2_STRENGTH = 10.0
# From this trust up, the labels may move an index's weights freely. Under it, they would mostly fit noise.
_AMPLE_TRUST = 1 / 3
# Where the vote contradicts fewer predictions than this, the prior weights do as well as those from a few labels.
_MIN_DISAGREEMENT = 0.12
# The fit looks at this many of each item's likeliest classes. A label outside of them may well be wrong.
_FITTED_CLASSES = 20
# Read when a stored gate decides: what is added to each class's vote, and the log-odds of a bare prediction.
_VOTE_SMOOTHING, _BARE_LOG_ODDS = 0.01, 2.0


def has_second_opinion(evidence: Evidence) -> bool:
    """Tell whether the base set has labels that could overrule the classifier."""
    return any(view.vote is not None for view in evidence.views)


def is_contested(evidence: Evidence) -> bool:
    """Tell whether a useful index often contradicts the classifier, so that only labels can say whom to believe."""
    return any(
        view.vote
        and trust > _AMPLE_TRUST / 3
        and (view.vote.top_class()[0] != evidence.predicted).mean() > _MIN_DISAGREEMENT
        for view, trust in zip(evidence.views, fit_scales(evidence)["trust"], strict=True)
    )


def _detail(evidence: Evidence) -> int:
    """Grade the classifier's outputs: 2 for a score of every class, 1 for a confidence, and 0 for a bare prediction."""
    return (evidence.logits is not None) + (evidence.top_probability is not None)


def is_fitted_for(evidence: Evidence, parameters: Parameters) -> bool:
    """Tell whether the parameters were fitted on classifier outputs of this kind."""
    return bool(parameters.get("detail") == _detail(evidence))


def _classifier_logits(evidence: Evidence, parameters: Parameters) -> Floats:
    """Get the classifier's logits. If it gave none, the other classes share what its confidence leaves."""
    if evidence.logits is not None:
        return evidence.logits
    classes, stated = len(parameters["log_shares"]), evidence.stated_confidence
    log_odds = np.full(len(evidence), _BARE_LOG_ODDS) if stated is None else stated_log_odds(stated, parameters)
    lead = np.maximum(log_odds + np.log(max(classes - 1, 1)), 0.01).astype(np.float32)
    return np.asarray(lead[:, None] * (evidence.predicted[:, None] == np.arange(classes)))


def _experts(evidence: Evidence, parameters: Parameters) -> Iterator[tuple[str, Floats]]:
    """Yield each expert's logits, of shape (items, classes). Stored gates depend on these names and numbers."""
    log_shares, unknown = parameters["log_shares"].astype(np.float32), parameters["unknown_classes"].astype(int)
    classes, logits = len(log_shares), _classifier_logits(evidence, parameters)
    gaps = (logits - logits.max(axis=1, keepdims=True)).astype(np.float32)
    yield "classifier", squash(gaps if evidence.logits is None else gaps * float(parameters["scale"]))
    yield "shares", np.broadcast_to(log_shares, gaps.shape)
    for number, view in enumerate(evidence.views):
        opinions = {}
        if view.probe is not None:
            opinions["probe"] = squash(log_softmax(view.probe)[:, :classes])
        if view.vote is not None:
            opinions["vote"] = np.log(view.vote.fractions(classes).astype(np.float32) + _VOTE_SMOOTHING)
        for name, opinion in opinions.items():
            # The base set has nothing to say for or against a class that it lacks.
            opinion[:, unknown] = log_shares[unknown]
            yield f"{name}_{number}", opinion


def _prior(names: list[str], trust: Floats) -> tuple[Floats, Floats]:
    """Give each expert's prior weight, and the penalty for leaving it. With no trust, the classifier speaks alone."""
    total = float(trust.sum())
    weights, trusted = {"classifier": 1 - (1 - _CLASSIFIER_WEIGHT) * total}, {"classifier": 1.0, "shares": total}
    for number, factor in enumerate(trust.tolist()):
        weights |= {f"probe_{number}": _PROBE_WEIGHT * factor, f"vote_{number}": _VOTE_WEIGHT * factor}
        trusted |= {f"probe_{number}": factor, f"vote_{number}": factor}
    # Every expert has learned how common each class is. Counted more than once, that would bury the rare ones.
    weights["shares"] = 1 - sum(weights.get(name, 0) for name in names)
    freedom = np.clip([trusted[name] / _AMPLE_TRUST for name in names], 0.01, 1)
    return np.array([weights[name] for name in names]), _L2_STRENGTH / freedom**2


def fit(evidence: Evidence, base_counts: Ints, true: Ints, rows: Ints) -> Parameters:
    """Fit the scales on all items, and the weights on the labels of `rows` alone.

    `base_counts` has the number of base items of each class. The classes that it lacks count as next to impossible,
    unless the `true` codes show that such classes occur.
    """
    is_lacking = base_counts == 0
    shares = np.where(is_lacking, 1 / (np.count_nonzero(base_counts) or 1), base_counts / (int(base_counts.sum()) or 1))
    unknown = np.flatnonzero(is_lacking & is_lacking[true[true >= 0]].any())
    parameters = fit_scales(evidence) | {
        "detail": np.array(float(_detail(evidence))),
        "log_shares": np.log(shares),
        "unknown_classes": unknown.astype(float),
    }
    experts = dict(_experts(evidence.take(rows), parameters))
    weights, l2_strength = _prior(list(experts), parameters["trust"])
    if len(rows):
        weights = _refine(np.stack(list(experts.values()), axis=-1), true[rows], weights, l2_strength)
    return parameters | {f"weight_{name}": np.array(weight) for name, weight in zip(experts, weights, strict=True)}


def _refine(experts: Floats, true: Ints, prior: Floats, l2_strength: Floats) -> Floats:
    """Minimize the log loss, with a penalty for leaving the `prior` weights. `experts` is (items, classes, experts)."""
    likeliest = np.argsort(-(experts @ prior.astype(np.float32)), axis=1)[:, :_FITTED_CLASSES]
    is_true = likeliest == true[:, None]
    kept = is_true.any(axis=1)
    values, is_true = np.take_along_axis(experts, likeliest[:, :, None], axis=1)[kept].astype(float), is_true[kept]

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        found, moved = log_softmax(values @ weights), weights - prior
        gradient = np.tensordot(np.exp(found) - is_true, values) + l2_strength * moved
        return float(l2_strength @ moved**2 / 2 - found[is_true].sum()), gradient

    # The first expert is the classifier, whose order must not be turned around.
    bounds = [(0.01, None), *[(None, None)] * (len(prior) - 1)]
    return np.asarray(scipy.optimize.minimize(loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds).x)


def log_probabilities(evidence: Evidence, parameters: Parameters) -> Floats:
    """Compute the log of each class's probability, in the shape (items, classes)."""
    weighted = (float(parameters[f"weight_{name}"]) * logits for name, logits in _experts(evidence, parameters))
    return log_softmax(np.asarray(sum(weighted)))


def corrected(evidence: Evidence, opinion: Floats, parameters: Parameters) -> Evidence:
    """Make the evidence for the likeliest class of the joint `opinion`, as if the classifier had predicted that."""
    logits = _classifier_logits(evidence, parameters)
    return replace(evidence, predicted=opinion.argmax(axis=1), logits=logits, stated_confidence=None)
