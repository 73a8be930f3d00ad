"""The table of signals that batches and streams are tested on."""

from typing import Literal, NamedTuple

from ..signals import Signals, in_distribution_score


class WatchedSignal(NamedTuple):
    """A signal, the finding that it speaks for, how a batch is tested on it, and its shares of the false alarms."""

    finding: str
    test: Literal["low tail", "shift", "frequencies"]
    batch_share: float
    stream_share: float


# A few unseen items are the hardest thing to notice, so the first two get most. A stream's bets see any kind of change.
WATCHED = {
    "familiarity": WatchedSignal("familiarity", "low tail", 0.25, 0.25),
    "familiarity_with_logits": WatchedSignal("familiarity", "low tail", 0.35, 0.25),
    "support": WatchedSignal("familiarity", "shift", 0.05, 0),
    "top_probability": WatchedSignal("top_probability", "shift", 0.1, 0.125),
    "logit_spread": WatchedSignal("logit_spread", "shift", 0.05, 0.075),
    "confidence": WatchedSignal("confidence", "shift", 0.05, 0.1),
    "accepted": WatchedSignal("acceptance", "shift", 0.05, 0.075),
    "predicted": WatchedSignal("class_mix", "frequencies", 0.1, 0.125),
}


def watched_values(signals: Signals, scale_by: Signals) -> Signals:
    """Compute the watched signals that both sets allow."""
    values = {"familiarity": in_distribution_score(signals, scale_by, with_logits=False)}
    if "energy" in signals and "energy" in scale_by:
        values["familiarity_with_logits"] = in_distribution_score(signals, scale_by, with_logits=True)
    return values | {name: signals[name] for name in WATCHED if name in signals and name in scale_by}


def by_finding(p_values: dict[str, float]) -> dict[str, float]:
    """Give each finding the lowest p-value of its signals."""
    lowest: dict[str, float] = {}
    for name, p_value in p_values.items():
        lowest[WATCHED[name].finding] = min(lowest.get(WATCHED[name].finding, 1.0), p_value)
    return lowest
