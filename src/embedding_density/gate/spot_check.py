"""Check outputs that a caller gives beside the items, by running the gate's own classifier on a few of them."""

import threading
from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from ..arrays import Bools, Floats
from ..data.classifier_outputs import Outputs, from_scores
from ..data.images.decode import is_altered_by_decoding
from ..errors import InputError, pluralize, preview, warn
from ..index.sources import evenly_spaced
from ..models.fingerprint import ModelChanged
from ..models.model import Model, Task
from .evidence import EvidenceBuilder
from .features import FeatureExtractor
from .spec import GateSpec

# The first items are all checked, and later one in so many, but never more in one call.
_MAX_CHECKED = 16
_MAX_HEADERS_READ = 256
# How far the logits may differ, in units of their usual spread: for one item, and for half of the latest ones. For a
# ResNet-18 at 96 pixels, rounding gave a median of 0.02, another interpolation 0.15, and another size or rotation 0.5.
_MAX_DIFFERENCE, _MAX_TYPICAL_DIFFERENCE = 0.35, 0.1
# Smaller probabilities are often rounded away.
_LOG_MIN_PROBABILITY = np.log(1e-3)


class SpotCheck:
    """Refuses outputs that are not those of the classifier that the gate was calibrated with."""

    def __init__(self, spec: GateSpec, evidence_builder: EvidenceBuilder, load: Callable[[], Model]) -> None:
        self._spec, self._builder, self._load = spec, evidence_builder, load
        # How many items may be checked now: ordinary ones, and those that are rotated or transparent.
        self._budgets = [float(_MAX_CHECKED)] * 2
        self._latest: deque[float] = deque(maxlen=_MAX_CHECKED)
        self._lock = threading.Lock()
        self._is_possible = bool(spec.classifier and spec.classifier.source_modality)

    def __call__(self, extractor: FeatureExtractor) -> None:
        """Raise if the extractor's given outputs differ from the classifier's own on a sample of its items."""
        given, items = extractor.given, extractor.items
        if not (given and self._is_possible and (positions := self._sample(extractor, given))):
            return
        from ..models.local_inference import run_locally

        try:
            models = {"classifier": self._load()}
        except ModelChanged:
            raise
        except InputError as error:
            self._is_possible = False
            return warn(f"The given outputs are not checked against the gate's classifier. {error}")
        task = Task(items.contents, positions, extractor.base_set.manifest.pixel_ranges, None)
        if not (batches := [batch for batch in run_locally(models, task) if batch.digests]):
            return
        read = np.array([position for batch in batches for position in batch.readable])
        ids = [items.ids[position] for position in read]
        scores = np.concatenate([batch.outputs["classifier"] for batch in batches])
        differs = self._differs(from_scores(scores, "logits", ids, self._spec.outputs), given.take(read))
        if differs.any():
            self._budgets = [float(_MAX_CHECKED)] * 2  # so that trying again does not get them through
            raise InputError(self._refusal([name for name, each in zip(ids, differs, strict=True) if each], len(ids)))

    def _sample(self, extractor: FeatureExtractor, given: Outputs) -> list[int]:
        """Choose the items to check. Those that loaders disagree on have a budget of their own."""
        contents, size = extractor.items.contents, len(extractor.items)
        candidates = np.arange(size) if given.problems is None else np.flatnonzero(~given.problems.astype(bool))
        if contents is None or not len(candidates):
            return []
        candidates = candidates[evenly_spaced(len(candidates), _MAX_HEADERS_READ)]
        is_altered = np.zeros(len(candidates), bool)
        if isinstance(contents, list):  # a Dataset would decode each
            is_altered[:] = [is_altered_by_decoding(contents[at]) for at in candidates.tolist()]
        chosen: list[int] = []
        with self._lock:
            for kind, pool in enumerate((candidates[~is_altered], candidates[is_altered])):
                self._budgets[kind] = min(self._budgets[kind] + len(pool) / _MAX_CHECKED, _MAX_CHECKED)
                count = min(len(pool), int(self._budgets[kind]))
                self._budgets[kind] -= count
                chosen += pool[evenly_spaced(len(pool), count)].tolist()
        return sorted(chosen)

    def _differs(self, own: Outputs, given: Outputs) -> Bools:
        """Mark the items whose given outputs differ from the classifier's by more than rounding explains."""
        ours = self._builder.logits_in_class_order(own)
        if given.scores is None:
            predicted = self._spec.classes.predicted_codes(np.asarray(given.predictions))
            gaps = (ours.max(axis=1) - ours[np.arange(len(ours)), predicted]) / self._spread(ours)
            return np.asarray(gaps > 2 * _MAX_DIFFERENCE)
        theirs = self._builder.logits_in_class_order(given)
        if "probabilities" in (own.kind, given.kind):
            ours, theirs = (np.maximum(log_softmax(each, axis=1), _LOG_MIN_PROBABILITY) for each in (ours, theirs))
        differences = (ours - theirs).std(axis=1) / self._spread(ours)
        with self._lock:
            self._latest.extend(differences)
            is_typical = len(self._latest) > 3 and np.median(self._latest) > _MAX_TYPICAL_DIFFERENCE
        return np.asarray(differences > (_MAX_TYPICAL_DIFFERENCE if is_typical else _MAX_DIFFERENCE))

    def _spread(self, logits: Floats) -> Floats:
        """Measure each item's spread of logits, but at least the calibration set's usual one."""
        usual = self._spec.reference.signals.get("logit_spread", np.ones(1))
        return np.maximum(logits.std(axis=1), max(float(np.median(usual)), 1e-6))

    def _refusal(self, ids: list[str], checked: int) -> str:
        record = self._spec.classifier
        causes = " Look for other weights, another size or normalization, or a loader that ignores EXIF rotation or "
        causes += "transparency, which the gate shows on white."
        return (
            f"The given outputs are not those of the classifier that the gate was calibrated with, so its threshold "
            f"does not hold for them. They differ for {len(ids)} of {pluralize(checked, 'checked item')}: "
            f"{preview(ids, 3)}. The gate's preprocessing is: {record and record.preprocessing}."
            f"{causes if record and record.modality == 'image' else ''} Or calibrate on your own outputs."
        )
