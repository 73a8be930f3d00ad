"""The schemas of the responses. They only feed the OpenAPI description; no response is built from them."""

from typing import Literal

from pydantic import BaseModel, Field

from ..gate.drift.result import Finding


class Neighbor(BaseModel):
    """One of an item's nearest base items."""

    id: str
    label: str | int | None
    distance: float


class Decision(BaseModel):
    """A row of the predict command."""

    id: str
    prediction: str | int | None
    accepted: bool
    reason: Literal["unreadable", "unfamiliar", "uncertain", "accepted"]
    confidence: float | None
    distance: float | None
    familiarity: float | None
    vote: float | None
    suggested_label: str | int | None
    nearest: str | None
    neighbors: list[Neighbor]
    audit: bool
    gate: str
    problem: str | None
    original_prediction: str | int | None
    candidates: list[str | int]
    sampled: bool
    digest: str | None
    sketch: str | None
    group: str | None = Field(None, description="Only if the request named groups.")


class Health(BaseModel):
    """The response of /health, once the models have loaded."""

    status: Literal["ready"]


class Stream(BaseModel):
    """The drift monitor's status.

    `stream_items` counts each group once, and neither base items nor what could not be read. The estimates are of
    the latest items, and carry no guarantee.
    """

    drifted: bool
    p_value: float
    alpha: float
    gate: str
    stream_items: int
    alarm_at: int | None
    estimated_accuracy: float | None
    estimated_accuracy_range: tuple[float | None, float | None]
    estimated_error: float | None
    estimated_error_range: tuple[float | None, float | None]
    findings: list[Finding]
    problem: str | None


class Refusal(BaseModel):
    """An error, with its cause and its remedy."""

    detail: str
