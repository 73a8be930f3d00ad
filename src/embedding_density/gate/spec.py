"""The schema of the gate's file: everything that a decision depends on, apart from the index and the models."""

import base64
import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

from ..arrays import Bools
from ..data.classes import Classes
from ..data.classifier_outputs import Kind
from ..data.storage.atomic import atomic_write, check_output, header_contains
from ..errors import InputError
from ..metrics.groups import Groups
from ..models.fingerprint import ModelRecord, describe_model
from ..search.approximate.files import Settings

FORMAT = 2
KIND = "embedding-density gate"
# Longer arrays are written in base64. A stored gate's id depends on this.
_MAX_LIST_SIZE = 16


def _encode_array(array: Any) -> Any:
    """Serialize an array exactly: a short float64 one as a JSON list, any other in base64."""
    if array.size <= _MAX_LIST_SIZE and array.dtype == np.float64:
        return array.tolist()
    return {"type": array.dtype.str, "shape": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}


def _decode_array(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict):
        return np.frombuffer(base64.b64decode(value["base64"]), value["type"]).reshape(value["shape"]).copy()
    return np.array(value, np.float64)


Array = Annotated[Any, PlainValidator(_decode_array), PlainSerializer(_encode_array)]


def _added_field(default: Any) -> Any:
    """Declare a field that format 1 lacks. It is written only when set, so that a stored gate keeps its id."""
    return Field(default, exclude_if=lambda value: type(value) is type(default) and value == default)


class Record(BaseModel, frozen=True, extra="forbid"):
    """An immutable part of the gate's file."""


class IndexPin(Record, frozen=True):
    """Identifies the snapshot of an index that the gate was calibrated on.

    `path` counts from the gate file's folder, unless it is an s3:// URL. `approximate` is the build of the approximate
    search, if the gate uses that.
    """

    path: str | None = None
    fingerprint: str
    items: int
    dimensions: int
    classes: int
    embedder: str | None
    metric: str
    approximate: Settings | None = _added_field(None)


class MissLimit(Record, frozen=True):
    """Rejects an answer other than the class `code` if that class's log-probability reaches `cutoff`."""

    code: int
    cutoff: float


class Rule(Record, frozen=True):
    """Accept when the method's confidence reaches `threshold`, unless the item is unfamiliar or always reviewed.

    Attributes:
        method: A key of `METHODS`.
        parameters: That method's fitted parameters.
        distance_neighbors: Which neighbor a decision's `distance` is measured to.
        threshold: The lowest confidence that is accepted.
        support_scales: The means and deviations that standardize the support.
        lowest_support: An item with less support is unfamiliar. None for the "density" method.
        always_review: The codes of the predicted classes that are never accepted.
        joint: The fitted parameters of the joint opinion. Empty in format 1.
        candidate_cutoff: The lowest log-probability of a candidate, or None if only the likeliest class is listed.
        corrections: Whether the answer is the joint opinion's class, and not the classifier's.
        miss_limits: One for each class that `max_miss` protects.
    """

    method: str
    parameters: dict[str, Array]
    distance_neighbors: int
    threshold: float
    support_scales: Array
    lowest_support: float | None
    always_review: list[int]
    joint: dict[str, Array] = _added_field({})
    candidate_cutoff: float | None = _added_field(None)
    corrections: bool = _added_field(False)
    miss_limits: list[MissLimit] = _added_field([])


class BaseSummary(Record, frozen=True):
    """What is fitted on one base set: its Gaussians and, if it has classes, a linear probe with their codes.

    `unlabeled` lists the base labels, such as NA, that stand for no label.
    """

    gaussians: dict[str, Array]
    probe: Array | None = None
    probe_codes: Array | None = None
    unlabeled: list[str] = _added_field([])


