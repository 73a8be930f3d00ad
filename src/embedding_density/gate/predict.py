"""Decide on new items, chunk by chunk, and gather the results in a table."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Floats, Objects
from ..data.content_columns import OF_CONTENT, OF_VECTOR, content_column
from ..errors import check_fraction, preview, warn
from ..scores.conformal import prediction_sets
from ..scores.familiarity import familiarity
from ..scores.sketch import make_sketches
from ..scores.vote import VOTE_NEIGHBORS
from .decisions import Decisions
from .estimate import CHANCES_SHAPE, Estimator
from .evidence import EvidenceBuilder
from .features import FeatureExtractor, Features
from .provenance import Provenance
from .rule import apply_rule
from .signals import Signals, compute_signals, concat_signals
from .spec import GateSpec

_CLASS_COLUMNS = ("prediction", "original_prediction", "suggested_label")
# The fraction of the vote that another class needs to become the `suggested_label`. Read when a stored gate decides.
_MIN_VOTE_TO_SUGGEST = 2 / 3
# Decisions keep the embeddings and outputs of up to this many items, for a monitor.
MAX_KEPT_FEATURES = 100_000


def neighbors_needed(spec: GateSpec) -> int:
    """Get the number of neighbors that the gate's scores read."""
    return int(max(VOTE_NEIGHBORS, *spec.rule.parameters.get("neighbors", [1])))


class Decider:
    """Decides by one gate's rule. It holds what is the same for every call, which would outweigh a single item."""

    def __init__(self, spec: GateSpec, evidence_builder: EvidenceBuilder, estimator: Estimator) -> None:
        self._spec, self._evidence_builder, self._estimator = spec, evidence_builder, estimator
        self._sorted_support = np.sort(spec.reference.signals["support"])
        self._center = spec.bases[0].gaussians["center"]
        self._known = {None, *spec.classes.spelled}
        names = np.array(spec.classes.spelled, object)
        self._candidate_names = pa.array(_as_integers(names) if spec.classes.integer else names)

    def decide(
        self,
        extractor: FeatureExtractor,
        audit_rate: float,
        on_chunk: Callable[[Features, Signals], None] | None = None,
        *,
        keep_features: bool = False,
    ) -> Decisions:
        """Decide on all of the extractor's items, and mark about `audit_rate` of the accepted ones for an audit.

        `on_chunk` is called with each chunk's features and signals, so that another use of the items needs no second
        pass. With `keep_features`, the result holds them for a monitor.
        """
        check_fraction("The audit rate", audit_rate, zero=True, one=True)
        spec, items, size = self._spec, extractor.items, len(extractor.items)
        columns, nearest = _blank_columns(size), extractor.base_set.blank_nearest(size)
        listed = nearest.rows.shape[1]
        kept: list[Features] = []
        signals, candidates, counts = [], [np.empty(0, int)], np.zeros(size, int)
        for features in extractor.chunks(neighbors_needed(spec)):
            kept += [features] if keep_features and size <= MAX_KEPT_FEATURES else []
            at = features.positions
            found, its_signals, opinion = self._decide_chunk(features)
            signals.append(its_signals)
            if on_chunk:
                on_chunk(features, its_signals)
            identities = features.identities()
            found["digest"] = [(OF_CONTENT if features.digests else OF_VECTOR) + each.hex() for each in identities]
            if audit_rate:
                found["sampled"] = _audit_draws(spec.id, [items.ids[each] for each in at], identities) < audit_rate
                found["audit"] = found["sampled"] & its_signals["accepted"]
            if opinion is not None:
                codes, counts[at] = prediction_sets(opinion, spec.rule.candidate_cutoff)
                candidates.append(codes)
            for name, values in found.items():
                columns[name][at] = values
            nearest.rows[at], nearest.distances[at] = features.rows[:, :listed], features.distances[:, :listed]
        columns["problem"][list(extractor.problems)] = list(extractor.problems.values())
        if unknown := sorted(set(columns["prediction"].tolist()) - self._known):
            warn(f"The gate has never met the predicted classes {preview(unknown)}, so it does not accept them.")
        if spec.classes.integer:
            columns |= {name: _as_integers(columns[name]) for name in _CLASS_COLUMNS}
            columns["suggested_label"] = columns["suggested_label"].astype(object)
        offsets = np.append(0, np.cumsum(counts)).astype(np.int32)
        is_read, chances = columns["reason"] != "unreadable", np.full((size, *CHANCES_SHAPE), np.nan, np.float32)
        if signals:
            chances[is_read] = self._estimator.chances(concat_signals(*signals))
        return Decisions(
            id=np.array(items.ids, object),
            nearest_items=nearest,
            candidate_lists=pa.ListArray.from_arrays(offsets, self._candidate_names.take(np.concatenate(candidates))),
            chances=chances,
            accepted=columns["reason"] == "accepted",
            gate=np.full(size, spec.id, object),
            group=None if items.groups is None else np.array(items.groups, object),
            contents=items.contents,
            content_column=content_column(items.contents, items.modality),
            provenance=Provenance.now(items),
            carried=items.carried,
            features=Features.concat(kept) if kept else None,
            feature_rows=np.where(is_read, np.cumsum(is_read) - 1, -1),
            **columns,
        )

    def _decide_chunk(self, features: Features) -> tuple[dict[str, Any], Signals, Floats | None]:
        """Compute one chunk's columns, its signals and its joint opinion."""
        rule, builder = self._spec.rule, self._evidence_builder
        names, evidence = builder.class_names, builder.evidence(features)
        assessment = apply_rule(rule, evidence)
        signals = compute_signals(
            evidence, rule.support_scales, features.outputs.kind if features.outputs else None, assessment
        )
        answers, original = assessment.answers, builder.predicted_names(features, evidence)
        columns = {
            "prediction": names[answers] if rule.corrections else original,
            "original_prediction": original,
            "reason": assessment.reasons,
            "confidence": assessment.confidence,
            "distance": evidence.distances[:, rule.distance_neighbors - 1],
            "support": signals["support"],
            "familiarity": familiarity(signals["support"], self._sorted_support),
        }
        if (is_far := assessment.reasons == "unfamiliar").any():
            columns["sketch"] = np.full(len(features), None, object)
            columns["sketch"][is_far] = make_sketches(features.vectors[is_far] - self._center)
        if evidence.top_probability is not None:
            columns["top_probability"] = evidence.top_probability
        if evidence.vote is not None:
            favorite, fraction = evidence.vote.top_class()
            disagrees = (favorite != answers) & (fraction >= _MIN_VOTE_TO_SUGGEST)
            columns["vote"] = evidence.vote.fraction(answers)
            columns["suggested_label"] = np.where(disagrees, names[favorite], np.array(None))
        return columns, signals, assessment.opinion


