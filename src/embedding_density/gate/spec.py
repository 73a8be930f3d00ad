"""The gate file: everything that a decision depends on, apart from the index and the models."""

import base64
import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator, ValidationError

from ..data.classes import Classes
from ..data.classifier_outputs import Kind
from ..data.storage.atomic import begins_with, check_output, replacing
from ..errors import InputError
from ..metrics.groups import Groups
from ..models.fingerprint import ModelRecord

FORMAT = 2
KIND = "embedding-density gate"
_LONGEST_LIST = 16


def _pack(array: Any) -> Any:
    if array.size <= _LONGEST_LIST and array.dtype == np.float64:
        return array.tolist()
    return {"type": array.dtype.str, "shape": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}


def _unpack(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict):
        return np.frombuffer(base64.b64decode(value["base64"]), value["type"]).reshape(value["shape"]).copy()
    return np.array(value, np.float64)


Array = Annotated[Any, PlainValidator(_unpack), PlainSerializer(_pack)]


def added(default: Any) -> Any:
    """A field that format 1 lacks. It is written only when set, so that a stored gate keeps its id."""
    return Field(default, exclude_if=lambda value: type(value) is type(default) and value == default)


class Record(BaseModel, frozen=True, extra="forbid"):
    pass


class IndexPin(Record, frozen=True):
    """`path` counts from the gate file's folder, unless it is an s3:// URL."""

    path: str | None = None
    fingerprint: str
    items: int
    dimensions: int
    classes: int
    embedder: str | None
    metric: str


class Rule(Record, frozen=True):
    """Accept when the method's confidence reaches `threshold`, unless the item is unfamiliar or always reviewed."""

    method: str
    parameters: dict[str, Array]
    distance_neighbors: int
    threshold: float
    support_scales: Array
    lowest_support: float | None
    always_review: list[int]


class BaseSummary(Record, frozen=True):
    """Fitted on the base set alone: its Gaussians and, if it has classes, a linear probe with their codes."""

    gaussians: dict[str, Array]
    probe: Array | None = None
    probe_codes: Array | None = None
    # Base labels, such as NA, that stand for no label.
    unlabeled: list[str] = added([])


class Certificate(Record, frozen=True):
    """`items` certified it, out of calibration items in `groups` groups. Format 1 counted each group as one item."""

    max_error: float
    confidence_level: float
    items: int
    groups: int | None = added(None)
    mistake_cost: float = added(1.0)

    @property
    def statement(self) -> str:
        counting = "" if self.groups else ", counting near-duplicates once"
        return (
            f"With {self.confidence_level * 100:.6g}% confidence, at most {self.max_error * 100:.6g}% of the accepted "
            f"items are wrong{counting}. This covers all accepted items together, not each class "
            "or each item, and only data drawn like the calibration set."
        )


class Reference(Record, frozen=True):
    """The calibration items: what familiarity, drift and the report compare with."""

    signals: dict[str, Array]
    correct: Array
    usual_distance: float
    true_codes: Array | None = added(None)
    # These two make up `groups`, and are absent if every item is a group by itself.
    group_codes: Array | None = added(None)
    group_weights: Array | None = added(None)

    @property
    def groups(self) -> Groups:
        if self.group_codes is None or self.group_weights is None:
            return Groups.independent(len(self.correct))
        return Groups(self.group_codes, self.group_weights)


class Inputs(Record, frozen=True):
    """What came in at calibration, before any item was left out. No decision depends on it."""

    # Of each calibration item's content, so that `evaluate` knows it again.
    hashes: Array = np.empty(0, np.uint64)
    groups_named: bool = False
    unreadable: int = 0
    # The most dependent rows in one group, and the largest share of all rows in one.
    largest_group: float = 1.0
    largest_share: float = 0.0


class MethodResult(Record, frozen=True):
    """One method on the calibration items. `coverage` is what it would certify if asked for by name."""

    method: str
    ncg: float | None
    aurc: float
    coverage: float | None


class GateSpec(Record, frozen=True):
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
        """The same wherever the gate is kept. It begins with a letter so that spreadsheets leave it alone."""
        content = self.model_dump_json(include={"certificate", "rule", "classes", "bases", "reference"})
        return (
            "g" + hashlib.sha256(("".join(pin.fingerprint for pin in self.indexes) + content).encode()).hexdigest()[:12]
        )

    @property
    def index(self) -> IndexPin:
        return self.indexes[0]

    @property
    def max_error(self) -> float | None:
        return self.certificate.max_error if self.certificate else None

    def info(self) -> dict[str, Any]:
        """The index's figures first, as `info` gives them for an index."""
        index, rule, certificate = self.index, self.rule, self.certificate
        return {
            **index.model_dump(include={"items", "dimensions", "classes", "embedder", "metric"}),
            "index": index.path,
            "also_indexes": [pin.path for pin in self.indexes[1:]],
            "search": self.search,
            "gate": self.id,
            "classifier": self.classifier and self.classifier.title,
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


def check_gate_output(path: Path) -> None:
    check_output(path, "a gate", lambda existing: begins_with(existing, KIND.encode(), 100))


def write_spec(spec: GateSpec, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(spec.model_dump_json(indent=1), encoding="utf-8")


def read_spec(path: Path) -> GateSpec:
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
    except (OSError, ValueError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path} is not a gate, or is damaged. {remedy}") from error
