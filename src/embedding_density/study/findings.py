"""A study's findings in a few sentences, which open its report."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from .results import Result, Row
from .selective import DEFAULT_GATE, TEST_SETS

# A smaller difference in NCG names no winner.
_TIE = 0.005


def _means(rows: Iterable[Row], value: str, *keys: str) -> dict[tuple[str, ...], float]:
    """Average a column for each combination of `keys`, highest first. Undefined values are left out."""
    found = defaultdict(list)
    for row in rows:
        if row[value] is not None and not math.isnan(row[value]):
            found[tuple(row[key] for key in keys)].append(row[value])
    return dict(sorted(((key, fmean(values)) for key, values in found.items()), key=lambda pair: -pair[1]))


def describe_findings(results: list[Result]) -> list[str]:
    """Say which score ranks mistakes best, overall and on each test set, and which detects OOD items best."""
    tables = {result.name: result.rows for result in results}
    overall = _means(tables["table4"], "ncg", "method")
    if not overall:
        return ["The classifiers make no mistakes to rank."]
    best = [_name(method) for (method,), gain in overall.items() if gain >= max(overall.values()) - _TIE]
    verb = "ranks the mistakes best" if len(best) == 1 else "rank the mistakes about equally well"
    sentences = [f"On the test sets, {' and '.join(best)} {verb}."]
    for part in TEST_SETS:
        rows, detectors = ([row for row in tables[name] if row["set"] == part] for name in ("table4", "table5"))
        if gains := _means(rows, "ncg", "method"):
            listed = ", ".join(f"{gain:.3f} for {_name(method)}" for (method,), gain in gains.items())
            sentences.append(f"On the {part} set, the NCG over all models averages {listed}.")
        if densities := _means((row for row in rows if row["method"] == "density"), "ncg", "embedder"):
            (embedder,), gain = next(iter(densities.items()))
            sentences[-1] += f" Density does best with {embedder}, at {gain:.3f}."
        if aurocs := _means(detectors, "auroc", "method", "backbone"):
            (method, model), auroc = next(iter(aurocs.items()))
            sentences.append(
                f"The {part} set is best told from the validation set by {method} on {model} (AUROC {auroc:.3f})."
            )
    return sentences


def _name(method: str) -> str:
    return f"the {method}" if method == DEFAULT_GATE else method