def _blank_columns(size: int) -> dict[str, Any]:
    """Make the columns of `size` decisions, as they are for an unreadable item."""
    numbers = ("confidence", "familiarity", "vote", "support", "top_probability")
    columns: dict[str, Any] = {name: np.full(size, np.nan) for name in numbers}
    columns |= {name: np.full(size, None, object) for name in (*_CLASS_COLUMNS, "problem", "digest", "sketch")}
    columns |= {name: np.zeros(size, bool) for name in ("audit", "sampled")}
    return columns | {"distance": np.full(size, np.nan, np.float32), "reason": np.full(size, "unreadable", object)}


def _audit_draws(gate: str, ids: list[str], identities: list[bytes]) -> Floats:
    """Draw a uniform number for each item that depends on nothing but the gate, its id and its content."""
    hashes = [
        hashlib.sha256(f"{gate} {name} ".encode() + content).digest()[:4]
        for name, content in zip(ids, identities, strict=True)
    ]
    return np.frombuffer(b"".join(hashes), "<u4") / 2**32


def _as_integers(names: Objects) -> Objects:
    """Convert class names to integers if they all are, so that `prediction == labels` works."""
    distinct = set(names.tolist())
    if not all(name is None or re.fullmatch("-?[0-9]{1,18}", name) for name in distinct):
        return names
    numbers = {name: name and int(name) for name in distinct}
    return np.array([numbers[name] for name in names.tolist()], dtype=object if None in distinct else np.int64)
