"""Accept or abstain, with the reason."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Objects
from ..data.tables.results import Rows
from ..errors import preview, warn
from ..scores.evidence import Evidence
from ..scores.familiarity import familiarity, support
from ..scores.methods import METHODS
from ..scores.vote import VOTE_NEIGHBORS
from .evidence import EvidenceBuilder
from .features import FeatureExtractor, Features
from .spec import GateSpec, Rule

REASONS = ("unreadable", "unfamiliar", "uncertain", "accepted")
_CLEAR_MAJORITY = 2 / 3


@dataclass(frozen=True, repr=False, eq=False)
class Decisions(Rows):
    COLUMNS = (
        *("id", "prediction", "accepted", "reason", "confidence", "distance", "familiarity", "vote"),
        *("suggested_label", "nearest", "neighbors", "audit", "gate", "problem"),
    )

    OPTIONAL_COLUMNS = ("group",)

    prediction: Objects
    accepted: Bools
    reason: Objects
    confidence: Floats
    distance: Floats
    familiarity: Floats
    vote: Floats
    suggested_label: Objects
    audit: Bools
    gate: Objects
    group: Objects | None
    # Not columns. Reports rank by the first, and `evaluate` takes its baseline from the second.
    support: Floats
    top_probability: Floats
    # Each item's text, or where its picture can be found again.
    contents: Any

    def reasons(self) -> dict[str, int]:
        return {reason: int((self.reason == reason).sum()) for reason in REASONS}


def neighbors_needed(spec: GateSpec) -> int:
    return int(max(VOTE_NEIGHBORS, *spec.rule.parameters.get("neighbors", [1])))


def judge(rule: Rule, evidence: Evidence) -> tuple[Floats, Objects]:
    """Each item's confidence and reason. The code -1, a class that the gate has never met, is never accepted."""
    assert evidence.predicted is not None
    confidence = METHODS[rule.method].confidence(evidence, rule.parameters)
    reasons = np.full(len(evidence), "accepted", dtype=object)
    reasons[np.isin(evidence.predicted, [*rule.always_review, -1])] = "uncertain"
    reasons[~(confidence >= rule.threshold)] = "unfamiliar" if rule.method == "density" else "uncertain"
    if rule.lowest_support is not None:
        reasons[support(evidence, rule.support_scales) < rule.lowest_support] = "unfamiliar"
    return confidence, reasons


def decide(
    spec: GateSpec,
    evidence_builder: EvidenceBuilder,
    extractor: FeatureExtractor,
    audit_rate: float,
    keep: Callable[[Features], None] | None = None,
) -> Decisions:
    """`keep` sees each chunk too, so that another use of the items needs no second pass."""
    items = extractor.items
    size = len(items)
    numbers = ("confidence", "familiarity", "vote", "support", "top_probability")
    columns: dict[str, Any] = {name: np.full(size, np.nan) for name in numbers}
    columns |= {name: np.full(size, None, object) for name in ("prediction", "suggested_label", "problem")}
    columns |= {"distance": np.full(size, np.nan, np.float32), "audit": np.zeros(size, bool)}
    columns["reason"] = np.full(size, "unreadable", object)
    nearest = extractor.index.blank_nearest(size)
    listed = nearest.rows.shape[1]
    reference = np.sort(spec.reference.signals["support"])
    for features in extractor.chunks(neighbors_needed(spec)):
        if keep:
            keep(features)
        at = features.positions
        found = _columns(spec, evidence_builder, features, reference)
        if audit_rate:
            found["audit"] = (found["reason"] == "accepted") & (_draws(spec.id, items.ids, features) < audit_rate)
        for name, values in found.items():
            columns[name][at] = values
        nearest.rows[at], nearest.distances[at] = features.rows[:, :listed], features.distances[:, :listed]
    columns["problem"][list(extractor.problems)] = list(extractor.problems.values())
    unmet = sorted(set(columns["prediction"].tolist()) - {None, *spec.classes.spelled})
    if unmet:
        warn(f"The gate has never met the predicted classes {preview(unmet)}, so it does not accept them.")
    if spec.classes.integer:
        columns["prediction"] = _as_integers(columns["prediction"])
        columns["suggested_label"] = _as_integers(columns["suggested_label"]).astype(object)
    return Decisions(
        id=np.array(items.ids, object),
        nearest_items=nearest,
        accepted=columns["reason"] == "accepted",
        gate=np.full(size, spec.id, object),
        group=None if items.groups is None else np.array(items.groups, object),
        contents=items.contents,
        **columns,
    )


def _columns(
    spec: GateSpec, evidence_builder: EvidenceBuilder, features: Features, reference: Floats
) -> dict[str, Any]:
    evidence = evidence_builder.evidence(features)
    assert evidence.predicted is not None
    confidence, reasons = judge(spec.rule, evidence)
    supports = support(evidence, spec.rule.support_scales)
    columns = {
        "prediction": evidence_builder.predictions(features, evidence),
        "reason": reasons,
        "confidence": confidence,
        "distance": evidence.distances[:, spec.rule.distance_neighbors - 1],
        "support": supports,
        "familiarity": familiarity(supports, reference),
    }
    if evidence.top_probability is not None:
        columns["top_probability"] = evidence.top_probability
    if evidence.vote is not None:
        favorite, share = evidence.vote.favorite()
        disagrees = (favorite != evidence.predicted) & (share >= _CLEAR_MAJORITY)
        columns["vote"] = evidence.vote.share(evidence.predicted)
        columns["suggested_label"] = np.where(disagrees, evidence_builder.spelled[favorite], np.array(None))
    return columns


def _draws(gate: str, ids: list[str], features: Features) -> Floats:
    """A uniform number for each item that depends on nothing but the gate, its id and its content."""
    hashes = [
        hashlib.sha256(f"{gate} {ids[position]} ".encode() + content).digest()[:4]
        for position, content in zip(features.positions, features.identities(), strict=True)
    ]
    return np.frombuffer(b"".join(hashes), "<u4") / 2**32


def _as_integers(names: Objects) -> Objects:
    """Integer labels come back as integers, so that `prediction == labels` works."""
    distinct = set(names.tolist())
    if not all(name is None or re.fullmatch("-?[0-9]{1,18}", name) for name in distinct):
        return names
    numbers = {name: name and int(name) for name in distinct}
    return np.array([numbers[name] for name in names.tolist()], dtype=object if None in distinct else np.int64)
