"""Evaluate out-of-distribution detection: the gate's OOD score beside the usual baselines."""

from dataclasses import asdict, dataclass

from ...arrays import Floats
from ...metrics.detection import Detection, ood
from ..signals import Signals, concat_signals, negative_ood_score

# Each baseline's name, and the signal whose negative is its score.
_BASELINES = {"familiarity": "support", "mahalanobis": "gaussian_fit", "energy": "energy", "softmax": "top_probability"}


@dataclass(frozen=True)
class OodResult(Detection):
    """The detection metrics of the gate's OOD score, and those of the `baselines` by name.

    `rejected` is the fraction of OOD items that the gate rejects, or None without the classifier's outputs.
    """

    rejected: float | None
    baselines: dict[str, Detection]


def evaluate_ood(reference: Signals, ordinary: Signals, outside: Signals) -> OodResult:
    """Measure how well `outside` items are told from `ordinary` ones, by the signals that both have.

    `reference`, the calibration set's signals, standardizes the OOD score.
    """
    both, size = concat_signals(ordinary, outside), len(ordinary["support"])

    def detection(higher_if_ordinary: Floats) -> Detection:
        return ood(-higher_if_ordinary[:size], -higher_if_ordinary[size:])

    return OodResult(
        **asdict(detection(negative_ood_score(both, reference, with_logits=True))),
        rejected=1 - float(outside["accepted"].mean()) if "accepted" in outside else None,
        baselines={name: detection(both[signal]) for name, signal in _BASELINES.items() if signal in both},
    )
