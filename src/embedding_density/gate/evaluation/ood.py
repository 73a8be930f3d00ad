"""How well a gate tells out-of-distribution items from ordinary ones."""

from dataclasses import asdict, dataclass
from typing import Any

from ...metrics.detection import Detection, ood
from ..signals import Signals, in_distribution_score, joined

# What each baseline is called, and the signal that it is minus of.
_BASELINES = {"familiarity": "support", "mahalanobis": "gaussian_fit", "energy": "energy", "softmax": "top_probability"}


@dataclass(frozen=True)
class OodResult(Detection):
    """The figures of the gate's own OOD score. `rejected` is None without the classifier's outputs."""

    rejected: float | None
    baselines: dict[str, Detection]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def against_ood(reference: Signals, ordinary: Signals, outside: Signals) -> OodResult:
    """Both sets are scored by the signals that both have."""
    both, size = joined(ordinary, outside), len(ordinary["support"])

    def detection(higher_if_ordinary: Any) -> Detection:
        return ood(-higher_if_ordinary[:size], -higher_if_ordinary[size:])

    return OodResult(
        **asdict(detection(in_distribution_score(both, reference, with_logits=True))),
        rejected=1 - float(outside["accepted"].mean()) if "accepted" in outside else None,
        baselines={name: detection(both[signal]) for name, signal in _BASELINES.items() if signal in both},
    )
