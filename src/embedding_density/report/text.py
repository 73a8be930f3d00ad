"""Results as sentences and small tables, which the terminal and the HTML report share."""

import math
from datetime import datetime

from ..errors import pluralize, preview
from ..gate.decisions import Decisions
from ..gate.drift.result import INPUT_FAULTS, Drift, Finding
from ..gate.evaluation.audit import Audit
from ..gate.evaluation.evaluate import Evaluation
from ..gate.evaluation.ood import OodResult
from ..gate.evaluation.per_class import ClassResult, TrueClassResult
from ..gate.spec import GateSpec

# The first row is the header.
type Table = list[list[str]]
FINDINGS = (
    "Any two samples differ. A difference counts as a change only if it is too large for chance, given the number of "
    "items and of signals."
)
AFTER_DRIFT = "What the gate was calibrated to may no longer hold. Audit it, or calibrate it again."
_NO_VERDICT = "This gate has no certificate, so there is no verdict."


def percent(fraction: float | None) -> str:
    """Format a fraction as a percentage, or as "-" if it is undefined."""
    return "-" if fraction is None or math.isnan(fraction) else f"{fraction:.1%}"


def decimal(value: float | None, digits: int = 3) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}f}"


def date(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z}"


def percent_range(bounds: tuple[float, float]) -> str:
    return f"{percent(bounds[0])} to {percent(bounds[1])}"


def describe_outcome(evaluation: Evaluation, items: str = "items") -> str:
    """State the classifier's accuracy, the gate's coverage, and the error among the accepted items."""
    accepted = f"The gate accepts {percent(evaluation.coverage)}"
    if evaluation.coverage:
        interval = percent_range(evaluation.error_interval)
        accepted += f", and {percent(evaluation.error)} of those are wrong (95% interval {interval})"
    right = f"The classifier is right on {percent(evaluation.accuracy)} of {evaluation.items:,} {items}"
    if evaluation.corrected_accuracy is not None:
        right += f", and the corrected answer on {percent(evaluation.corrected_accuracy)}"
    return f"{right}. {accepted}."


def describe_misses(evaluation: Evaluation) -> list[str]:
    """State the measured miss rate of each class that `max_miss` protects."""
    return [
        f"{found.missed:,} of {pluralize(found.items, 'item')} that truly are {found.name!r} were accepted as "
        f"something else ({percent(found.miss_rate)}, 95% interval {percent_range(found.miss_rate_interval)}), "
        f"against the certified {percent(evaluation.max_miss[found.name])}."
        for found in evaluation.true_classes
        if found.name in evaluation.max_miss
    ]


def describe_estimate(result: Decisions | Drift, max_error: float | None) -> list[str]:
    """State the estimated accuracy and error of items without labels, if there is an estimate."""
    if math.isnan(result.estimated_accuracy):
        return []
    sentence = (
        f"The classifier is right on about {percent(result.estimated_accuracy)} "
        f"({percent_range(result.estimated_accuracy_range)})."
    )
    if not math.isnan(result.estimated_error):
        certified = "" if max_error is None else f", against the certified {percent(max_error)}"
        sentence += (
            f" About {percent(result.estimated_error)} of the accepted items are wrong "
            f"({percent_range(result.estimated_error_range)}){certified}."
        )
    return [f"{sentence} This is an estimate without labels, and no certificate."]


def describe_groups(evaluation: Evaluation) -> str:
    """Say how many groups of dependent items there are, and whether they were named or found."""
    items, groups = pluralize(evaluation.items, "item"), pluralize(evaluation.groups, "group")
    if evaluation.groups == evaluation.items and not evaluation.groups_named:
        return f"No dependent items were found, so the {items} count as {groups}."
    source = "as they were named" if evaluation.groups_named else "as found from their embeddings"
    return f"The {items} form {groups}, {source}. Groups set the uncertainty."


def describe_verdict(evaluation: Evaluation) -> str:
    """Say what the measured error means for the certificate."""
    if evaluation.verdict is None:
        return _NO_VERDICT
    target = percent(evaluation.max_error)
    either = "the error or a miss rate" if evaluation.max_miss else "the error"
    bound = "its certified bound" if evaluation.max_miss else f"the certified {target}"
    return {
        "holds": f"The certificate holds on these items: the error is at most {target}.",
        "violated": (
            f"The certificate is violated on these items: {either} is above {bound}. "
            "They are not drawn like the calibration set, so calibrate again on items like them."
        ),
        "too few labels": f"Too few labels to tell whether {either} is above or below {bound}.",
        "not held out": "No verdict on the certificate: most of these items are not held out.",
    }[evaluation.verdict]


