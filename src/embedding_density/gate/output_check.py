"""Check that new classifier outputs have the kind and the scale that the gate's threshold was set on."""

from ..data.classifier_outputs import Outputs
from ..errors import InputError
from .spec import GateSpec

_DESCRIPTIONS = {
    "logits": "a score for every class",
    "probabilities": "a score for every class",
    "confidence": "predictions with one confidence each",
    "predictions": "predicted classes alone",
}


def check_like_calibration(spec: GateSpec, outputs: Outputs | None) -> None:
    """Refuse outputs of another kind than at calibration, or a confidence on another scale.

    `outputs` is None if a classifier will run, which gives a score for every class.
    """
    kind = outputs.kind if outputs else "logits"
    rule = spec.rule
    if (
        rule.method == "density"
        and not (rule.corrections or rule.miss_limits)
        and kind in ("confidence", "predictions")
    ):
        return  # the paper's rule reads no scores
    if _DESCRIPTIONS[kind] != _DESCRIPTIONS[spec.outputs]:
        raise InputError(
            f"The gate was calibrated on {_DESCRIPTIONS[spec.outputs]}, but is now given {_DESCRIPTIONS[kind]}. "
            "Give the same kind of outputs, or calibrate again."
        )
    if outputs and outputs.confidence is not None:
        known, new = spec.reference.signals["top_probability"], outputs.confidence
        was_fraction, is_fraction = ((values >= -1e-6) & (values <= 1 + 1e-6) for values in (known, new))
        if (was_fraction.all() and not is_fraction.all()) or (
            not was_fraction.any() and is_fraction.all() and len(new) >= 10
        ):
            raise InputError(
                f"The confidence ran from {known.min():.3g} to {known.max():.3g} at calibration, but now runs from "
                f"{new.min():.3g} to {new.max():.3g}. Give it on the same scale, or calibrate again."
            )
