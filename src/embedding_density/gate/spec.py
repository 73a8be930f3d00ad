"""The schema of the gate's file: everything that a decision depends on, apart from the index and the models."""

import base64
import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

from ..data.classes import Classes
from ..data.classifier_outputs import Kind
from ..data.storage.atomic import atomic_write, check_output, header_contains
from ..errors import InputError
from ..metrics.groups import Groups
from ..models.fingerprint import ModelRecord, describe_model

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

    `path` counts from the gate file's folder, unless it is an s3:// URL.
    """

    path: str | None = None
    fingerprint: str
    items: int
    dimensions: int
    classes: int
    embedder: str | None
    metric: str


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
    """

    method: str
    parameters: dict[str, Array]
    distance_neighbors: int
    threshold: float
    support_scales: Array
    lowest_support: float | None
    always_review: list[int]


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

    Example:
        >>> gate.certificate.statement
        'With 95% confidence, at most 5% of the accepted items are wrong. ...'
    """

    max_error: float
    confidence_level: float
    items: int
    groups: int | None = _added_field(None)
    mistake_cost: float = _added_field(1.0)

    @property
    def statement(self) -> str:
        """The guarantee and its limits, in plain words."""
        counting = "" if self.groups else ", counting near-duplicates once"
        return (
            f"With {self.confidence_level * 100:.6g}% confidence, at most {self.max_error * 100:.6g}% of the accepted "
            f"items are wrong{counting}. This covers all accepted items together, not each class "
            "or each item, and only data drawn like the calibration set."
        )


class Reference(Record, frozen=True):
    """The calibration items, which familiarity, drift tests and reports compare with.

    Attributes:
        signals: Each item's signals, by name.
        correct: Whether each prediction was right.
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


class GateSpec(Record, frozen=True):
    """The contents of a gate's file. `indexes` and `bases` have one entry for each index."""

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

    def info(self) -> dict[str, Any]:
        """Summarize the gate for the `info` command, beginning with the fields that an index has too."""
        index, rule, certificate = self.index, self.rule, self.certificate
        return {
            **index.model_dump(include={"items", "dimensions", "classes", "embedder", "metric"}),
            "index": index.path,
            "also_indexes": [pin.path for pin in self.indexes[1:]],
            "search": self.search,
            "gate": self.id,
            "classifier": self.classifier and self.classifier.title,
            **describe_model(self.classifier, "classifier"),
            "method": rule.method,
            "neighbors": rule.distance_neighbors,
            "threshold": rule.threshold,
            "max_error": self.max_error,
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
