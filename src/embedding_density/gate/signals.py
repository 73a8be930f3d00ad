"""Signals, the per-item numbers that a gate stores of its calibration set, and the OOD score made from them.

Drift tests, accuracy estimates and OOD evaluation compare the signals of new items with the stored ones. The keys are
part of the gate's file.
"""

from typing import Any

import numpy as np

from ..arrays import Floats, Ints
from ..data.classifier_outputs import Kind
from ..scores.evidence import Evidence
from ..scores.familiarity import support
from ..scores.logits import joint, log_odds, negative_energy
from .rule import Assessment

type Signals = dict[str, Any]

# The weights of the OOD score, without and with logits. Stored monitors have ranked their items by them.
# Chosen on the validation splits of the tiny suite, against half of its unseen classes' images, and of CLINC150.
_OOD_WEIGHTS = {"support": 1.3, "class_fit": 0.5}
_OOD_WEIGHTS_WITH_LOGITS = {"support": 0.5, "energy": 0.5, "joint_energy": 1.0}
# A stored gate's "energy" signal was computed with this.
_ENERGY_TEMPERATURE = 2.0
_MAX_LOG_ODDS = 15.0


def compute_signals(
    evidence: Evidence, scales: Floats, kind: Kind | None, assessment: Assessment | None = None
) -> Signals:
    """Compute an array for each signal that the evidence allows. `kind` is None without classifier outputs."""
    # Probabilities have lost the logits' level, and rounding distorts their spread.
    logits = evidence.logits if kind == "logits" else None
    joint_energy = None
    if logits is not None and evidence.probe is not None:
        # High only if the classifier and the base set both know one and the same class.
        joint_energy = negative_energy(joint(logits, [(1.0, evidence.probe)]))
    signals = {
        "support": support(evidence, scales),
        "class_fit": None if evidence.probe is None else evidence.probe.max(axis=1),
        "gaussian_fit": -evidence.mahalanobis,
        "energy": None if logits is None else negative_energy(logits, _ENERGY_TEMPERATURE),
        "joint_energy": joint_energy,
        "logit_spread": None if logits is None else logits.std(axis=1),
        "top_probability": evidence.top_probability,
    }
    if assessment:
        answers, opinion = assessment.answers, assessment.opinion
        signals |= {
            "predicted": answers.astype(np.int32),
            "confidence": assessment.confidence,
            "accepted": assessment.accepted,
            "answer_log_odds": None if opinion is None else _log_odds(opinion, answers),
            "original_log_odds": None if opinion is None else _log_odds(opinion, evidence.predicted),
        }
    return {name: values for name, values in signals.items() if values is not None}


def _log_odds(opinion: Floats, codes: Ints) -> Floats:
    """Compute the joint opinion's log-odds of each code, within bounds. An unknown class gets the lowest."""
    found = log_odds(opinion, codes) if opinion.shape[1] > 1 else _MAX_LOG_ODDS
    return np.where(codes < 0, -np.inf, found).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS).astype(np.float32)


def negative_ood_score(signals: Signals, scale_by: Signals, *, with_logits: bool) -> Floats:
    """Compute minus the OOD score: a weighted sum of the signals that fall for unseen classes.

    Each is standardized by its values in `scale_by`. The logits' signals count only if both sets have them.
    """
    weights = _OOD_WEIGHTS_WITH_LOGITS if with_logits and "energy" in signals and "energy" in scale_by else _OOD_WEIGHTS
    terms = [
        weight * (signals[name] - scale_by[name].mean()) / (scale_by[name].std() or 1.0)
        for name, weight in weights.items()
        if name in signals and name in scale_by
    ]
    return np.asarray(sum(terms))


def take_signals(signals: Signals, rows: Any) -> Signals:
    return {name: values[rows] for name, values in signals.items()}


def concat_signals(*parts: Signals) -> Signals:
    """Concatenate the signals that all parts have."""
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}
