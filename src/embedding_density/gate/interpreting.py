"""From what was observed to evidence, in terms of one gate's classes."""

import numpy as np

from ..arrays import Floats, Objects
from ..data.classes import Classes
from ..data.outputs import Outputs
from ..errors import InputError, some
from ..index.index import Index
from ..scores import linear_probe
from ..scores.evidence import Evidence
from ..scores.vote import VOTERS
from .observing import Observed
from .spec import Probe


class Interpreter:
    def __init__(self, index: Index, classes: Classes, probe: Probe | None) -> None:
        self._index, self._classes, self.probe = index, classes, probe
        codes = classes.codes(index.classes)
        # A base class that the classifier lacks still votes, against every prediction.
        extra = np.flatnonzero(codes < 0)
        self.base_has_votes = len(extra) < len(codes)
        codes[extra] = len(classes) + np.arange(len(extra))
        self._base_codes = np.append(codes, -1)[index.class_numbers]
        self.spelled = np.array([*classes.spelled, *(index.classes[number] for number in extra)], dtype=object)

    def fit_probe(self) -> None:
        rows = linear_probe.training_rows(self._base_codes)
        codes = self._base_codes[rows]
        if self.base_has_votes and 1 < len(np.unique(codes)) <= linear_probe.MOST_CLASSES:
            weights, present = linear_probe.fit_probe(self._index.vectors[rows].astype(np.float32), codes)
            self.probe = Probe(weights=weights, codes=present)

    def evidence(self, observed: Observed) -> Evidence:
        voters = self._base_codes[observed.rows[:, :VOTERS]] if self.base_has_votes else None
        probe = None
        if self.probe:
            # The spare last column is where the code -1, a class that the gate has never met, lands.
            columns = len(self.spelled) + 1
            probe = linear_probe.probe_logits(observed.vectors, self.probe.weights, self.probe.codes, columns)
        outputs = observed.outputs
        if outputs is None:
            return Evidence(self._index.metric, observed.distances, voters, probe=probe)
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
        return Evidence(self._index.metric, observed.distances, voters, predicted, logits, outputs.confidence, probe)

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
