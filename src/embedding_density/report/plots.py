"""Plots as PNG bytes. Each is as quick for a million rows as for a thousand."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..arrays import Bools, Floats
from ..gate.evaluation.evaluate import Evaluation
from ..metrics.intervals import interval
from ..metrics.selective import LOWEST_COVERAGE, curve

_BLUE, _ORANGE, _GREY, _RED = "#1f66b3", "#d9822b", "#8a8f98", "#b3261e"


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.2, 3.5), layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def _png(axes: Axes) -> bytes:
    axes.legend(frameon=False, fontsize=8)
    encoded = io.BytesIO()
    figure: Any = axes.figure
    figure.savefig(encoded, format="png", dpi=160)
    return encoded.getvalue()


def accuracy_against_coverage(evaluation: Evaluation, max_error: float | None) -> bytes:
    axes, outcomes = _axes("coverage", "accuracy of the accepted items"), evaluation.outcomes
    grid = np.linspace(LOWEST_COVERAGE / 2, 1, 400)
    axes.plot(grid, np.minimum(1, evaluation.accuracy / grid), color=_GREY, linestyle=":", label="perfect ranking")
    for name, scores, color in (
        ("softmax", outcomes.top_probability, _ORANGE),
        ("this gate", outcomes.confidence, _BLUE),
    ):
        if scores is not None:
            points = curve(scores, outcomes.correct)
            axes.plot(grid, 1 - np.interp(grid, points.coverage, points.error), color=color, label=name)
    if max_error is not None:
        axes.axhline(1 - max_error, color=_RED, linewidth=0.8, linestyle="--", label="certified")
    axes.plot(evaluation.coverage, 1 - evaluation.error, "o", color="black", label="chosen point")
    axes.set_xlim(0, 1.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


def ncg_against_neighbors(gains: Floats) -> bytes:
    axes, best = _axes("N", "NCG of the N-th neighbor's distance"), int(gains.argmax())
    axes.plot(np.arange(1, len(gains) + 1), gains, color=_BLUE)
    axes.plot(best + 1, gains[best], "o", color="black", label=f"best: N = {best + 1}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _png(axes)


def reliability(confidence: Floats, correct: Bools) -> bytes:
    axes = _axes("confidence", "share that is right")
    bins = np.minimum(confidence * 10, 9).astype(int)
    counts, right, total = (np.bincount(bins, weights, 10) for weights in (None, correct, confidence))
    filled = counts > 0
    shares = right[filled] / counts[filled]
    bounds = np.array(
        [interval(int(hits), int(size)) for hits, size in zip(right[filled], counts[filled], strict=True)]
    )
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":", label="ideal")
    spread = np.abs(bounds.T - shares)
    axes.errorbar(total[filled] / counts[filled], shares, spread, fmt="o", color=_BLUE, label="measured, 95% interval")
    return _png(axes)


def distributions(name: str, reference: Floats, new: Floats) -> bytes:
    axes = _axes(name, "share of the items")
    pooled = np.concatenate([reference, new])
    edges = np.histogram_bin_edges(pooled, 25).tolist()
    for label, values, color in (("calibration set", reference, _GREY), ("new items", new, _BLUE)):
        axes.hist(values, edges, weights=np.full(len(values), 1 / len(values)), color=color, alpha=0.55, label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


@dataclass(frozen=True)
class Lines:
    """Named (x, y) series. With a `floor`, the area between it and the first series is shaded."""

    x_label: str
    y_label: str
    series: dict[str, tuple[Floats, Floats]]
    log_x: bool = False
    floor: float | None = None


def lines(drawn: Lines) -> bytes:
    axes = _axes(drawn.x_label, drawn.y_label)
    for name, (x, y) in drawn.series.items():
        # Matplotlib would read $ as the start of a formula, and pass over a name that begins with _.
        axes.plot(x, y, linewidth=1.2, label=" " + name.replace("$", r"\$"))
    if drawn.floor is not None:
        x, y = next(iter(drawn.series.values()))
        axes.fill_between(x, drawn.floor, 1, color=_GREY, alpha=0.15, label="maximum confidence gain")
        axes.fill_between(x, drawn.floor, y, color=_BLUE, alpha=0.3, label="confidence gain")
    axes.set_xscale("log" if drawn.log_x else "linear")
    return _png(axes)
