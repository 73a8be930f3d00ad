"""`Gate`, the public class that accepts or rejects a classifier's predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..data.argument_types import Dataset, GroupNames, ItemValues
from ..data.classifier_outputs import Outputs, from_scores
from ..data.items import Items
from ..data.read_outputs import given_outputs
from ..data.storage.atomic import PathLike
from ..errors import InputError, collecting_warnings
from ..index.base_set import BaseSet
from ..index.index import Index, SearchBackend, Source, unwrap
from ..models.fingerprint import Loaded, ModelRecord, ModelSource, check_modality, load_recorded
from ..models.model import LoadOptions, Model
from ..scores.knn_distance import DEFAULT_MAX_NEIGHBORS
from . import index_pins
from .calibration.calibrate import calibrate
from .calibration.label_matching import is_labeled, require_known_label, resolve_classes
from .calibration.sources import read_calibration_set, read_labeled
from .calibration.target import Target
from .classifier_check import with_extra_canaries
from .decisions import Decisions
from .drift.batch import check_alpha, detect_batch_drift
from .drift.monitor import Monitor
from .drift.result import Drift
from .evaluation.audit import Audit, audit
from .evaluation.evaluate import Evaluation, evaluate, on_calibration_set
from .evaluation.per_class import read_slices
from .export import export
from .features import FeatureExtractor, can_read
from .pipeline import HOW_TO_GIVE_OUTPUTS, Pipeline
from .spec import Certificate, GateSpec, OperatingPoint, check_gate_output, read_spec, write_spec

type MethodName = Literal["auto", "fused", "softmax", "margin", "density"]
type DecisionTable = Decisions | PathLike | Dataset
type Indexes = Index | PathLike | Sequence[Index | PathLike]


class Gate:
    """Accepts or rejects each prediction of a classifier, at a certified error rate.

    Make one with `calibrate`, or read a saved one with `load`.

    Attributes:
        index: The base set, as it was at calibration.
        indexes: That index, followed by those of `also_index`.
        spec: The contents of the gate's file.

    Example:
        >>> gate = Gate.calibrate(index, x_val, labels=y_val, logits=z_val)
        >>> gate.predict(x_new, logits=z_new).accepted.shape
        (600,)
    """

    def __init__(self, spec: GateSpec, indexes: Sequence[Index], classifier: ModelSource | None = None) -> None:
        self.spec, self.indexes, self.index = spec, indexes, indexes[0]
        self._pipeline = Pipeline(spec, [unwrap(index) for index in indexes], classifier)

    @classmethod
    def calibrate(
        cls,
        index: Index | PathLike,
        source: Source | Sequence[Source],
        *,
        labels: ItemValues | None = None,
        groups: GroupNames | None = None,
        classifier: ModelSource | None = None,
        logits: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        predictions: ItemValues | PathLike | None = None,
        confidence: ArrayLike | None = None,
        method: MethodName = "auto",
        max_error: float | None = None,
        mistake_cost: float | None = None,
        max_miss: Mapping[str, float] | Mapping[int, float] | None = None,
        corrections: bool = False,
        coverage: float | None = None,
        confidence_level: float = 0.95,
        always_review: Sequence[str | int] = (),
        class_names: Sequence[str] | PathLike | None = None,
        only_base_classes: bool = False,
        max_neighbors: int | None = None,
        also_index: Indexes | None = None,
        search: SearchBackend = "exact",
        device: str | None = None,
        batch_size: int | None = None,
    ) -> Gate:
        """Make a gate from labeled items that the classifier was not trained on.

        The gate accepts as much as it can while it certifies `max_error`. Give either `classifier` or its outputs.

        Args:
            index: The base set, or its path.
            source: The labeled items: images, texts or embeddings, in any form that `Index.build` takes. Or a list of
                such sources, such as old and new labels.
            labels: The true class of each item, in place of the source's own.
            groups: A name for each item's group, such as its patient, or a regular expression that finds it in the id.
                Without it, groups of dependent items are found from the embeddings.
            classifier: A model's name or path, a `(module, transform)` pair, a function or a scikit-learn
                classifier, to run on the items.
            logits: The classifier's outputs, of shape (items, classes), in place of running it.
            probabilities: The same as probabilities.
            predictions: The predicted classes, or a table of outputs. For several sources, it may be one table each.
            confidence: Beside `predictions`, the classifier's confidence in each.
            method: The confidence score. "auto" takes "fused" unless the labels show that another is clearly better.
            max_error: The error to certify among accepted items. The default is 0.05.
            mistake_cost: K, the number of reviews that an accepted mistake costs. The gate accepts only predictions
                that are right with a chance of at least 1 - 1/K. The default is 2.
            max_miss: For some classes, the fraction of the items that truly are that class which may be accepted as
                another. It is certified together with `max_error`.
            corrections: Answer with the class that the classifier and the base set together find likeliest. The
                certificate then covers that answer.
            coverage: The fraction of items to accept, in place of `max_error`. `error_bound` then has the error that
                can be certified.
            confidence_level: The chance that the certificate holds, over the draw of the calibration set.
            always_review: Predicted classes that are never accepted.
            class_names: The names of the classifier's outputs in their order, or a file that lists them.
            only_base_classes: Ignore the outputs for classes that the base set lacks.
            max_neighbors: The largest N that the "density" method tries. The default is 100.
            also_index: Further indexes of the same base set, by other embedders.
            search: The nearest-neighbor back end: "exact", "approximate", "chroma", or the URL of a Chroma server.
            device: The torch device of the classifier, and of indexes given as paths. The default is the index's.
            batch_size: Items in each batch of the models. The default suits the device.

        Returns:
            The gate. Its `calibration` has its metrics on these items.

        Raises:
            NotCertified: The items are too few, or too often wrong, to certify `max_error` or `max_miss`.

        Example:
            >>> Gate.calibrate(index, x_val, labels=y_val, logits=z_val, max_error=0.02).certificate.max_error
            0.02
            >>> Gate.calibrate(image_index, "val/", classifier="timm/resnet50.a1_in1k", device="cpu").method
            'fused'
        """
        target = Target.checked(
            method, max_error, coverage, confidence_level, mistake_cost, max_miss, corrections=corrections
        )
        index = index if isinstance(index, Index) else Index.open(index, device=device)
        device = device or unwrap(index).device
        others = index_pins.as_list(also_index)
        indexes = [index, *(each if isinstance(each, Index) else Index.open(each, device=device) for each in others)]
        base_sets = [unwrap(each) for each in indexes]
        smallest = min(base_sets, key=len)
        max_neighbors = min(DEFAULT_MAX_NEIGHBORS, len(smallest)) if max_neighbors is None else max_neighbors
        smallest.check_neighbors(max_neighbors)
        outputs = given_outputs(logits, probabilities, predictions, confidence)
        if classifier is not None and any(value is not None for value in outputs.values()):
            raise InputError("Give either a classifier or its outputs, not both.")
        wanted = outputs if classifier is None else None
        items, given = read_calibration_set(base_sets[0], source, labels, groups, wanted)
        model, record = None, None
        if classifier is not None:
            model, record = _load_classifier(classifier, device, base_sets[0], items)
            sample = _sample_outputs(model, record, base_sets[0], items)
        elif given:
            sample = given
        else:
            raise InputError(f"Calibration needs the classifier's predictions. {HOW_TO_GIVE_OUTPUTS}")
        extractor = FeatureExtractor(base_sets, items, given, model, search=search, batch_size=batch_size)
        classes = resolve_classes(index.classes, items, sample, class_names, only_base_classes=only_base_classes)
        gate = cls(calibrate(extractor, sample, classes, record, target, max_neighbors, always_review), indexes)
        if model and record:
            gate._pipeline.loaded_classifier = Loaded(model, record)
        return gate

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        index: Indexes | None = None,
        classifier: ModelSource | None = None,
        embedder: ModelSource | list[ModelSource] | None = None,
        device: str | None = None,
    ) -> Gate:
        """Read a saved gate. It refuses an index or a classifier other than the one that it was calibrated with.

        Args:
            path: The gate's JSON file.
            index: The index, if it has moved. For a gate of several indexes, a list in their order.
            classifier: The classifier, if it has moved or is your own code.
            embedder: The same for the index's embedder. For several indexes, a list in their order.
            device: A torch device. The default is CUDA, then Apple MPS, then the CPU.

        Returns:
            The gate.

        Example:
            >>> Gate.load("gate.json").id == gate.id
            True
        """
        spec, folder = read_spec(Path(path)), Path(path).resolve().parent
        indexes = index_pins.open_pinned(spec.indexes, folder, index_pins.as_list(index), embedder, device)
        record = spec.classifier and spec.classifier.resolved_from(folder)
        return cls(spec.model_copy(update={"classifier": record}), indexes, classifier)

    def save(self, path: PathLike) -> None:
        """Write the gate as one JSON file, which points to its index. An in-memory index is stored beside it.

        Args:
            path: The file to write. Only another gate is ever replaced.

        Example:
            >>> gate.save("gate.json")
        """
        path = Path(path)
        check_gate_output(path)
        pins = [
            index_pins.link_index(path, pin, index) for pin, index in zip(self.spec.indexes, self.indexes, strict=True)
        ]
        record = self.spec.classifier and self.spec.classifier.relative_to_folder(path.resolve().parent)
        write_spec(self.spec.model_copy(update={"indexes": pins, "classifier": record}), path)

    def export(self, folder: PathLike, *, pictures: bool = True) -> None:
        """Write all that the gate needs into one folder, which then works anywhere, with no network.

        It holds `gate.json`, the gate's snapshot of the index, and the models. Your own code is never copied.

        Args:
            folder: A new or empty folder, or an earlier export.
            pictures: Include thumbnails of the base images, or the base texts, for reports and the server's page.

        Example:
            >>> gate.export("shipped")
            >>> Gate.load("shipped/gate.json").id == gate.id
            True
        """
        export(self._pipeline, Path(folder), pictures=pictures)

    def __repr__(self) -> str:
        return f"Gate({self.id}, method={self.method!r}, threshold={self.threshold:.4g})"

    @property
    def id(self) -> str:
        """A hash of the fitted gate and its indexes' contents. Every decision carries it."""
        return self.spec.id

    @property
    def method(self) -> str:
        """The confidence score in use: "fused", "softmax", "margin" or "density"."""
        return self.spec.rule.method

    @property
    def threshold(self) -> float:
        """The lowest confidence that is accepted. For "density" it is minus the paper's L*."""
        return self.spec.rule.threshold

    @property
    def neighbors(self) -> int:
        """Which neighbor a decision's `distance` is measured to. For "density" it is the paper's N*."""
        return self.spec.rule.distance_neighbors

    @property
    def certificate(self) -> Certificate | None:
        """The guarantee on the error, or None for a gate that was calibrated to a coverage."""
        return self.spec.certificate

    @property
    def error_bound(self) -> float | None:
        """The certified bound on the error, also for a gate that was calibrated to a coverage."""
        return self.spec.error_bound

    @property
    def operating_points(self) -> list[OperatingPoint]:
        """The coverage that could be certified at errors of 1%, 2%, 5% and 10%, and at the gate's own."""
        return self.spec.operating_points

    @cached_property
    def calibration(self) -> Evaluation:
        """The gate's metrics on its own calibration items."""
        return on_calibration_set(self.spec)

    @collecting_warnings()
    def predict(
        self,
        source: Source,
        *,
        ids: ItemValues | str | None = None,
        groups: GroupNames | None = None,
        logits: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        predictions: ItemValues | PathLike | None = None,
        confidence: ArrayLike | None = None,
        audit_rate: float = 0.0,
        batch_size: int | None = None,
    ) -> Decisions:
        """Accept or reject the prediction for each item. The gate runs its classifier unless you give the outputs.

        Several threads may call it at once.

        Args:
            source: Images, texts or embeddings, in any form that `Index.build` takes.
            ids: One unique id for each item, such as its request's, in place of the source's own.
            groups: A name for each item's group, such as its patient, or a regular expression that finds it in the id.
            logits: The classifier's outputs, of shape (items, classes), in place of running it.
            probabilities: The same as probabilities.
            predictions: The predicted classes, or the path of a table of outputs.
            confidence: Beside `predictions`, the classifier's confidence in each.
            audit_rate: The fraction of accepted items to mark, at random, for an audit.
            batch_size: Items in each batch of the models. The default suits the device.

        Returns:
            One decision for each item, in input order. An unreadable item is rejected, and raises no error.

        Example:
            >>> decisions = gate.predict(x_new, logits=z_new)
            >>> sorted(set(decisions.reason[~decisions.accepted]))
            ['uncertain', 'unfamiliar']
        """
        outputs = given_outputs(logits, probabilities, predictions, confidence)
        extractor = self._pipeline.extractor(source, outputs, ids=ids, groups=groups, batch_size=batch_size)
        return self._pipeline.decide(extractor, audit_rate, keep_features=True)

    @collecting_warnings()
    def evaluate(
        self,
        source: Source,
        *,
        labels: ItemValues | None = None,
        groups: GroupNames | None = None,
        logits: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        predictions: ItemValues | PathLike | None = None,
        confidence: ArrayLike | None = None,
        by: str | ItemValues | None = None,
        ood: Source | None = None,
        ood_logits: ArrayLike | None = None,
        ood_predictions: PathLike | None = None,
        batch_size: int | None = None,
    ) -> Evaluation:
        """Measure the gate on labeled items, beside the softmax and a perfect ranking.

        Args:
            source: Held-out items: images, texts or embeddings, in any form that `Index.build` takes.
            labels: The true class of each item, in place of the source's own.
            groups: A name for each item's group, such as its patient, or a regular expression that finds it in the id.
            logits: The classifier's outputs, of shape (items, classes), in place of running it.
            probabilities: The same as probabilities.
            predictions: The predicted classes, or the path of a table of outputs.
            confidence: Beside `predictions`, the classifier's confidence in each.
            by: A column of the source, or one value for each item. The result has coverage and error for each value.
            ood: Out-of-distribution items, to measure how well they are told from those of `source`.
            ood_logits: The classifier's logits for the `ood` items.
            ood_predictions: The path of a table of outputs for the `ood` items.
            batch_size: Items in each batch of the models. The default suits the device.

        Returns:
            Coverage, error, ranking metrics, tables by class, and a verdict on the certificate.

        Example:
            >>> result = gate.evaluate(x_new, labels=y_new, logits=z_new, ood=x_other, ood_logits=z_other)
            >>> result.error < 0.06, result.ood.auroc > 0.5
            (True, True)
        """
        spec, pipeline = self.spec, self._pipeline
        items = read_labeled(pipeline.base_set, source, labels, groups)
        require_known_label(spec.classes, items.labels or [])
        if ood is None and (ood_logits is not None or ood_predictions is not None):
            raise InputError("Outputs for out-of-distribution items were given, but not the items. Pass `ood` too.")
        labeled = is_labeled(spec.classes, items.labels or [])
        slices = None if by is None else read_slices(items, by)[labeled]
        outputs = given_outputs(logits, probabilities, predictions, confidence) | {"needed": labeled}
        extractor = pipeline.extractor(items, outputs, batch_size=batch_size).take(np.flatnonzero(labeled).tolist())
        ood_outputs = {"logits": ood_logits, "predictions": ood_predictions}
        outside = None if ood is None else pipeline.extractor(ood, ood_outputs, batch_size=batch_size, optional=True)
        return evaluate(pipeline, extractor, outside, slices, unlabeled=int((~labeled).sum()) - items.withheld)

    @collecting_warnings()
    def drift(
        self,
        source: Source,
        *,
        groups: GroupNames | None = None,
        logits: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        predictions: ItemValues | PathLike | None = None,
        confidence: ArrayLike | None = None,
        alpha: float = 0.01,
        batch_size: int | None = None,
    ) -> Drift:
        """Test one batch for drift from the calibration set. It needs no labels, and the outputs are optional.

        Args:
            source: Images, texts or embeddings, in any form that `Index.build` takes.
            groups: A name for each item's group, such as its patient, or a regular expression that finds it in the id.
            logits: The classifier's outputs, of shape (items, classes), in place of running it.
            probabilities: The same as probabilities.
            predictions: The predicted classes, or the path of a table of outputs.
            confidence: Beside `predictions`, the classifier's confidence in each.
            alpha: The chance of a false alarm, over all signals together; at least 0.0001.
            batch_size: Items in each batch of the models. The default suits the device.

        Returns:
            Whether the batch has drifted, with a finding for each signal.

        Example:
            >>> gate.drift(x_new, logits=z_new).drifted, gate.drift(x_other, logits=z_other).drifted
            (False, True)
        """
        check_alpha(alpha)
        outputs = given_outputs(logits, probabilities, predictions, confidence)
        extractor = self._pipeline.extractor(source, outputs, groups=groups, batch_size=batch_size, optional=True)
        return detect_batch_drift(self._pipeline, extractor, alpha)

    def monitor(self, *, alpha: float = 0.01, state: PathLike | None = None) -> Monitor:
        """Start a drift test for a stream, which stays valid however often it is updated.

        Args:
            alpha: The chance of ever raising a false alarm.
            state: A file that keeps the test from one run to the next. An existing one is continued.

        Returns:
            The monitor.

        Example:
            >>> gate.monitor().update(x_new, logits=z_new).drifted
            False
        """
        return Monitor(self._pipeline, alpha, state)

    def audit(
        self,
        table: DecisionTable | Sequence[DecisionTable],
        *,
        labels: ItemValues | PathLike | None = None,
        groups: GroupNames | None = None,
    ) -> Audit:
        """Check the certificate against labels for the rows that `predict` marked for an audit.

        Args:
            table: The decisions, their frame, the path of their table or of a server's log, or a list of those.
            labels: The true classes: a file or a frame with `id` and `label`, Label Studio's export, a dictionary by
                id, or one for each row. Those of unmarked rows may be missing. The default is the `label` column.
            groups: A name for each item's group, such as its patient, or a regular expression that finds it in the id.

        Returns:
            The measured error with its interval, and a verdict.

        Example:
            >>> gate.audit(gate.predict(x_new, logits=z_new, audit_rate=0.05), labels=y_new).verdict
            'too few labels'
        """
        return audit(self.spec, table, labels, groups)

    def warm_up(self) -> None:
        """Load the models and the base set now, so that the first item does not wait for them.

        Example:
            >>> gate.warm_up()
        """
        self._pipeline.warm_up()


