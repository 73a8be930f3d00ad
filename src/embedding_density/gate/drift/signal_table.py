"""The table of signals that batches and streams are tested on. To add one, compute it in `signals.py` and list it."""

from typing import Literal, NamedTuple

from ..signals import Signals, negative_ood_score

# Stored monitors know the OOD score by these keys.
_OOD_SCORE, _OOD_SCORE_WITH_LOGITS = "familiarity", "familiarity_with_logits"


class DriftSignal(NamedTuple):
    """How one signal is tested for drift.

    Attributes:
        finding: The finding that it is reported under.
        test: The statistic for a batch.
        batch_weight: Its fraction of a batch test's false alarms.
        stream_weight: The same for a stream, which does not test it if this is 0.
    """

    finding: str
    test: Literal["low tail", "shift", "frequencies"]
    batch_weight: float
    stream_weight: float


# A few unseen items are hardest to notice, so the OOD score gets most. A stream's bets see any kind of change.
DRIFT_SIGNALS = {
    _OOD_SCORE: DriftSignal("familiarity", "low tail", 0.25, 0.25),
    _OOD_SCORE_WITH_LOGITS: DriftSignal("familiarity", "low tail", 0.35, 0.25),
    "support": DriftSignal("familiarity", "shift", 0.05, 0),
    "top_probability": DriftSignal("top_probability", "shift", 0.1, 0.125),
    "logit_spread": DriftSignal("logit_spread", "shift", 0.05, 0.075),
    "confidence": DriftSignal("confidence", "shift", 0.05, 0.1),
    "accepted": DriftSignal("acceptance", "shift", 0.05, 0.075),
    "predicted": DriftSignal("class_mix", "frequencies", 0.1, 0.125),
}


def drift_values(signals: Signals, scale_by: Signals) -> Signals:
    """Get the values to test, for each signal that both `signals` and `scale_by` have.

    The OOD score is standardized by `scale_by` and negated, so that low is unusual.
    """
    values = {_OOD_SCORE: negative_ood_score(signals, scale_by, with_logits=False)}
    if "energy" in signals and "energy" in scale_by:
        values[_OOD_SCORE_WITH_LOGITS] = negative_ood_score(signals, scale_by, with_logits=True)
    return values | {name: signals[name] for name in DRIFT_SIGNALS if name in signals and name in scale_by}


def by_finding(p_values: dict[str, float]) -> dict[str, float]:
    """Give each finding the lowest p-value of its signals."""
    lowest: dict[str, float] = {}
    for name, p_value in p_values.items():
        lowest[DRIFT_SIGNALS[name].finding] = min(lowest.get(DRIFT_SIGNALS[name].finding, 1.0), p_value)
    return lowest
