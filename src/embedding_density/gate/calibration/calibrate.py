"""The steps of calibration, from labeled items to a gate's specification."""

import math
from collections.abc import Sequence

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...data.classes import Classes
from ...data.classifier_outputs import Outputs
from ...errors import InputError, NotCertified, pluralize, preview, warn
from ...index.base_set import BaseSet
from ...metrics.groups import Groups
from ...models.fingerprint import ModelRecord
from ...scores.conformal import CANDIDATE_LEVEL, MAX_CANDIDATES
from ...scores.familiarity import support, support_scales
from ...scores.knn_distance import ncg_by_neighbors
from ...scores.vote import VOTE_NEIGHBORS
from ..base_set_model import BaseSetModel, in_base_set
from ..evidence import EvidenceBuilder
from ..features import FeatureExtractor, Features
from ..groups import MAX_GROUPED, GroupingInput
from ..index_pins import pin_to
from ..rule import apply_rule
from ..signals import compute_signals
from ..spec import Certificate, GateSpec, Inputs, OperatingPoint, Reference, Rule
from .class_order import check_base_order, check_class_order
from .label_matching import is_labeled, matches_by_name, named_codes, warn_of_unknown_labels
from .method_selection import MethodSelector
from .miss_limits import check_enough_of_each, protected_rates
from .operating_points import operating_points
from .rule_fit import LabeledEvidence
from .target import Target, percent

# Items with a lower familiarity are rejected. A gate stores the support that this comes to.
MIN_FAMILIARITY = 0.01
# With room for this many mistakes, the certificate gives away only about 5% of the error that it may certify.
_ALLOWED_MISTAKES = 1000
# From about here, one exact query takes five times as long as an approximate one.
_MIN_VALUES_TO_APPROXIMATE = 150_000_000


