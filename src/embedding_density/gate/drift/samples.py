"""The steps that batch and stream drift tests have in common: preparing the items, and building the result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ...arrays import Bools, Floats, Ints, Objects
from ...data.tables.results import LISTED_NEIGHBORS
from ...errors import pluralize, preview, warn
from ..base_set_model import in_base_set
from ..decisions import Decisions
from ..evidence import EvidenceBuilder
from ..features import FeatureExtractor, Features
from ..groups import GroupingInput
from ..pipeline import Pipeline
from ..predict import neighbors_needed
from ..provenance import Provenance
from ..rule import apply_rule
from ..signals import Signals, compute_signals, concat_signals, take_signals
from ..spec import GateSpec
from .examples import rows_showing
from .result import Drift, Examples, Finding

_ARRAYS = ("positions", "ids", "is_new", "rows", "distances")


@dataclass(frozen=True)
class DriftSample:
    """Readable items with their signals, their first few neighbors and what groups them.

    Only those marked `is_new` are tested. The others are copies of base items: calibration left such items out, so they
    would look like drift.
    """

    positions: Ints
    ids: Objects
    is_new: Bools
    rows: Ints
    distances: Floats
    signals: Signals
    grouping: GroupingInput

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, kept: Ints | Bools) -> DriftSample:
        arrays = {name: getattr(self, name)[kept] for name in _ARRAYS}
        return DriftSample(signals=take_signals(self.signals, kept), grouping=self.grouping.take(kept), **arrays)

    @staticmethod
    def concat(parts: Sequence[DriftSample]) -> DriftSample:
        return DriftSample(
            signals=concat_signals(*(part.signals for part in parts)),
            grouping=GroupingInput.concat([part.grouping for part in parts]),
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS},
        )


def extract_readable(spec: GateSpec, extractor: FeatureExtractor) -> Iterator[Features]:
    """Yield the features of each chunk, and then warn if some of the items, but not all, were unreadable."""
    yield from extractor.chunks(neighbors_needed(spec))
    problems, items = extractor.problems, extractor.items
    if 0 < len(problems) < len(items):
        names = preview(items.ids[position] for position in problems)
        warn(f"The test leaves out {pluralize(len(problems), f'unreadable {items.noun}')}: {names}.")


def to_drift_samples(pipeline: Pipeline, parts: Iterable[Features]) -> list[DriftSample]:
    """Reduce each chunk's features to what a drift test keeps. Items with no ids go by their positions."""
    samples, base_set = [], pipeline.base_set
    for part in parts:
        ids, is_new = part.positions if part.ids is None else part.ids, ~in_base_set(base_set, part)
        rows, distances = part.rows[:, :LISTED_NEIGHBORS].copy(), part.distances[:, :LISTED_NEIGHBORS].copy()
        signals = read_signals(pipeline.spec, pipeline.evidence_builder, part)
        grouping = GroupingInput.from_features(base_set, part)
        samples.append(DriftSample(part.positions, ids, is_new, rows, distances, signals, grouping))
    return samples


def read_signals(spec: GateSpec, evidence_builder: EvidenceBuilder, features: Features) -> Signals:
    """Compute the items' signals. With classifier outputs, they include the gate's confidence and decision."""
    evidence, outputs = evidence_builder.evidence(features), features.outputs
    kind, assessment = (outputs.kind, apply_rule(spec.rule, evidence)) if outputs else (None, None)
    return compute_signals(evidence, spec.rule.support_scales, kind, assessment)


class TestedInput(NamedTuple):
    """What a test's result says of its input. `contents` has the items' images or texts, by position."""

    items: int
    unreadable: int
    groups_named: bool
    contents: Any
    provenance: Provenance

    @classmethod
    def of(cls, extractor: FeatureExtractor) -> Self:
        """Describe an extractor's items, after its pass."""
        items = extractor.items
        return cls(len(items), len(extractor.problems), items.groups is not None, items.contents, Provenance.now(items))


def from_decisions(pipeline: Pipeline, tables: Sequence[Decisions]) -> tuple[list[DriftSample], TestedInput]:
    """Make drift samples from the features that decisions hold, one for each kind of input among them."""
    by_form = defaultdict(list)
    for table in tables:
        if table.features and len(positions := np.flatnonzero(table.feature_rows >= 0)):
            part = replace(table.features.take(table.feature_rows[positions]), positions=positions)
            by_form[bool(part.digests), part.group_names is None, part.outputs and part.outputs.form].append(part)
    samples = to_drift_samples(pipeline, map(Features.concat, by_form.values()))
    items, are_named = sum(map(len, tables)), any(table.group is not None for table in tables)
    contents, provenance = (tables[0].contents, tables[0].provenance) if len(tables) == 1 else (None, Provenance.now())
    return samples, TestedInput(items, items - sum(map(len, samples)), are_named, contents, provenance)


def build_result(
    pipeline: Pipeline,
    tested: TestedInput,
    parts: Sequence[DriftSample],
    counted: Sequence[DriftSample],
    **verdict: Any,
) -> Drift:
    """Build a `Drift` from a test's `verdict` and its items. `counted` has one row for each group that it counted."""
    new, groups = sum(int(part.is_new.sum()) for part in parts), sum(map(len, counted))
    return Drift(
        items=tested.items,
        counted=groups,
        repeated=new - groups,
        in_base_set=sum(map(len, parts)) - new,
        unreadable=tested.unreadable,
        gate=pipeline.spec.id,
        groups_named=tested.groups_named,
        max_error=pipeline.spec.error_bound,
        examples=_examples(pipeline, tested.contents, [part for part in counted if len(part)], verdict["findings"]),
        provenance=tested.provenance,
        **verdict,
    )


def _examples(
    pipeline: Pipeline, contents: Any, parts: Sequence[DriftSample], findings: list[Finding]
) -> dict[str, Examples]:
    """Collect the items that show each finding that moved, for the report."""
    moved = [found for found in findings if found.moved]
    if not (parts and moved):
        return {}
    whole, examples = DriftSample.concat(parts), {}
    for found in moved:
        if shown := whole.take(rows_showing(found, whole.signals, pipeline.spec.reference.signals)):
            nearest = replace(pipeline.base_set.blank_nearest(0), rows=shown.rows, distances=shown.distances)
            its_contents = [None if contents is None else contents[position] for position in shown.positions]
            examples[found.signal] = Examples(shown.ids.tolist(), its_contents, shown.signals, nearest)
    return examples
