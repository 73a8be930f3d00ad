"""The numbers that are kept of each calibration item, and watched in new ones."""

from typing import Any

import numpy as np

from ..arrays import Bools, Floats
from ..data.outputs import Kind
from ..scores.evidence import Evidence
from ..scores.logits import energy
from ..scores.support import support

Signals = dict[str, Any]


def signals_of(
    evidence: Evidence, scales: Floats, kind: Kind | None, confidence: Floats | None, accepted: Bools | None
) -> Signals:
    """One array for each signal that the evidence allows."""
    # Probabilities have lost the logits' level, and rounding distorts their spread.
    logits = evidence.logits if kind == "logits" else None
    signals = {
        "support": support(evidence, scales),
        "class_fit": None if evidence.probe is None else evidence.probe.max(axis=1),
        "energy": None if logits is None else energy(logits),
        "logit_spread": None if logits is None else logits.std(axis=1),
        "top_probability": evidence.top_probability,
        "predicted": None if evidence.predicted is None else evidence.predicted.astype(np.int32),
        "confidence": confidence,
        "accepted": accepted,
    }
    return {name: values for name, values in signals.items() if values is not None}


def typicality(signals: Signals, scale_by: Signals, *, with_logits: bool) -> Floats:
    """Lower for items of unseen classes: the sum of the signals that fall for them, each standardized."""
    weights = {"support": 1.3, "class_fit": 0.5} | ({"energy": 1.3} if with_logits else {})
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
