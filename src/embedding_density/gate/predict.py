"""Apply a gate's rule to new items: accept or reject each prediction, and give the reason."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints, Objects
from ..data.tables.results import ResultTable
from ..errors import preview, warn
from ..scores.evidence import Evidence
from ..scores.familiarity import familiarity, support
from ..scores.methods import METHODS
from ..scores.vote import VOTE_NEIGHBORS
from .evidence import EvidenceBuilder
from .features import FeatureExtractor, Features
from .spec import GateSpec, Rule

REASONS = ("unreadable", "unfamiliar", "uncertain", "accepted")
# The fraction of the vote that another class needs to become the `suggested_label`. Read when a stored gate decides.
_MIN_VOTE_TO_SUGGEST = 2 / 3
# Decisions keep the embeddings and outputs of up to this many items, for a monitor.
MAX_KEPT_FEATURES = 100_000


@dataclass(frozen=True, repr=False, eq=False)
class Decisions(ResultTable):
    """A table of a gate's decisions, with one row for each item, in input order.

    Each column is a NumPy attribute, in which a missing number is NaN and a missing text is None. Index it by a number
    for one row as a dictionary, or by a slice, a mask or a list for a smaller table.

    Attributes:
        id: The item's id.
        prediction: The predicted class, named as in the calibration labels.
        accepted: Whether the gate accepts the prediction.
        reason: "accepted", or why not: "uncertain", "unfamiliar" or "unreadable".
        confidence: The score that is compared with `gate.threshold`. For "fused", the chance of being right.
        distance: The distance to the N-th nearest base item, where N is `gate.neighbors`.
        familiarity: A p-value: about the fraction of calibration items that fit the base set no better than this one.
        vote: The fraction of the nearest base items' weighted vote that goes to the predicted class.
        suggested_label: Another class, if it has at least two thirds of that vote.
        nearest: The id of the nearest base item.
        neighbors: A list of the nearest base items, each as `{id, label, distance}`.
        audit: Whether the item was drawn for an audit.
        gate: The gate's id.
        problem: Why the item is unreadable.
        group: The name of the item's group. It is None, and no column, unless groups were given.
        support: Not a column. The score that `familiarity` ranks; higher is more familiar.
        top_probability: Not a column. The classifier's own confidence in its prediction.
        contents: Not a column. Each item's text, or where its image can be found again, for reports.
        nearest_items: Not a column. The arrays behind `nearest` and `neighbors`.
        carried: The source table's other columns, by name. Each is also an attribute, and is saved after the others.
        features: Not a column. What `Monitor.update` needs of the readable items; None for over 100,000 items.
        feature_rows: Not a column. Each item's row in `features`, or -1 if it is unreadable.

    Example:
        >>> decisions = gate.predict(x_new, logits=z_new)
        >>> decisions[decisions.accepted][0]["reason"]
        'accepted'
    """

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
    support: Floats
    top_probability: Floats
    contents: Any
    features: Features | None
    feature_rows: Ints

    def reasons(self) -> dict[str, int]:
        """Count the items for each reason.

        Returns:
            The number of "unreadable", "unfamiliar", "uncertain" and "accepted" items.

        Example:
            >>> decisions.reasons()
            {'unreadable': 0, 'unfamiliar': ..., 'uncertain': ..., 'accepted': ...}
        """
        return {reason: int((self.reason == reason).sum()) for reason in REASONS}


def neighbors_needed(spec: GateSpec) -> int:
    """Get the number of neighbors that the gate's scores read."""
    return int(max(VOTE_NEIGHBORS, *spec.rule.parameters.get("neighbors", [1])))


def apply_rule(rule: Rule, evidence: Evidence, supports: Floats | None = None) -> tuple[Floats, Objects]:
    """Apply the rule, and give each item's confidence and reason. Pass `supports` if they are computed already.

    The code -1, a class that the gate does not know, is never accepted.
    """
    confidence = METHODS[rule.method].confidence(evidence, rule.parameters)
    reasons = np.full(len(evidence), "accepted", dtype=object)
    reasons[np.isin(evidence.predicted, [*rule.always_review, -1])] = "uncertain"
    reasons[~(confidence >= rule.threshold)] = "unfamiliar" if rule.method == "density" else "uncertain"
    if rule.lowest_support is not None:
        supports = support(evidence, rule.support_scales) if supports is None else supports
        reasons[supports < rule.lowest_support] = "unfamiliar"
    return confidence, reasons