def list_warnings(spec: GateSpec, evaluation: Evaluation) -> list[str]:
    """List what a reader must know before any table: a violated certificate, and classes that do badly."""
    violation = describe_verdict(evaluation) if evaluation.verdict == "violated" else None
    missed = _describe_missed_classes(
        [each for each in evaluation.true_classes if each.name not in evaluation.max_miss]
    )
    doubtful = (
        _describe_doubtful(spec, evaluation.by, "The certificate covers all accepted items together, not each value."),
        _describe_doubtful(spec, evaluation.classes, "Consider calibrating with `always_review`."),
    )
    return [each for each in (violation, missed, *doubtful) if each]


def baselines_table(spec: GateSpec, evaluation: Evaluation) -> Table:
    """Tabulate the gate's ranking metrics beside those of softmax and of a perfect ranking."""
    rankings = {
        f"gate ({spec.rule.method})": evaluation,
        "softmax": evaluation.softmax,
        "perfect ranking": evaluation.perfect,
    }
    rows = [
        [name, decimal(ranking.ncg), decimal(ranking.aurc, 4), decimal(ranking.augrc, 4), percent(ranking.error)]
        for name, ranking in rankings.items()
        if ranking
    ]
    return [["", "NCG", "AURC", "AUGRC", f"error at {percent(evaluation.coverage)} coverage"], *rows]


def describe_ood(result: OodResult) -> str:
    """State the sizes of an out-of-distribution test, and how many of its OOD items the gate rejects."""
    rejected = "" if result.rejected is None else f" The gate rejects {percent(result.rejected)} of the latter."
    return f"{result.in_items:,} ordinary items against {result.out_items:,} out of distribution.{rejected}"


def ood_table(result: OodResult) -> Table:
    """Tabulate the detection metrics of the gate's OOD score and of the baselines."""
    rows = [
        [name, *map(decimal, (found.auroc, found.aupr_in, found.aupr_out, found.fpr95, found.best_accuracy))]
        for name, found in {"the gate's OOD score": result, **result.baselines}.items()
    ]
    return [["", "AUROC", "AUPR in", "AUPR out", "FPR95", "best accuracy"], *rows]


def coverage_table(results: list[ClassResult], title: str) -> Table:
    """Tabulate coverage and error for each predicted class, or for each value of whatever the `title` names."""
    header = [title, "items", "coverage", "95% interval", "error", "95% interval"]
    rows = [
        [
            result.name,
            f"{result.items:,}",
            percent(result.coverage),
            percent_range(result.coverage_interval),
            percent(result.error),
            percent_range(result.error_interval) if result.accepted else "-",
        ]
        for result in results
    ]
    return [header, *rows]


def true_classes_table(results: list[TrueClassResult]) -> Table:
    """Tabulate, for each true class, its coverage and how often it is accepted as another class."""
    header = ["true class", "items", "coverage", "accepted as another", "95% interval", "mostly as"]
    rows = [
        [
            result.name,
            f"{result.items:,}",
            percent(result.coverage),
            percent(result.miss_rate),
            percent_range(result.miss_rate_interval),
            result.accepted_as or "-",
        ]
        for result in results
    ]
    return [header, *rows]


def _describe_missed_classes(results: list[TrueClassResult]) -> str | None:
    """Name the true classes that are often accepted as another, if any."""
    missed = [result for result in results if result.often_missed]
    if not missed:
        return None
    worst, *others = missed
    more = f" That also happens often to {preview((result.name for result in others), 20)}." if others else ""
    return (
        f"The true class {worst.name!r} is often accepted as another, mostly as {worst.accepted_as!r}: "
        f"{worst.missed:,} of its {pluralize(worst.items, 'item')} ({percent(worst.miss_rate)}).{more} "
        "A low overall error does not protect a rare class; `max_miss` does."
    )


def _describe_doubtful(spec: GateSpec, results: list[ClassResult], advice: str) -> str | None:
    """Name the predicted classes, or other values, whose error is far above the target, if any."""
    names = [result.name for result in results if result.far_above_target]
    if not names:
        return None
    usual = "the target" if spec.certificate else "that of all accepted items"
    return f"The error is far above {usual} for {preview(names, 20)}. {advice}"


def describe_decisions(decisions: Decisions) -> str:
    """Count the accepted items, the others by reason, and those marked for an audit."""
    reasons = decisions.reasons()
    accepted = reasons.pop("accepted")
    others = ", ".join(f"{number:,} {reason}" for reason, number in reversed(reasons.items()))
    counts = decisions.summary()
    done = {"corrected": counts["corrected"], "marked for audit": counts["audit"]}
    marked = "".join(f" {number:,} {what}." for what, number in done.items() if number)
    fraction = percent(accepted / len(decisions))
    return f"{accepted:,} of {pluralize(len(decisions), 'item')} accepted ({fraction}); {others}.{marked}"


