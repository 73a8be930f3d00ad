"""Reading new items for a drift test, with no labels. Batches and streams both begin and end here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...arrays import Bools, Floats, Ints, Objects
from ...data.tables.results import LISTED_NEIGHBORS
from ...errors import pluralize, preview, warn
from ...index.base_set import BaseSet
from ...scores.familiarity import familiarity
from ..base_set_model import in_base_set
from ..evidence import EvidenceBuilder
from ..features import FeatureExtractor, Features
from ..groups import Groupable
from ..predict import judge, neighbors_needed
from ..signals import Signals, joined, rows_of, signals_of
from ..spec import GateSpec
from .result import Drift, Unfamiliar

_SHOWN = 12
_ARRAYS = ("positions", "ids", "is_new", "rows", "distances")


@dataclass(frozen=True)
class DriftSample:
    """Readable items with their signals and their listed neighbors.

    Only those that are new are tested: calibration left the base set's own out, so they would look like drift.
    """

    positions: Ints
    ids: Objects
    is_new: Bools
    rows: Ints
    distances: Floats
    signals: Signals
    groupable: Groupable

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, kept: Ints | Bools) -> DriftSample:
        arrays = {name: getattr(self, name)[kept] for name in _ARRAYS}
        return DriftSample(signals=rows_of(self.signals, kept), groupable=self.groupable.take(kept), **arrays)

    @staticmethod
    def joined(parts: Sequence[DriftSample]) -> DriftSample:
        return DriftSample(
            signals=joined(*(part.signals for part in parts)),
            groupable=Groupable.joined([part.groupable for part in parts]),
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS},
        )


def extract_for_drift(spec: GateSpec, extractor: FeatureExtractor) -> Iterator[Features]:
    yield from extractor.chunks(neighbors_needed(spec))
    if 0 < len(extractor.problems) < len(extractor.items):
        names = preview(extractor.items.ids[position] for position in extractor.problems)
        warn(
            f"The test leaves out {pluralize(len(extractor.problems), f'unreadable {extractor.items.noun}')}: {names}."
        )


def to_drift_samples(
    spec: GateSpec, evidence_builder: EvidenceBuilder, index: BaseSet, parts: Iterable[Features]
) -> list[DriftSample]:
    watched = []
    for part in parts:
        assert part.ids is not None
        rows, distances = part.rows[:, :LISTED_NEIGHBORS].copy(), part.distances[:, :LISTED_NEIGHBORS].copy()
        signals, groupable = read_signals(spec, evidence_builder, part), Groupable.of(index, part)
        watched.append(
            DriftSample(part.positions, part.ids, ~in_base_set(index, part), rows, distances, signals, groupable)
        )
    return watched


def read_signals(spec: GateSpec, evidence_builder: EvidenceBuilder, features: Features) -> Signals:
    evidence = evidence_builder.evidence(features)
    if features.outputs is None:
        return signals_of(evidence, spec.rule.support_scales, None, None, None)
    confidence, reasons = judge(spec.rule, evidence)
    return signals_of(evidence, spec.rule.support_scales, features.outputs.kind, confidence, reasons == "accepted")


def summarize(
    spec: GateSpec,
    extractor: FeatureExtractor,
    parts: Sequence[DriftSample],
    counted: Sequence[DriftSample],
    **verdict: Any,
) -> Drift:
    """Join a test's `verdict` with the counts of its items. `counted` has one row for each group that it counted."""
    new, groups = sum(int(part.is_new.sum()) for part in parts), sum(map(len, counted))
    return Drift(
        items=len(extractor.items),
        counted=groups,
        repeated=new - groups,
        in_base_set=sum(map(len, parts)) - new,
        unreadable=len(extractor.problems),
        gate=spec.id,
        groups_named=extractor.items.groups is not None,
        most_unfamiliar=_most_unfamiliar(spec, extractor, counted) if groups else None,
        **verdict,
    )


def _most_unfamiliar(spec: GateSpec, extractor: FeatureExtractor, parts: Sequence[DriftSample]) -> Unfamiliar:
    def worst_of(part: DriftSample) -> DriftSample:
        return part.take(np.argsort(part.signals["support"], kind="stable")[:_SHOWN])

    worst, items = worst_of(DriftSample.joined(list(map(worst_of, parts)))), extractor.items
    nearest = replace(extractor.index.blank_nearest(0), rows=worst.rows, distances=worst.distances)
    contents = [items.contents[position] if items.contents is not None else None for position in worst.positions]
    p_values = familiarity(worst.signals["support"], np.sort(spec.reference.signals["support"]))
    return Unfamiliar(worst.ids.tolist(), contents, p_values, nearest)
