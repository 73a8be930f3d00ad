"""From a labeled set to a gate's specification."""

import math
from collections.abc import Sequence

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...data.classes import Classes
from ...data.labels import as_text
from ...errors import InputError, NotCertified, pluralize, preview, warn
from ...index.base_set import BaseSet
from ...metrics.groups import Groups
from ...models.fingerprint import ModelRecord
from ...scores.density import DEFAULT_NEIGHBORS
from ...scores.familiarity import support, support_scales
from ...scores.knn_distance import ncg_by_neighbors
from ...scores.vote import VOTE_NEIGHBORS
from ..base_set_model import BaseSetModel, in_base_set
from ..evidence import EvidenceBuilder
from ..features import FeatureExtractor, Features
from ..groups import MAX_GROUPED, Groupable
from ..signals import signals_of
from ..spec import Certificate, GateSpec, IndexPin, Inputs, Reference, Rule
from .class_order import check_base_order, check_class_order
from .label_matching import warn_of_unknown_labels
from .method_selection import Selection, select_method
from .target import Target

UNFAMILIAR_BELOW = 0.01
# With room for this many, the certificate gives away only about 5% of the error that it may certify.
_ALLOWED_MISTAKES = 1000


def calibrate(
    extractor: FeatureExtractor,
    classes: Classes,
    classifier: ModelRecord | None,
    target: Target,
    max_neighbors: int,
    always_review: Sequence[object],
    *,
    matched_by_name: bool,
) -> GateSpec:
    reviewed = _reviewed_codes(classes, always_review)
    notes: list[str] = []
    extractor = _not_too_many(_labeled(extractor, classes, notes), target, notes)
    index, items = extractor.index, extractor.items
    assert items.labels is not None
    features = extractor.whole(max(max_neighbors, VOTE_NEIGHBORS))
    is_new = _held_out(extractor, features, notes)
    groupable = Groupable.of(index, features)
    usual_distance = groupable.take(is_new).usual_distance(index)
    all_groups = groupable.groups(index, usual_distance)
    features, groups = features.take(is_new), all_groups.take(is_new)
    are_found = items.groups is None and groups.count < len(features)
    target.check_enough(groups, are_found=are_found)
    bases = [BaseSetModel(each, classes) for each in extractor.indexes]
    evidence = EvidenceBuilder(bases, classes).evidence(features)
    assert evidence.predicted is not None
    assert features.outputs is not None
    labels = [items.labels[position] or "" for position in features.positions]
    true = classes.codes(labels)
    check_class_order(classes, evidence.predicted, true, by_name=matched_by_name)
    if evidence.vote is not None:
        check_base_order(bases[0].spelled, evidence.vote.favorite()[0], true)
    warn_of_unknown_labels(classes, labels)
    if not classes.width and (
        unmet := set(true.tolist()) - {*evidence.predicted.tolist(), *classes.codes(index.classes).tolist()}
    ):
        names = preview((classes.spelled[code] for code in sorted(unmet)), 10)
        warn(f"Neither the predictions nor the base set has the labels {names}, so they count as errors.")
    correct = (evidence.predicted == true) & (true >= 0)

    scales = support_scales(evidence)
    supports = support(evidence, scales)
    lowest_support = None if target.method == "density" else _lowest_familiar(supports, notes)
    allowed = ~np.isin(evidence.predicted, [*reviewed, -1])
    if lowest_support is not None:
        allowed &= supports >= lowest_support
    try:
        # Found groups are a guess, and may join items whose mistakes have nothing to do with each other.
        units = groups.with_correlation_of(~correct) if are_found else groups
        choice = select_method(target, evidence, correct, allowed, units, max_neighbors)
    except NotCertified as error:
        raise NotCertified(f"{error}{_of_absent_classes(classes, index, evidence.predicted, true)}") from None
    neighbors = _distance_neighbors(choice, index, max_neighbors, notes)
    accepted = allowed & (choice.confidence >= choice.threshold)
    certificate = None
    if target.max_error is not None:
        certificate = Certificate(
            max_error=target.max_error,
            confidence_level=target.confidence_level,
            items=choice.certifying_items,
            groups=groups.count,
            mistake_cost=target.mistake_cost,
        )
    are_grouped = groups.count < len(features)
    return GateSpec(
        indexes=list(map(_pin, extractor.indexes)),
        search=extractor.search,
        classifier=classifier,
        outputs=features.outputs.kind,
        certificate=certificate,
        comparison=choice.comparison,
        notes=notes,
        rule=Rule(
            method=choice.method,
            parameters=choice.parameters[choice.method],
            distance_neighbors=neighbors,
            threshold=choice.threshold,
            support_scales=scales,
            lowest_support=lowest_support,
            always_review=reviewed,
        ),
        classes=classes,
        bases=[base.summary for base in bases],
        ncg_by_neighbors=_gains(choice, evidence.distances[:, :max_neighbors], correct),
        reference=Reference(
            signals=signals_of(evidence, scales, features.outputs.kind, choice.confidence, accepted),
            correct=correct,
            usual_distance=usual_distance,
            true_codes=true.astype(np.int32),
            group_codes=groups.codes.astype(np.int32) if are_grouped else None,
            group_weights=groups.weights.astype(np.float32) if are_grouped else None,
        ),
        inputs=Inputs(
            hashes=np.unique(features.hashes),
            groups_named=items.groups is not None,
            unreadable=len(extractor.problems),
            largest_group=np.bincount(all_groups.codes, all_groups.weights).max(),
            largest_share=all_groups.sizes.max() / len(is_new),
        ),
    )