def decide(
    spec: GateSpec,
    evidence_builder: EvidenceBuilder,
    extractor: FeatureExtractor,
    audit_rate: float,
    on_chunk: Callable[[Features], None] | None = None,
    *,
    keep_features: bool = False,
) -> Decisions:
    """Decide on all of the extractor's items, and mark about `audit_rate` of the accepted ones for an audit.

    `on_chunk` is called with each chunk's features, so that another use of the items needs no second pass.
    With `keep_features`, the result holds them for a monitor.
    """
    items = extractor.items
    size = len(items)
    numbers = ("confidence", "familiarity", "vote", "support", "top_probability")
    columns: dict[str, Any] = {name: np.full(size, np.nan) for name in numbers}
    columns |= {name: np.full(size, None, object) for name in ("prediction", "suggested_label", "problem")}
    columns |= {"distance": np.full(size, np.nan, np.float32), "audit": np.zeros(size, bool)}
    columns["reason"] = np.full(size, "unreadable", object)
    nearest = extractor.base_set.blank_nearest(size)
    listed = nearest.rows.shape[1]
    reference = np.sort(spec.reference.signals["support"])
    kept: list[Features] = []
    for features in extractor.chunks(neighbors_needed(spec)):
        kept += [features] if keep_features and size <= MAX_KEPT_FEATURES else []
        if on_chunk:
            on_chunk(features)
        at = features.positions
        found = _decide_chunk(spec, evidence_builder, features, reference)
        if audit_rate:
            found["audit"] = (found["reason"] == "accepted") & (_audit_draws(spec.id, items.ids, features) < audit_rate)
        for name, values in found.items():
            columns[name][at] = values
        nearest.rows[at], nearest.distances[at] = features.rows[:, :listed], features.distances[:, :listed]
    columns["problem"][list(extractor.problems)] = list(extractor.problems.values())
    unknown = sorted(set(columns["prediction"].tolist()) - {None, *spec.classes.spelled})
    if unknown:
        warn(f"The gate has never met the predicted classes {preview(unknown)}, so it does not accept them.")
    if spec.classes.integer:
        columns["prediction"] = _as_integers(columns["prediction"])
        columns["suggested_label"] = _as_integers(columns["suggested_label"]).astype(object)
    is_read = columns["reason"] != "unreadable"
    return Decisions(
        id=np.array(items.ids, object),
        nearest_items=nearest,
        accepted=columns["reason"] == "accepted",
        gate=np.full(size, spec.id, object),
        group=None if items.groups is None else np.array(items.groups, object),
        contents=items.contents,
        carried=items.carried,
        features=Features.concat(kept) if kept else None,
        feature_rows=np.where(is_read, np.cumsum(is_read) - 1, -1),
        **columns,
    )


def _decide_chunk(
    spec: GateSpec, evidence_builder: EvidenceBuilder, features: Features, reference: Floats
) -> dict[str, Any]:
    """Compute one chunk's columns. `reference` is the calibration set's support, sorted."""
    evidence = evidence_builder.evidence(features)
    supports = support(evidence, spec.rule.support_scales)
    confidence, reasons = apply_rule(spec.rule, evidence, supports)
    columns = {
        "prediction": evidence_builder.predicted_names(features, evidence),
        "reason": reasons,
        "confidence": confidence,
        "distance": evidence.distances[:, spec.rule.distance_neighbors - 1],
        "support": supports,
        "familiarity": familiarity(supports, reference),
    }
    if evidence.top_probability is not None:
        columns["top_probability"] = evidence.top_probability
    if evidence.vote is not None:
        favorite, fraction = evidence.vote.top_class()
        disagrees = (favorite != evidence.predicted) & (fraction >= _MIN_VOTE_TO_SUGGEST)
        columns["vote"] = evidence.vote.fraction(evidence.predicted)
        columns["suggested_label"] = np.where(disagrees, evidence_builder.class_names[favorite], np.array(None))
    return columns


def _audit_draws(gate: str, ids: list[str], features: Features) -> Floats:
    """Draw a uniform number for each item that depends on nothing but the gate, its id and its content."""
    hashes = [
        hashlib.sha256(f"{gate} {ids[position]} ".encode() + content).digest()[:4]
        for position, content in zip(features.positions, features.identities(), strict=True)
    ]
    return np.frombuffer(b"".join(hashes), "<u4") / 2**32


def _as_integers(names: Objects) -> Objects:
    """Convert class names to integers if they all are, so that `prediction == labels` works."""
    distinct = set(names.tolist())
    if not all(name is None or re.fullmatch("-?[0-9]{1,18}", name) for name in distinct):
        return names
    numbers = {name: name and int(name) for name in distinct}
    return np.array([numbers[name] for name in names.tolist()], dtype=object if None in distinct else np.int64)