def pipeline_of(gate: Gate) -> Pipeline:
    """Give a gate's pipeline, for use within the library."""
    return gate._pipeline


def _load_classifier(
    classifier: ModelSource, device: str | None, base_set: BaseSet, items: Items
) -> tuple[Model, ModelRecord]:
    """Load a classifier for these items, with the record by which the gate will recognize it."""
    model, record = load_recorded(classifier, "classifier", device, LoadOptions(items.modality))
    if not can_read(model, items):
        raise InputError(f"{items.name} holds embeddings, so no classifier can run on it. Give its outputs instead.")
    check_modality(model, "classifier", items)
    if model.other_task:
        raise InputError(
            f"{record.title} was trained for {model.other_task}, but a gate needs one class for each item. "
            "If that is what it gives, set problem_type in its config.json to single_label_classification."
        )
    return model, with_extra_canaries(record, model, base_set, items)


def _sample_outputs(model: Model, record: ModelRecord, base_set: BaseSet, items: Items) -> Outputs:
    """Get one row of outputs, to match the labels with before the long run: the canary's, or else an item's."""
    sample = np.array([record.probe])
    if not record.probe:
        extractor = FeatureExtractor([base_set], items.take(range(min(16, len(items)))), None, model)
        if first := extractor.extract_all(1).outputs:
            sample = np.asarray(first.scores)[:1]
    outputs = from_scores(sample, "logits", ["the probe"])
    names = model.class_names if len(model.class_names or []) == outputs.logits().shape[1] else None
    return replace(outputs, class_names=names)
