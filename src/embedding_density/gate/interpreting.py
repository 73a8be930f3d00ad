"""From what was observed to evidence, in terms of one gate's classes."""

from dataclasses import replace

import numpy as np

from ..arrays import Floats, Objects
from ..data.classes import Classes
from ..data.outputs import Outputs
from ..errors import InputError, some
from ..index.index import Index
from ..scores import linear_probe
from ..scores.evidence import Evidence
from ..scores.mahalanobis import Gaussians, fit_gaussians
from ..scores.vote import VOTERS
from .observing import Observed
from .spec import BaseSummary


class Interpreter:
    def __init__(self, index: Index, classes: Classes, base: BaseSummary | None = None) -> None:
        """Without `base`, it is fitted on the index."""
        self._index, self._classes = index, classes
        codes = classes.codes(index.classes)
        # A base class that the classifier lacks still votes, against every prediction.
        extra = np.flatnonzero(codes < 0)
        self.base_has_votes = len(extra) < len(codes)
        codes[extra] = len(classes) + np.arange(len(extra))
        self._base_codes = np.append(codes, -1)[index.class_numbers]
        self.spelled = np.array([*classes.spelled, *(index.classes[number] for number in extra)], dtype=object)
        self.base = base or self._summarize_base()

    def _summarize_base(self) -> BaseSummary:
        codes = self._base_codes
        has_classes = 1 < len(np.unique(codes[codes >= 0])) <= linear_probe.MOST_CLASSES
        codes = codes if has_classes else np.zeros_like(codes)
        rows = linear_probe.training_rows(codes)
        present, labels = np.unique(codes[rows], return_inverse=True)
        vectors = self._index.vectors[rows].astype(np.float32)
        gaussians = fit_gaussians(vectors, labels)
        if not (has_classes and self.base_has_votes):
            return BaseSummary(gaussians=gaussians._asdict())
        probe = linear_probe.fit_probe(vectors, labels, gaussians)
        return BaseSummary(gaussians=gaussians._asdict(), probe=probe, probe_codes=present)

    def evidence(self, observed: Observed) -> Evidence:
        base, probe = self.base, None
        if base.probe is not None and base.probe_codes is not None:
            # The spare last column is where the code -1, a class that the gate has never met, lands.
            probe = linear_probe.probe_logits(observed.vectors, base.probe, base.probe_codes, len(self.spelled) + 1)
        from_embeddings = Evidence(
            self._index.metric,
            observed.distances,
            self._base_codes[observed.rows[:, :VOTERS]] if self.base_has_votes else None,
            probe=probe,
            mahalanobis=Gaussians(**base.gaussians).distance(observed.vectors),
        )
        outputs = observed.outputs
        if outputs is None:
            return from_embeddings
        logits = None if outputs.scores is None else self._in_class_order(outputs)
        predicted = None if outputs.predictions is None else self._classes.codes(outputs.predictions)
        if logits is not None:
            if predicted is not None and len(self._classes) == self._classes.width and (predicted < 0).any():
                assert outputs.predictions is not None
                raise InputError(
                    f"The predictions {some(sorted(set(outputs.predictions[predicted < 0])))} name no column of the "
                    "scores. Spell them alike, or leave them out: the highest score is then the prediction."
                )
            best = logits.argmax(axis=1)
            predicted = best if predicted is None else np.where(predicted < 0, best, predicted)
        return replace(from_embeddings, predicted=predicted, logits=logits, stated_confidence=outputs.confidence)

    def predictions(self, observed: Observed, evidence: Evidence) -> Objects:
        """Spelled as the calibration labels are. A class that the gate has never met keeps its own name."""
        assert evidence.predicted is not None
        spelled = self.spelled[evidence.predicted]
        if observed.outputs and observed.outputs.predictions is not None:
            return np.where(evidence.predicted < 0, observed.outputs.predictions, spelled)
        return spelled

    def _in_class_order(self, outputs: Outputs) -> Floats:
        classes, logits = self._classes, outputs.logits()
        if outputs.class_names:
            column_of = {code: column for column, code in enumerate(classes.codes(outputs.class_names).tolist())}
            missing = [name for code, name in enumerate(classes.spelled) if code not in column_of]
            if missing:
                raise InputError(f"The predictions have no score for the classes {some(missing)}. Add their columns.")
        allowed = {classes.width, len(classes)} if outputs.class_names else {classes.width}
        if logits.shape[1] not in allowed:
            raise InputError(
                f"The classifier has {logits.shape[1]:,} outputs here, but {classes.width:,} classes were expected. "
                "Use the classifier that the gate was calibrated with, or calibrate again."
            )
        columns = [column_of[code] for code in range(len(classes))] if outputs.class_names else classes.columns
        return logits if columns == list(range(logits.shape[1])) else logits[:, columns]
