"""The numbers that are kept of each calibration item, and watched in new ones."""

from typing import Any

import numpy as np

from ..arrays import Bools, Floats
from ..data.classifier_outputs import Kind
from ..scores.evidence import Evidence
from ..scores.familiarity import support
from ..scores.logits import joint, negative_energy

type Signals = dict[str, Any]

# Chosen on the validation splits of the tiny suite, against half of its unseen classes' images, and of CLINC150.
_FROM_EMBEDDINGS = {"support": 1.3, "class_fit": 0.5}
_WITH_LOGITS = {"support": 0.5, "energy": 0.5, "joint_energy": 1.0}
_ENERGY_TEMPERATURE = 2.0


def signals_of(
    evidence: Evidence, scales: Floats, kind: Kind | None, confidence: Floats | None, accepted: Bools | None
) -> Signals:
    """One array for each signal that the evidence allows."""
    # Probabilities have lost the logits' level, and rounding distorts their spread.
    logits = evidence.logits if kind == "logits" else None
    joint_energy = None
    if logits is not None and evidence.probe is not None:
        # High only if the classifier and the base set both know one and the same class.
        joint_energy = negative_energy(joint(logits, [(1.0, evidence.probe)]))
    signals = {
        "support": support(evidence, scales),
        "class_fit": None if evidence.probe is None else evidence.probe.max(axis=1),
        "gaussian_fit": None if evidence.mahalanobis is None else -evidence.mahalanobis,
        "energy": None if logits is None else negative_energy(logits, _ENERGY_TEMPERATURE),
        "joint_energy": joint_energy,
        "logit_spread": None if logits is None else logits.std(axis=1),
        "top_probability": evidence.top_probability,
        "predicted": None if evidence.predicted is None else evidence.predicted.astype(np.int32),
        "confidence": confidence,
        "accepted": accepted,
    }
    return {name: values for name, values in signals.items() if values is not None}


def in_distribution_score(signals: Signals, scale_by: Signals, *, with_logits: bool) -> Floats:
    """Minus the gate's OOD score: a sum of the signals that fall for unseen classes, each standardized."""
    weights = _WITH_LOGITS if with_logits and "energy" in signals and "energy" in scale_by else _FROM_EMBEDDINGS
    terms = [
        weight * (signals[name] - scale_by[name].mean()) / (scale_by[name].std() or 1.0)
        for name, weight in weights.items()
        if name in signals and name in scale_by
    ]
    return np.asarray(sum(terms))


def rows_of(signals: Signals, rows: Any) -> Signals:
    return {name: values[rows] for name, values in signals.items()}


def joined(*parts: Signals) -> Signals:
    """The signals that all parts have, one part after another."""
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in shared}