def calibrate(
    extractor: FeatureExtractor,
    sample: Outputs,
    classes: Classes,
    classifier: ModelRecord | None,
    target: Target,
    max_neighbors: int,
    always_review: Sequence[object],
) -> GateSpec:
    """Calibrate a gate on the extractor's items.

    It leaves out unlabeled items and copies of base items, finds the groups, fits the base set models, checks the
    labels, and then selects the method and its threshold. `sample` is the classifier's outputs as `resolve_classes` saw
    them. What the user should know is both warned of and kept in the gate's `notes`.
    """
    reviewed = sorted(set(named_codes(classes, always_review, "always_review")))
    protected, by_name = protected_rates(classes, target), matches_by_name(extractor.items, sample)
    notes: list[str] = []
    extractor = _limit_size(_drop_unlabeled(extractor, classes, notes), target, notes)
    base_set, items = extractor.base_set, extractor.items
    true = classes.codes(items.labels or [])
    check_enough_of_each(classes, target, true, Groups.independent(len(true)))
    features = extractor.extract_all(max(max_neighbors, VOTE_NEIGHBORS))
    is_new = _is_held_out(extractor, features, notes)
    grouping = GroupingInput.from_features(base_set, features)
    usual_distance = grouping.take(is_new).usual_distance(base_set)
    all_groups = grouping.groups(base_set, usual_distance)
    features, groups = features.take(is_new), all_groups.take(is_new)
    are_found = items.groups is None and groups.count < len(features)
    target.check_enough(groups, are_found=are_found)
    bases = [BaseSetModel(each, classes) for each in extractor.base_sets]
    evidence = EvidenceBuilder(bases, classes).evidence(features)
    labels = [(items.labels or [])[position] or "" for position in features.positions]
    true, kind = true[features.positions], (features.outputs or sample).kind
    check_class_order(classes, evidence.predicted, true, by_name=by_name)
    if evidence.vote is not None:
        check_base_order(bases[0].class_names, evidence.vote.top_class()[0], true)
    warn_of_unknown_labels(classes, labels)
    _warn_of_unpredicted_labels(classes, base_set, evidence.predicted, true)

    scales = support_scales(evidence)
    lowest_support = _lowest_support(support(evidence, scales), target, notes)
    base_counts = max((base.class_counts()[: len(classes)] for base in bases), key=np.sum)
    labeled = LabeledEvidence(
        evidence, true, groups, are_found, scales, lowest_support, base_counts, reviewed, protected, max_neighbors
    )
    original_correct = labeled.is_right(evidence.predicted)
    check_enough_of_each(classes, target, true, labeled.units(original_correct))
    fit = labeled.fit_rule(target)
    selector, points = fit.selector, operating_points(labeled, target, fit.selector)
    try:
        selection = selector.select()
    except NotCertified as error:
        hints = _corrections_hint(target, points) + _absent_classes_hint(classes, base_set, evidence.predicted, true)
        raise NotCertified(f"{error}{hints}") from None
    rule = labeled.rule(target, fit, selection)
    _note_shortfalls(rule, base_set, max_neighbors, notes)
    if extractor.search == "exact" and len(base_set) * base_set.dimensions >= _MIN_VALUES_TO_APPROXIMATE:
        _note(notes, 'With a base set this large, `search="approximate"` decides on single items many times as fast.')
    guarantee = Certificate(
        max_error=selection.max_error,
        confidence_level=target.confidence_level,
        items=len(selector.rows),
        groups=groups.count,
        mistake_cost=target.applied_cost,
        max_miss={classes.spelled[code]: rate for code, rate in protected.items()},
    )
    are_grouped = groups.count < len(features)
    return GateSpec(
        indexes=[pin_to(each, extractor.search) for each in extractor.base_sets],
        search=extractor.search,
        classifier=classifier,
        outputs=kind,
        certificate=None if target.max_error is None else guarantee,
        bound=guarantee if target.max_error is None else None,
        comparison=selector.comparison(),
        operating_points=points,
        correction_effect=labeled.correction_effect(),
        notes=notes,
        rule=rule,
        classes=classes,
        bases=[base.summary for base in bases],
        ncg_by_neighbors=_ncg_curve(selector, evidence.distances[:, :max_neighbors]),
        reference=Reference(
            signals=compute_signals(evidence, scales, kind, apply_rule(rule, evidence, labeled.opinion)),
            correct=selector.correct,
            original_correct=original_correct if target.corrections else None,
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


def _warn_of_unpredicted_labels(classes: Classes, base_set: BaseSet, predicted: Ints, true: Ints) -> None:
    """Warn of labels that occur nowhere else. Without a score for every class, no other check finds those."""
    if classes.width:
        return
    if unknown := set(true.tolist()) - {-1, *predicted.tolist(), *classes.codes(base_set.classes).tolist()}:
        names = preview((classes.spelled[code] for code in sorted(unknown)), 10)
        warn(f"Neither the predictions nor the base set has the labels {names}, so they count as errors.")


def _absent_classes_hint(classes: Classes, base_set: BaseSet, predicted: Ints, true: Ints) -> str:
    """Suggest `only_base_classes` if some mistakes name a class that neither the base set nor a label has."""
    known = classes.codes(base_set.classes)
    absent = int((~np.isin(predicted, np.append(known, true))).sum())
    if not (absent and classes.width and (known >= 0).sum() > 1):
        return ""
    return (
        f" In {pluralize(absent, 'mistake')}, the classifier named a class that the base set lacks. "
        "If those cannot occur, pass `only_base_classes=True`."
    )


def _ncg_curve(selector: MethodSelector, distances: Floats) -> Floats:
    """Get the NCG for each N, for the report: as it was tuned or, if no label was spared for that, on all items."""
    tuned = selector.fitted("density").parameters["ncg_by_neighbors"]
    return tuned if len(tuned) else ncg_by_neighbors(distances, selector.correct)


def _corrections_hint(target: Target, points: list[OperatingPoint]) -> str:
    """Suggest corrections if they would certify the error that was refused."""
    coverage = next(point.corrections for point in points if point.max_error == target.max_error)
    return f" With `corrections=True`, it can be certified for {percent(coverage)} of the items." if coverage else ""


def _note(notes: list[str], message: str) -> None:
    notes.append(message)
    warn(message)


def _drop_unlabeled(extractor: FeatureExtractor, classes: Classes, notes: list[str]) -> FeatureExtractor:
    """Leave out the items that have no label."""
    labeled = is_labeled(classes, extractor.items.labels or [])
    ids, withheld = [extractor.items.ids[position] for position in np.flatnonzero(~labeled)], extractor.items.withheld
    if len(ids) > withheld:
        lacks = "no label from a random sample" if withheld else "no label"
        _note(notes, f"Left out {pluralize(len(ids), 'item')}, each of which has {lacks}: {preview(ids, 3)}.")
    return extractor.take(np.flatnonzero(labeled).tolist())


def _limit_size(extractor: FeatureExtractor, target: Target, notes: list[str]) -> FeatureExtractor:
    """Refuse too few items before any model runs, and subsample more than the target can use."""
    labeled = len(extractor.items)
    target.check_enough(Groups.independent(labeled))
    max_items = max(MAX_GROUPED, 0 if target.max_error is None else math.ceil(_ALLOWED_MISTAKES / target.max_error))
    # A protected class may be rare, and need every label that it has.
    extractor = extractor if target.max_miss else extractor.subsample(max_items)
    if (used := len(extractor.items)) < labeled:
        _note(notes, f"{labeled:,} items have a label, and a random {used:,} are used; more would change little.")
    return extractor


def _is_held_out(extractor: FeatureExtractor, features: Features, notes: list[str]) -> Bools:
    """Mark the items that are not in the base set, and note those that are left out."""
    base_set, items = extractor.base_set, extractor.items
    if extractor.problems:
        names = preview(items.ids[position] for position in extractor.problems)
        _note(notes, f"Left out {pluralize(len(extractor.problems), f'unreadable {items.noun}')}: {names}.")
    known = in_base_set(base_set, features)
    if known.all():
        raise InputError(
            f"Every item of {items.name} is also in the base set. "
            "Calibrate on labeled items that the classifier was not trained on."
        )
    if known.any():
        names = preview((items.ids[position] for position in features.positions[known]), 3)
        _note(notes, f"Left out {pluralize(int(known.sum()), 'item')}, each of which is also in the base set: {names}.")
    return ~known


def _lowest_support(supports: Floats, target: Target, notes: list[str]) -> float:
    """Find the support cutoff for "unfamiliar": where the p-value falls under 0.01, or else the lowest support."""
    beyond = math.ceil(round(MIN_FAMILIARITY * (len(supports) + 1), 9)) - 1
    if beyond < 1 and target.method != "density":
        _note(
            notes,
            f"With {pluralize(len(supports), 'calibration item')} no familiarity can fall under {MIN_FAMILIARITY}, so "
            "what lies beyond them all is unfamiliar. That costs about "
            f"{1 / (len(supports) + 1):.1%} of ordinary items.",
        )
    return float(np.sort(supports)[max(beyond, 1) - 1])


def _note_shortfalls(rule: Rule, base_set: BaseSet, max_neighbors: int, notes: list[str]) -> None:
    """Note candidates that cannot have their guarantee, and a poorly tuned N."""
    if rule.candidate_cutoff is None:
        notes.append(
            f"Even {MAX_CANDIDATES} candidates cannot be shown to hold the true class for {CANDIDATE_LEVEL:.0%} of the "
            "items, so only the likeliest is listed."
        )
    if rule.method != "density":
        return
    best, largest = rule.distance_neighbors, int(rule.parameters["neighbors"].max())
    if not len(rule.parameters["ncg_by_neighbors"]):
        _note(notes, f"N is {best} by default: tuning it takes mistakes among labels that the certificate can spare.")
    elif 1 < max_neighbors < len(base_set) and largest >= 0.9 * max_neighbors:
        _note(notes, f"N* = {largest} lies near the largest N tried, {max_neighbors}. Try a larger `max_neighbors`.")
