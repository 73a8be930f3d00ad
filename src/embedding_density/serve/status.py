"""What the server's page shows: the gate's health in words and figures, and the cards of the items tried there."""

from typing import Any

from ..data.images.decode import IMAGE_SUFFIXES
from ..data.items import Items
from ..errors import pluralize
from ..gate.drift.result import Finding
from ..gate.pipeline import Pipeline
from ..report import gate_text, text
from ..report.cards import Card, CardMaker
from ..report.previews import LARGE_SIDE, base_preview, make_preview
from .batching import DecisionRows
from .service import Service
from .settings import Settings


def describe_status(service: Service, settings: Settings) -> dict[str, Any]:
    """Gather the gate, its traffic, its drift monitor and any problem, as the page's script draws them."""
    pipeline, stream, (minutes, failures, last_failure) = (
        service.pipeline,
        service.drift_feeder.status(),
        service.traffic.read(),
    )
    spec, findings = pipeline.spec, [Finding(**found) for found in stream["findings"]]
    faults = {
        "The drift monitor is missing items.": stream["problem"],
        "The log is missing items.": service.log_problem,
    }
    problems = [f"{effect} {cause}" for effect, cause in faults.items() if cause]
    lowest_error = stream["estimated_error_range"][0] or 0
    if spec.error_bound is not None and lowest_error > spec.error_bound:
        problems.append(f"The estimated error is above the certified {text.percent(spec.error_bound)}. Audit the gate.")
    headline = "The data has drifted." if stream["drifted"] else "The gate needs attention." if problems else ""
    if failures:
        problems.append(f"{pluralize(failures, 'request')} failed in the last hour. The latest: {last_failure}")
    log = service.log and f"{service.log.folder}, {service.log.size / 1e6:,.0f} of {settings.log_megabytes:,} MB"
    return {
        "headline": headline or "The gate is running, and has found no drift.",
        "is_alarm": bool(headline),
        "problems": problems,
        "about": gate_text.about_gate(spec) | {"Audit rate": text.percent(settings.audit_rate), "Log": log or "off"},
        "figures": _figures(minutes, stream, spec.error_bound, float(spec.reference.signals["accepted"].mean())),
        "traffic": minutes,
        "rule": gate_text.describe_rule(spec),
        "drift": _describe_stream(stream, findings),
        "findings": text.findings_table(findings),
        "findings_note": text.FINDINGS,
        "inputs": {
            "modality": pipeline.base_set.modality,
            "outputs": None if pipeline.has_classifier else spec.outputs,
            "max_bytes": settings.max_bytes,
            "max_items": settings.max_items,
            "suffixes": sorted(IMAGE_SUFFIXES),
        },
    }


def _figures(
    minutes: list[dict[str, int]], stream: dict[str, Any], bound: float | None, coverage: float
) -> list[tuple[str, str, str]]:
    """Give the headline figures, each as a name, a value and a note."""
    items, accepted = (
        sum(sum(counts.values()) for counts in minutes),
        sum(counts.get("accepted", 0) for counts in minutes),
    )

    def estimate(name: str) -> tuple[str, str]:
        is_known = stream[name] is not None
        return text.percent(stream[name]), text.percent_range(stream[f"{name}_range"]) if is_known else "no items yet"

    (error, error_range), (accuracy, accuracy_range) = estimate("estimated_error"), estimate("estimated_accuracy")
    return [
        ("Items decided", f"{items:,}", "in the last hour"),
        ("Accepted", text.percent(accepted / items if items else None), f"{text.percent(coverage)} at calibration"),
        (
            "Estimated error of the accepted",
            error,
            error_range + (f"; certified: {text.percent(bound)}" if bound else ""),
        ),
        ("Estimated accuracy of the classifier", accuracy, f"{accuracy_range}; estimated without labels"),
    ]


def _describe_stream(stream: dict[str, Any], findings: list[Finding]) -> list[str]:
    verdict = text.describe_drift_verdict(stream["drifted"], stream["p_value"], stream["alpha"], stream["alarm_at"])
    counted = f"The monitor has counted {pluralize(stream['stream_items'], 'group')} since its last reset."
    advice = [text.AFTER_DRIFT] if stream["drifted"] else []
    return [f"{verdict} {counted}", *(found.description for found in findings if found.moved), *advice]


def trial_cards(pipeline: Pipeline, items: Items, rows: DecisionRows) -> dict[str, Any]:
    """Make the cards of decided items. The server draws the pictures, since a browser cannot show HEIC or TIFF."""
    maker, contents = CardMaker(pipeline.spec), items.contents or [None] * len(rows)
    cards: list[Card] = [
        maker.card(row) | {"preview": make_preview(content, LARGE_SIDE).to_json()}
        for row, content in zip(rows, contents, strict=True)
    ]
    ids = {neighbor["id"] for card in cards for neighbor in card["neighbors"]}
    return {"cards": cards, "base": {name: base_preview(pipeline.base_set, name).to_json() for name in ids}}
