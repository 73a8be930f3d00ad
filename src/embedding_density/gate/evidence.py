"""Combine search results and the classifier's outputs into `Evidence`, in terms of one gate's classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Floats, Objects
from ..data.classes import Classes
from ..data.classifier_outputs import Outputs
from ..errors import InputError, preview
from ..scores.evidence import Evidence
from .base_set_model import BaseSetModel
from .features import Features


class EvidenceBuilder:
    """Builds `Evidence` from `Features`, with one `BaseSetModel` for each of the gate's indexes.

    All indexes give evidence; the first also gives the familiarity and the neighbors that are shown.
    """

    def __init__(self, bases: Sequence[BaseSetModel], classes: Classes) -> None:
        self._bases, self._classes, self.class_names = bases, classes, bases[0].class_names

    def evidence(self, features: Features) -> Evidence:
        """Build the items' evidence. Where no known class is predicted, the highest logit is the prediction."""
        views = zip(self._bases, (features, *features.others), strict=True)
        first, *others = (base.evidence(view) for base, view in views)
        evidence, outputs = replace(first, others=tuple(others)), features.outputs
        if outputs is None:
            return evidence
        classes, predicted = self._classes, evidence.predicted
        logits = None if outputs.scores is None else self.logits_in_class_order(outputs)
        if outputs.predictions is not None:
            predicted = classes.predicted_codes(outputs.predictions)
            if logits is not None and len(classes) == classes.width and (predicted < 0).any():
                raise InputError(
                    f"The predictions {preview(sorted(set(outputs.predictions[predicted < 0])))} name no column of the "
                    "scores. Spell them alike, or leave them out: the highest score is then the prediction."
                )
        if logits is not None:
            predicted = np.where(predicted < 0, logits.argmax(axis=1), predicted)
        return replace(evidence, predicted=predicted, logits=logits, stated_confidence=outputs.confidence)

    def predicted_names(self, features: Features, evidence: Evidence) -> Objects:
        """Name the predicted classes as the calibration labels do. A class unknown to the gate keeps its own name."""
        names = self.class_names[evidence.predicted]
        if features.outputs and features.outputs.predictions is not None:
            return np.where(evidence.predicted < 0, features.outputs.predictions, names)
        return names

    def logits_in_class_order(self, outputs: Outputs) -> Floats:
        """Get the logits with one column for each of the gate's classes, in the order of their codes."""
        classes, logits = self._classes, outputs.logits()
        if outputs.class_names:
            column_of = {code: column for column, code in enumerate(classes.header_codes(outputs.class_names).tolist())}
            missing = [name for code, name in enumerate(classes.spelled) if code not in column_of]
            if missing:
                raise InputError(
                    f"The predictions have no score for the classes {preview(missing)}. Add their columns."
                )
        allowed = {classes.width, len(classes)} if outputs.class_names else {classes.width}
        if logits.shape[1] not in allowed:
            raise InputError(
                f"The classifier has {logits.shape[1]:,} outputs here, but {classes.width:,} classes were expected. "
                "Use the classifier that the gate was calibrated with, or calibrate again."
            )
        columns = [column_of[code] for code in range(len(classes))] if outputs.class_names else classes.columns
        return logits if columns == list(range(logits.shape[1])) else logits[:, columns]