class Certificate(Record, frozen=True):
    """A gate's guarantee on the error rate among the items that it accepts.

    Attributes:
        max_error: The certified bound on that error rate.
        confidence_level: The chance that the bound holds, over the draw of the calibration set.
        items: The calibration items that certified it, without those that the score was fitted on.
        groups: The number of groups among all calibration items. None in format 1, which counted each as one item.
        mistake_cost: The number of reviews that an accepted mistake costs.
        max_miss: For each protected class, the certified bound on the fraction of its items that are accepted as
            another class.

    Example:
        >>> gate.certificate.statement
        'With 95% confidence, at most 5% of the accepted items are wrong. ...'
    """

    max_error: float
    confidence_level: float
    items: int
    groups: int | None = _added_field(None)
    mistake_cost: float = _added_field(1.0)
    max_miss: dict[str, float] = _added_field({})

    @property
    def statement(self) -> str:
        """The guarantee and its limits, in plain words."""
        counting = "" if self.groups else ", counting near-duplicates once"
        misses = "".join(
            f", and at most {rate * 100:.6g}% of the items that truly are {name!r} are accepted as something else"
            for name, rate in self.max_miss.items()
        )
        return (
            f"With {self.confidence_level * 100:.6g}% confidence, at most {self.max_error * 100:.6g}% of the accepted "
            f"items are wrong{counting}{misses}. {'The first' if misses else 'This'} covers all accepted items "
            "together, not each class or each item, and only data drawn like the calibration set."
        )


class Reference(Record, frozen=True):
    """The calibration items, which familiarity, drift tests and reports compare with.

    Attributes:
        signals: Each item's signals, by name.
        correct: Whether each of the gate's answers was right.
        original_correct: With corrections, the same for the classifier's predictions.
        usual_distance: How far apart unrelated items usually are, for finding groups.
        true_codes: Each item's true class. Absent in format 1.
        group_codes: With `group_weights`, it makes up `groups`. Both are absent if every item is a group by itself.
    """

    signals: dict[str, Array]
    correct: Array
    usual_distance: float
    true_codes: Array | None = _added_field(None)
    group_codes: Array | None = _added_field(None)
    group_weights: Array | None = _added_field(None)
    original_correct: Array | None = _added_field(None)

    @property
    def classifier_correct(self) -> Bools:
        """Whether each of the classifier's own predictions was right."""
        return np.asarray(self.correct if self.original_correct is None else self.original_correct)

    @property
    def groups(self) -> Groups:
        if self.group_codes is None or self.group_weights is None:
            return Groups.independent(len(self.correct))
        return Groups(self.group_codes, self.group_weights)


class Inputs(Record, frozen=True):
    """Statistics of the calibration input, for evaluations and drift tests. No decision depends on them.

    Attributes:
        hashes: Of each calibration item's content, so that `evaluate` recognizes it.
        groups_named: Whether the user named the groups.
        unreadable: The number of items that could not be read.
        largest_group: The size of the largest group, before copies of base items were left out.
        largest_share: The largest fraction of those rows in one group.
    """

    hashes: Array = np.empty(0, np.uint64)
    groups_named: bool = False
    unreadable: int = 0
    largest_group: float = 1.0
    largest_share: float = 0.0


class MethodResult(Record, frozen=True):
    """One method's metrics on the calibration items. `coverage` is what it would certify if asked for by name."""

    method: str
    ncg: float | None
    aurc: float
    coverage: float | None


class OperatingPoint(Record, frozen=True):
    """The coverage that the calibration items certify at one target error, with the gate's other settings.

    A coverage is 0 if the error cannot be certified, and None if the inputs do not allow that kind of gate.

    Attributes:
        max_error: The target error.
        coverage: That of a gate without corrections.
        softmax: That of a gate on the classifier's own confidence.
        corrections: That of a gate with corrections.
        more_labels: About how many more labeled items would clearly raise this gate's coverage; None if none would.
        coverage_with_more: The coverage to expect then.

    Example:
        >>> [point.max_error for point in gate.operating_points]
        [0.01, 0.02, 0.05, 0.1]
    """

    max_error: float
    coverage: float
    softmax: float | None
    corrections: float | None
    more_labels: int | None
    coverage_with_more: float | None


class CorrectionEffect(Record, frozen=True):
    """The fraction of the calibration items' predictions that corrections change, and the accuracy with them."""

    changed: float
    accuracy: float


