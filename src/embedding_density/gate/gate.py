"""A calibrated accept-or-abstain rule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from ..data.files import PathLike
from ..data.items import Items
from ..data.outputs import Outputs, from_scores
from ..data.predictions import read_outputs
from ..errors import InputError, check_share
from ..index.index import Index
from ..models.model import Model
from ..models.records import ModelRecord, check_reads, load_again, load_recorded
from ..scores.paper_rule import DEFAULT_MAX_NEIGHBORS
from . import calibration, pinning
from .audit import Audit, audit
from .base_set import BaseSet
from .classifier_check import check_more_probes, with_more_probes
from .decisions import Decisions, decide
from .drift import check_alpha, drift_of_batch
from .evaluation import Evaluation, evaluate, on_calibration_set
from .goal import Goal
from .interpreting import Interpreter
from .like_calibration import check_like_calibration
from .monitor import Monitor
from .naming import matches_by_name, require_known_label, require_labels, settle_classes
from .observing import Observed, Observer
from .ood import against_ood
from .provenance import Provenance
from .signals import Signals, joined
from .spec import Certificate, GateSpec, check_gate_output, read_spec, write_spec
from .watching import Drift, observe, read_signals

_GIVE_OUTPUTS = (
    "Pass --classifier, --predictions or an .npz with logits; in Python and over HTTP, logits or probabilities."
)


class GivenOutputs(TypedDict, total=False):
    """Ways to give the classifier's outputs instead of running it. `predictions` may be a table's path."""

    logits: Any
    probabilities: Any
    predictions: Any
    confidence: Any


class Gate:
    """Make one with `calibrate` or `load`."""

    def __init__(self, spec: GateSpec, indexes: Sequence[Index], classifier: Any = None) -> None:
        self.spec, self.indexes, self.index = spec, indexes, indexes[0]
        self._given_classifier = classifier
        bases = [BaseSet(index, spec.classes, summary) for index, summary in zip(indexes, spec.bases, strict=True)]
        self.interpreter = Interpreter(bases, spec.classes)

    @classmethod
    def calibrate(
        cls,
        index: Index | PathLike,
        source: Any,
        *,
        labels: Any = None,
        groups: Any = None,
        classifier: Any = None,
        method: str = "auto",
        max_error: float | None = None,
        mistake_cost: float | None = None,
        coverage: float | None = None,
        confidence_level: float = 0.95,
        always_review: Sequence[object] = (),
        class_names: Any = None,
        only_base_classes: bool = False,
        max_neighbors: int | None = None,
        also_index: Any = None,
        search: str = "exact",
        **outputs: Unpack[GivenOutputs],
    ) -> Gate:
        """Calibrate on labeled items that the classifier was not trained on.

        The gate accepts as much as it can while certifying `max_error` (0.05 by default), but only predictions that
        are right with a chance of 1 - 1 / `mistake_cost` (2 by default). Or else it accepts the share `coverage`, with
        no guarantee. `groups` names the items that depend on each other; without it, they are found.
        """
        goal = Goal.checked(method, max_error, coverage, confidence_level, mistake_cost)
        index = index if isinstance(index, Index) else Index.open(index)
        indexes = [index]
        for other in pinning.listed(also_index):
            indexes.append(other if isinstance(other, Index) else Index.open(other, device=index.device))
        smallest = min(indexes, key=len)
        max_neighbors = min(DEFAULT_MAX_NEIGHBORS, len(smallest)) if max_neighbors is None else max_neighbors
        smallest.check_neighbors(max_neighbors)
        items = _labeled(index, source, labels, groups)
        if classifier is not None and any(value is not None for value in outputs.values()):
            raise InputError("Give either a classifier or its outputs, not both.")
        given, model, record = None, None, None
        if classifier is not None and items.contents is None:
            raise InputError(
                f"{items.name} holds embeddings, so no classifier can run on it. Give its outputs instead."
            )
        if classifier is not None:
            model, record = load_recorded(classifier, "classifier", index.device, items.modality)
            check_reads(model, "classifier", items)
            if model.other_task:
                raise InputError(
                    f"{record.title} was trained for {model.other_task}, but a gate needs one class for each item. "
                    "If that is what it gives, set problem_type in its config.json to single_label_classification."
                )
            record = with_more_probes(record, model, index, items)
            form = _form_of(model, record, index, items)
        elif given := read_outputs(items, needed=np.array(list(map(bool, items.labels or ()))), **outputs):
            form = given
        else:
            raise InputError(f"Calibration needs the classifier's predictions. {_GIVE_OUTPUTS}")
        observer = Observer(indexes, items, given, model, search=search)
        classes = settle_classes(index.classes, items, form, class_names, only_base_classes=only_base_classes)
        by_name = matches_by_name(items, form)
        spec = calibration.calibrate(
            observer, classes, record, goal, max_neighbors, always_review, matched_by_name=by_name
        )
        gate = cls(spec, indexes)
        if model:
            gate._classifier = model
        return gate

    @classmethod
    def load(cls, path: PathLike, *, index: Any = None, classifier: Any = None, device: str | None = None) -> Gate:
        """Pass `index` or `classifier` if they have moved. Each must be the one that was calibrated with.

        For a gate of several indexes, `index` may be a list in their order.
        """
        spec, folder = read_spec(Path(path)), Path(path).resolve().parent
        indexes = pinning.open_pinned(spec.indexes, folder, pinning.listed(index), device)
        record = spec.classifier and spec.classifier.found_from(folder)
        return cls(spec.model_copy(update={"classifier": record}), indexes, classifier)

    def save(self, path: PathLike) -> None:
        """Write one JSON file. An in-memory index is stored beside it."""
        path = Path(path)
        check_gate_output(path)
        pins = [pinning.seen_from(path, pin, index) for pin, index in zip(self.spec.indexes, self.indexes, strict=True)]
        record = self.spec.classifier and self.spec.classifier.seen_from(path.resolve().parent)
        write_spec(self.spec.model_copy(update={"indexes": pins, "classifier": record}), path)

    def __repr__(self) -> str:
        return f"Gate({self.id}, method={self.method!r}, threshold={self.threshold:.4g})"

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def method(self) -> str:
        return self.spec.rule.method

    @property
    def threshold(self) -> float:
        """The lowest confidence that is accepted; for `density`, minus L*."""
        return self.spec.rule.threshold

    @property
    def neighbors(self) -> int:
        """Which neighbor `distance` is measured to; for `density`, N*."""
        return self.spec.rule.distance_neighbors

    @property
    def certificate(self) -> Certificate | None:
        return self.spec.certificate

    @property
    def has_classifier(self) -> bool:
        return self._given_classifier is not None or self.spec.classifier is not None

    @cached_property
    def calibration(self) -> Evaluation:
        """The gate's figures on its own calibration items."""
        return on_calibration_set(self.spec)

    def predict(
        self, source: Any, *, groups: Any = None, audit_rate: float = 0.0, **outputs: Unpack[GivenOutputs]
    ) -> Decisions:
        """One decision for each item, in input order. `audit_rate` marks that share of the accepted ones."""
        check_share("The audit rate", audit_rate, zero=True, one=True)
        return decide(self.spec, self.interpreter, self.observer(source, outputs, groups=groups), audit_rate)

    def evaluate(
        self,
        source: Any,
        *,
        labels: Any = None,
        groups: Any = None,
        ood: Any = None,
        ood_logits: Any = None,
        ood_predictions: PathLike | None = None,
        **outputs: Unpack[GivenOutputs],
    ) -> Evaluation:
        """Coverage, error and ranking on labeled items, beside the softmax and a perfect ranking.

        With `ood`, a source of out-of-distribution items, also how well they are told from these.
        """
        spec, items = self.spec, _labeled(self.index, source, labels, groups)
        assert items.labels is not None
        require_known_label(spec.classes, items.labels)
        if ood is None and (ood_logits is not None or ood_predictions is not None):
            raise InputError("Outputs for out-of-distribution items were given, but not the items. Pass --ood too.")
        labeled = np.array(list(map(bool, spec.classes.without_placeholders(items.labels))))
        observer = self.observer(items, {**outputs, "needed": labeled}).only(np.flatnonzero(labeled).tolist())
        provenance = Provenance(spec, self.index)
        truth = provenance, observer.items.labels or [], int((~labeled).sum())
        if ood is None:
            return evaluate(spec, decide(spec, self.interpreter, observer, 0, provenance.add), *truth)
        outside = self.observer(ood, {"logits": ood_logits, "predictions": ood_predictions}, optional=True)
        parts: list[Signals] = []

        def keep(observed: Observed) -> None:
            provenance.add(observed)
            parts.append(read_signals(spec, self.interpreter, observed))

        result = evaluate(spec, decide(spec, self.interpreter, observer, 0, keep), *truth)
        foreign = [read_signals(spec, self.interpreter, part) for part in observe(spec, outside)]
        outside.check_any_read()
        return replace(result, ood=against_ood(spec.reference.signals, joined(*parts), joined(*foreign)))

    def drift(self, source: Any, *, groups: Any = None, alpha: float = 0.01, **outputs: Unpack[GivenOutputs]) -> Drift:
        """Test one batch against the calibration set. It needs no labels, and the outputs are optional."""
        check_alpha(alpha)
        observer = self.observer(source, outputs, groups=groups, optional=True)
        return drift_of_batch(self.spec, self.interpreter, observer, alpha)

    def monitor(self, *, alpha: float = 0.01, state: PathLike | None = None) -> Monitor:
        """A drift test for a stream. With `state`, it is kept in that file from one run to the next."""
        return Monitor(self, alpha, state)

    def audit(self, table: PathLike | Decisions, *, labels: Any = None, groups: Any = None) -> Audit:
        """The error among accepted items, from a `predict` table in which a person labeled the marked rows.

        In Python, `table` may be the decisions themselves, with one entry of `labels` for each.
        """
        return audit(self.spec, table, labels, groups)

    def warm_up(self) -> None:
        """Load the models and the base set now, and not when the first item comes."""
        if self.has_classifier:
            _ = self._classifier
        for index in self.indexes:
            index.warm_up(self.spec.search)

    def observer(self, source: Any, outputs: Any, *, groups: Any = None, optional: bool = False) -> Observer:
        """The first step of every use of the gate: the items, and where their outputs come from."""
        items, expected = self.index.read(source).given(None, groups=groups), self.spec.outputs
        given = read_outputs(items, expected=expected, **outputs)
        model = self._classifier if given is None and self.has_classifier and items.contents is not None else None
        if given is None and model is None and not optional:
            raise InputError(f"The gate needs the classifier's predictions for {items.name}. {_GIVE_OUTPUTS}")
        if given or model:
            check_like_calibration(self.spec, given)
        return Observer(self.indexes, items, given, model, expected, self.spec.search, self._output_names(model))

    def _output_names(self, model: Model | None) -> list[str] | None:
        """A classifier that stands in for a table of outputs may list the same classes in another order."""
        classes, names = self.spec.classes, model and model.class_names
        if self.spec.classifier or not names or classes.named_by_user:
            return None
        return names if set(classes.header_codes(names).tolist()) >= set(range(len(classes))) else None

    @cached_property
    def _classifier(self) -> Model:
        if self.spec.classifier is None:
            return load_recorded(
                self._given_classifier, "classifier", self.index.device, self.index.modality or "image"
            )[0]
        model = load_again(self.spec.classifier, self._given_classifier, "classifier", self.index.device).model
        check_more_probes(self.spec.classifier, model, self.index)
        return model


def _labeled(index: Index, source: Any, labels: Any, groups: Any) -> Items:
    items = index.read(source).given(labels, groups=groups)
    require_labels(items)
    return items


def _form_of(model: Model, record: ModelRecord, index: Index, items: Items) -> Outputs:
    """Outputs of the right width, to match the labels with before the long run."""
    sample = np.array([record.probe])
    if not record.probe:
        first = Observer([index], items.take(range(min(16, len(items)))), None, model).whole(1).outputs
        assert first
        sample = np.asarray(first.scores)[:1]
    outputs = from_scores(sample, "logits", ["the probe"])
    assert outputs.scores is not None
    names = model.class_names if len(model.class_names or []) == outputs.scores.shape[1] else None
    return replace(outputs, class_names=names)