def describe_drift_verdict(drifted: bool, p_value: float, alpha: float, alarm_at: int | None) -> str:
    """Say whether there is drift and, for a stream, when its alarm rose."""
    verdict = f"{'Drift' if drifted else 'No drift'} found (p = {p_value:.2g}, alpha = {alpha:g})."
    if alarm_at is None:
        return verdict
    return f"{verdict} The alarm rose by group {alarm_at:,} of the stream, and stays until it is reset."


def describe_drift(result: Drift) -> list[str]:
    """Describe a drift test: the verdict first, then the signals that moved, then what was counted."""
    verdict = describe_drift_verdict(result.drifted, result.p_value, result.alpha, result.alarm_at)
    groups = pluralize(result.counted, "group" if result.stream_items is None else "new group")
    counted = (
        f"Counted {groups}, {'as named' if result.groups_named else 'found'} in {pluralize(result.items, 'item')}: "
        f"{result.repeated:,} more in those or earlier groups, {result.in_base_set:,} in the base set, "
        f"{result.unreadable:,} unreadable."
    )
    if result.unsampled:
        counted += f" Only a random {result.items - result.unsampled:,} were read."
    if result.stream_items is not None:
        counted += f" The stream now has {result.stream_items:,}."
    moved = (found.description for found in result.findings if found.moved)
    sentences = [verdict, *describe_estimate(result, result.max_error), *moved, counted]
    if "predicted" not in result.signals and result.signals:
        sentences.append("Only familiarity was watched, because the classifier's outputs were not given.")
    if result.drifted:
        sentences.append(AFTER_DRIFT)
    return sentences


def findings_table(findings: list[Finding]) -> Table:
    """Tabulate what a drift test found, and say beside each difference that is no change why it is none."""
    rows = []
    for found in findings:
        verdict, note = "changed" if found.moved else "as usual", ""
        if not found.moved and found.signal not in INPUT_FAULTS and found.direction != "level":
            verdict, note = "could be chance", " That is too little evidence to call it a change."
        # The hyphen of 1e-14 would break in a browser.
        p_value = f"{found.p_value:.2g}".replace("-", "\N{MINUS SIGN}\N{WORD JOINER}")
        rows.append([found.signal.replace("_", " "), verdict, p_value, found.description + note])
    return [["signal", "verdict", "p-value", "before and after"], *rows]


def describe_audit(result: Audit) -> list[str]:
    """Describe an audit: the measured error with its interval, then the verdict on the certificate."""
    level = f"{result.confidence_level * 100:.6g}%"
    grouped = f" in {pluralize(result.groups, 'group')}" if result.groups < result.labeled else ""
    measured = (
        f"{result.wrong:,} of {pluralize(result.labeled, 'audited item')}{grouped} wrong: "
        f"an error of {percent(result.error)}, with a {level} interval of {percent_range(result.interval)} "
        "that stays valid as labels are added."
    )
    if result.verdict is None:
        return [measured, _NO_VERDICT]
    target = percent(result.max_error)
    if result.verdict == "holds":
        return [measured, f"The certificate holds: the error is at most {target}."]
    if result.verdict == "violated":
        return [measured, f"The certificate is violated: the error is above {target}. Calibrate again on recent items."]
    more = (
        f"About {result.more_labels:,} more should settle it."
        if result.more_labels
        else "The error lies too near it for more to help."
    )
    return [measured, f"Too few labels to tell whether the error is above or below {target}. {more}"]


def describe_audit_so_far(result: Audit | None) -> str:
    """Describe an audit that is under way, the verdict first. It is None if no row is marked."""
    if result is None:
        return "No row is marked for one. Predict or serve with --audit-rate to check the certificate."
    if not result.labeled:
        return f"None of its {pluralize(result.marked_without_label, 'item')} counts yet."
    verdicts = {
        "none": "The gate was set by coverage, so there is no verdict.",
        "holds": "The certificate holds.",
        "violated": "The certificate is violated.",
        "too few labels": "Too few labels"
        + (f"; about {result.more_labels:,} more should do." if result.more_labels else "."),
    }
    certified = f", against the certified {percent(result.max_error)}" if result.verdict else ""
    return (
        f"{verdicts[result.verdict or 'none']} {result.wrong:,} of {result.labeled:,} wrong, so the error "
        f"is {percent_range(result.interval)}{certified}."
    )
