"""A gate's rule and its alternatives, as sentences and small tables."""

from ..errors import pluralize, preview
from ..gate.calibration.target import DEFAULT_MAX_ERROR
from ..gate.spec import GateSpec, OperatingPoint
from ..scores.methods import METHODS
from .text import Table, decimal, percent

OPERATING_POINTS = "The coverage that these calibration items certify at each error, with the gate's other settings:"


def about_gate(spec: GateSpec) -> dict[str, str]:
    """Name a gate, its models and its base set."""
    embedders = ", ".join(pin.embedder or "your own embeddings" for pin in spec.indexes)
    return {
        "Classifier": spec.classifier.title if spec.classifier else "its outputs were given",
        "Embedder": embedders,
        "Base set": pluralize(spec.index.items, "item"),
        "Gate": spec.id,
    }


def describe_rule(spec: GateSpec) -> list[str]:
    """Say when the gate accepts a prediction, and what it guarantees."""
    rule = spec.rule
    if rule.method == "density" and len(spec.indexes) > 1:
        counts = ", ".join(str(int(neighbors)) for neighbors in rule.parameters["neighbors"])
        sentences = [
            f"The gate accepts a prediction when the paper's rule does in any of its {len(spec.indexes)} indexes "
            f"(N* = {counts}), each set to a coverage of {percent(min(1, 1 - rule.threshold))}."
        ]
    elif rule.method == "density":
        sentences = [
            f"The gate accepts a prediction when at least {pluralize(rule.distance_neighbors, 'base item')} (N*) "
            f"{'lies' if rule.distance_neighbors == 1 else 'lie'} within a {spec.index.metric} distance of "
            f"{-rule.threshold:.4g} (L*)."
        ]
    else:
        sentences = [
            f"The gate accepts a prediction when its confidence is at least {rule.threshold:.4g}. "
            f"The method is {rule.method}: confidence is {METHODS[rule.method].description}."
        ]
    if rule.corrections:
        sentences.insert(
            0,
            "The gate corrects: it answers with the class that the classifier and the base set find likeliest.",
        )
    if spec.certificate and (cost := spec.certificate.mistake_cost) > 1:
        sentences.append(
            f"A mistake costs as much as {cost:g} reviews, so it accepts only what is right with an estimated chance "
            f"of {percent(1 - 1 / cost)} or more."
        )
    if rule.lowest_support is not None:
        refused = (spec.reference.signals["support"] < rule.lowest_support).mean()
        beyond = f"all but {percent(refused)} of the calibration items" if refused else "every calibration item"
        sentences.append(
            f"However sure the classifier is, it refuses what lies further from the base set than {beyond}."
        )
    if rule.always_review:
        sentences.append(
            f"It never accepts {preview((spec.classes.spelled[code] for code in rule.always_review), 20)}."
        )
    if rule.miss_limits:
        sentences.append(f"It rejects an answer of another class if the item may well be {preview(spec.max_miss, 20)}.")
    if not spec.certificate:
        sentences.append(
            "It was set by coverage." if spec.bound else "It was set by coverage, and promises no error rate."
        )
    return [*sentences, spec.guarantee.statement] if spec.guarantee else sentences


def describe_classifier(spec: GateSpec) -> list[str]:
    """State the preprocessing that the certificate is for, if the gate ran the classifier itself."""
    return [f"The classifier's preprocessing: {spec.classifier.preprocessing}."] if spec.classifier else []


def methods_table(spec: GateSpec) -> Table:
    """Tabulate the confidence methods that calibration compared, and mark the one that it took."""
    certified = ["certified coverage"] if spec.certificate else []
    rows = [
        [
            result.method + (" (taken)" if result.method == spec.rule.method else ""),
            decimal(result.ncg),
            decimal(result.aurc, 4),
            *([percent(result.coverage)] if certified else []),
        ]
        for result in spec.comparison
    ]
    return [["method", "NCG", "AURC", *certified], *rows]


def operating_points_table(spec: GateSpec) -> Table:
    """Tabulate the certified coverage at each target error, and what more labels would bring."""

    def coverage(value: float | None) -> str:
        return "cannot be certified" if value == 0 else percent(value)

    def with_more_labels(point: OperatingPoint) -> str:
        if point.more_labels is not None:
            return f"about {point.more_labels:,} more: {point.coverage_with_more:.0%}"
        return (
            "would add little"
            if (point.corrections if spec.rule.corrections else point.coverage)
            else "unlikely to help"
        )

    rows = [
        [
            f"{point.max_error * 100:.6g}%" + (" (taken)" if point.max_error == spec.max_error else ""),
            *map(coverage, (point.coverage, point.softmax, point.corrections)),
            with_more_labels(point),
        ]
        for point in spec.operating_points
    ]
    plain = "without corrections" if spec.rule.corrections else "gate"
    return [["max error", plain, "softmax", "with corrections", "more labels"], *rows]


def describe_corrections(spec: GateSpec) -> list[str]:
    """Say what corrections gain on the calibration set, or would gain, at the gate's error or else at the default."""
    if not spec.operating_points:
        return []
    if not (effect := spec.correction_effect):
        return ["Corrections are not possible, since no label of the base set matches a class."]
    point = next(each for each in spec.operating_points if each.max_error == (spec.max_error or DEFAULT_MAX_ERROR))
    subject = "Corrections change" if spec.rule.corrections else "`corrections=True` would change"
    return [
        f"{subject} {percent(effect.changed)} of the predictions: the accuracy goes from "
        f"{percent(spec.reference.classifier_correct.mean())} to {percent(effect.accuracy)}, and the coverage at a "
        f"certified {percent(point.max_error)} error from {percent(point.coverage)} to {percent(point.corrections)}."
    ]
