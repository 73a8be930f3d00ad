"""From what was observed to evidence, in terms of one gate's classes."""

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
    """The first of `bases` gives familiarity and the neighbors that are shown; all give evidence."""

    def __init__(self, bases: Sequence[BaseSetModel], classes: Classes) -> None:
        self._bases, self._classes, self.spelled = bases, classes, bases[0].spelled

    def evidence(self, features: Features) -> Evidence:
        views = zip(self._bases, (features, *features.others), strict=True)
        first, *others = (base.evidence(seen) for base, seen in views)
        from_embeddings = replace(first, others=tuple(others))
        outputs = features.outputs
        if outputs is None:
            return from_embeddings
        logits = None if outputs.scores is None else self._in_class_order(outputs)
        predicted = None if outputs.predictions is None else self._classes.predicted_codes(outputs.predictions)
        if logits is not None:
            if predicted is not None and len(self._classes) == self._classes.width and (predicted < 0).any():
                assert outputs.predictions is not None
                raise InputError(
                    f"The predictions {preview(sorted(set(outputs.predictions[predicted < 0])))} name no column of the "
                    "scores. Spell them alike, or leave them out: the highest score is then the prediction."
                )
            best = logits.argmax(axis=1)
            predicted = best if predicted is None else np.where(predicted < 0, best, predicted)
        return replace(from_embeddings, predicted=predicted, logits=logits, stated_confidence=outputs.confidence)

    def predictions(self, features: Features, evidence: Evidence) -> Objects:
        """Spelled as the calibration labels are. A class that the gate has never met keeps its own name."""
        assert evidence.predicted is not None
        spelled = self.spelled[evidence.predicted]
        if features.outputs and features.outputs.predictions is not None:
            return np.where(evidence.predicted < 0, features.outputs.predictions, spelled)
        return spelled

    def _in_class_order(self, outputs: Outputs) -> Floats:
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