def _of_absent_classes(classes: Classes, index: BaseSet, predicted: Ints, true: Ints) -> str:
    known = classes.codes(index.classes)
    absent = int((~np.isin(predicted, np.append(known, true))).sum())
    if not (absent and classes.width and (known >= 0).sum() > 1):
        return ""
    return (
        f" In {pluralize(absent, 'mistake')}, the classifier named a class that the base set lacks. "
        "If those cannot occur, pass `only_base_classes=True`."
    )


def _pin(index: BaseSet) -> IndexPin:
    return IndexPin(**{name: value for name, value in index.info().items() if name in IndexPin.model_fields})


def _gains(choice: Selection, distances: Floats, correct: Bools) -> Floats:
    """NCG against N for the report: as it was tuned or, if no label was spared for that, on all items."""
    tuned = choice.parameters["density"]["ncg_by_neighbors"]
    return tuned if len(tuned) else ncg_by_neighbors(distances, correct)


def _note(notes: list[str], message: str) -> None:
    notes.append(message)
    warn(message)


def _reviewed_codes(classes: Classes, always_review: Sequence[object]) -> list[int]:
    names = as_text(np.array(always_review, dtype=object).reshape(-1))
    codes = classes.codes(names)
    if (codes < 0).any():
        unknown = preview(name for name, code in zip(names, codes, strict=True) if code < 0)
        raise InputError(f"`always_review` names {unknown}, but the classes are {preview(classes.spelled, 10)}.")
    return sorted(set(codes.tolist()))


def _labeled(extractor: FeatureExtractor, classes: Classes, notes: list[str]) -> FeatureExtractor:
    labels = classes.without_placeholders(extractor.items.labels or [])
    if unlabeled := [name for name, label in zip(extractor.items.ids, labels, strict=True) if not label]:
        _note(
            notes, f"Left out {pluralize(len(unlabeled), 'item')}, each of which has no label: {preview(unlabeled, 3)}."
        )
    return extractor.only([position for position, label in enumerate(labels) if label])


def _not_too_many(extractor: FeatureExtractor, target: Target, notes: list[str]) -> FeatureExtractor:
    labeled = len(extractor.items)
    target.check_enough(Groups.independent(labeled))
    most = max(MAX_GROUPED, 0 if target.max_error is None else math.ceil(_ALLOWED_MISTAKES / target.max_error))
    extractor = extractor.subsample(most)
    if (used := len(extractor.items)) < labeled:
        _note(notes, f"{labeled:,} items have a label, and a random {used:,} are used; more would change little.")
    return extractor


def _held_out(extractor: FeatureExtractor, features: Features, notes: list[str]) -> Bools:
    index, items = extractor.index, extractor.items
    if extractor.problems:
        names = preview(items.ids[position] for position in extractor.problems)
        _note(notes, f"Left out {pluralize(len(extractor.problems), f'unreadable {items.noun}')}: {names}.")
    known = in_base_set(index, features)
    if known.all():
        raise InputError(
            f"Every item of {items.name} is also in the base set. "
            "Calibrate on labeled items that the classifier was not trained on."
        )
    if known.any():
        names = preview((items.ids[position] for position in features.positions[known]), 3)
        _note(notes, f"Left out {pluralize(int(known.sum()), 'item')}, each of which is also in the base set: {names}.")
    return ~known


def _lowest_familiar(supports: Floats, notes: list[str]) -> float:
    """Below this support the familiarity is under 0.01 or, with few items, as low as it can be."""
    beyond = math.ceil(round(UNFAMILIAR_BELOW * (len(supports) + 1), 9)) - 1
    if beyond < 1:
        _note(
            notes,
            f"With {pluralize(len(supports), 'calibration item')} no familiarity can fall under {UNFAMILIAR_BELOW}, so "
            "what lies beyond them all is unfamiliar. That costs about "
            f"{1 / (len(supports) + 1):.1%} of ordinary items.",
        )
    return float(np.sort(supports)[max(beyond, 1) - 1])


def _distance_neighbors(choice: Selection, index: BaseSet, max_neighbors: int, notes: list[str]) -> int:
    if choice.method != "density":
        return min(DEFAULT_NEIGHBORS, len(index))
    parameters = choice.parameters["density"]
    best = int(parameters["neighbors"][0])
    if not len(parameters["ncg_by_neighbors"]):
        _note(notes, f"N is {best} by default: tuning it takes mistakes among labels that the certificate can spare.")
    elif 1 < max_neighbors < len(index) and (largest := int(parameters["neighbors"].max())) >= 0.9 * max_neighbors:
        _note(notes, f"N* = {largest} lies near the largest N tried, {max_neighbors}. Try a larger `max_neighbors`.")
    return best