class GateSpec(Record, frozen=True):
    """The contents of a gate's file. `indexes` and `bases` have one entry for each index.

    A gate that was calibrated to a coverage has no `certificate`, and `bound` says what can be certified of it.
    """

    kind: Literal["embedding-density gate"] = "embedding-density gate"
    format: int = FORMAT
    indexes: list[IndexPin]
    search: str
    classifier: ModelRecord | None
    outputs: Kind
    certificate: Certificate | None
    comparison: list[MethodResult]
    notes: list[str]
    rule: Rule
    classes: Classes
    bases: list[BaseSummary]
    ncg_by_neighbors: Array
    reference: Reference
    inputs: Inputs = Inputs()
    bound: Certificate | None = None
    operating_points: list[OperatingPoint] = []
    correction_effect: CorrectionEffect | None = None

    @cached_property
    def id(self) -> str:
        """A hash of the fitted gate and its indexes' fingerprints. A leading letter keeps it text in spreadsheets."""
        content = self.model_dump_json(include={"certificate", "rule", "classes", "bases", "reference"})
        fingerprints = "".join(pin.fingerprint for pin in self.indexes)
        return "g" + hashlib.sha256((fingerprints + content).encode()).hexdigest()[:12]

    @property
    def index(self) -> IndexPin:
        return self.indexes[0]

    @property
    def max_error(self) -> float | None:
        return self.certificate.max_error if self.certificate else None

    @property
    def guarantee(self) -> Certificate | None:
        """What is certified of the gate, whether it was calibrated to an error or to a coverage."""
        return self.certificate or self.bound

    @property
    def error_bound(self) -> float | None:
        return self.guarantee.max_error if self.guarantee else None

    @property
    def max_miss(self) -> dict[str, float]:
        return self.guarantee.max_miss if self.guarantee else {}

    def info(self) -> dict[str, Any]:
        """Summarize the gate for the `info` command, beginning with the fields that an index has too."""
        index, rule, certificate = self.index, self.rule, self.certificate
        return {
            **index.model_dump(include={"items", "dimensions", "classes", "embedder", "metric"}),
            "index": index.path,
            "also_indexes": [pin.path for pin in self.indexes[1:]],
            "search": self.search,
            "search_recall": index.approximate and index.approximate.recall,
            "gate": self.id,
            **describe_model(self.classifier, "classifier"),
            "method": rule.method,
            "neighbors": rule.distance_neighbors,
            "threshold": rule.threshold,
            "max_error": self.max_error,
            "error_bound": self.error_bound,
            "max_miss": self.max_miss,
            "corrections": rule.corrections,
            "mistake_cost": certificate and certificate.mistake_cost,
            "confidence_level": certificate and certificate.confidence_level,
            "always_review": [self.classes.spelled[code] for code in rule.always_review],
            "calibration_items": len(self.reference.correct),
            "calibration_groups": self.reference.groups.count,
            "coverage": float(self.reference.signals["accepted"].mean()),
            "format": self.format,
        }


def is_gate_file(path: Path) -> bool:
    return header_contains(path, KIND.encode(), 100)


def check_gate_output(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds something other than a gate."""
    check_output(path, "a gate", is_gate_file)


def write_spec(spec: GateSpec, path: Path) -> None:
    """Write the gate's file atomically."""
    with atomic_write(path) as scratch:
        scratch.write_text(spec.model_dump_json(indent=1), encoding="utf-8")


def read_spec(path: Path) -> GateSpec:
    """Read and validate a gate's file of this format or an older one."""
    remedy = "Make one with: embedding-density calibrate INDEX SOURCE -o GATE"
    if not path.is_file():
        raise InputError(f"{path} {'is not a gate file' if path.exists() else 'does not exist'}. {remedy}")
    try:
        recorded = json.loads(path.read_bytes())
        if recorded["kind"] == KIND and recorded["format"] > FORMAT:
            raise InputError(
                f"{path} has gate format {recorded['format']}, and this version reads up to {FORMAT}. "
                "Upgrade embedding-density."
            )
        return GateSpec.model_validate(recorded)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a gate, or is damaged. {remedy}") from error
