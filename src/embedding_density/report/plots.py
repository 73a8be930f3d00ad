"""The reports' plots, as PNG bytes. Each draws as few points for a million rows as for a thousand."""

import io
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..arrays import Bools, Floats, Ints
from ..gate.drift.result import NO_PREDICTION, class_shifts
from ..gate.evaluation.evaluate import Evaluation
from ..metrics.intervals import interval
from ..metrics.selective import LOWEST_COVERAGE, curve

_BLUE, _ORANGE, _GREY, _RED = "#1f66b3", "#d9822b", "#8a8f98", "#b3261e"
_MAX_BARS, _MAX_NAME_LENGTH = 10, 24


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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # of a class's name; the text beside the plot has it
        figure.savefig(encoded, format="png", dpi=160)
    return encoded.getvalue()


def accuracy_at(coverages: Floats, confidence: Floats, correct: Bools) -> Floats:
    """Interpolate the accuracy of the most confident items at each of the `coverages`."""
    points = curve(confidence, correct)
    return 1 - np.interp(coverages, points.coverage, points.error)


def accuracy_against_coverage(evaluation: Evaluation, max_error: float | None) -> bytes:
    """Plot accuracy against coverage for the gate, softmax and a perfect ranking, and mark the gate's own point."""
    axes, outcomes = _axes("coverage", "accuracy of the accepted items"), evaluation.outcomes
    grid = np.linspace(LOWEST_COVERAGE / 2, 1, 400)
    axes.plot(grid, np.minimum(1, outcomes.correct.mean() / grid), color=_GREY, linestyle=":", label="perfect ranking")
    rankings = (
        ("softmax", outcomes.top_probability, outcomes.original_correct, _ORANGE),
        ("this gate", outcomes.confidence, outcomes.correct, _BLUE),
    )
    for name, scores, correct, color in rankings:
        if scores is not None:
            axes.plot(grid, accuracy_at(grid, scores, correct), color=color, label=name)
    if max_error is not None:
        axes.axhline(1 - max_error, color=_RED, linewidth=0.8, linestyle="--", label="certified")
    axes.plot(evaluation.coverage, 1 - evaluation.error, "o", color="black", label="chosen point")
    axes.set_xlim(0, 1.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


def ncg_against_neighbors(gains: Floats) -> bytes:
    """Plot the normalized confidence gain (NCG) of the N-th neighbor's distance against N, and mark the best N."""
    axes, best = _axes("N", "NCG of the N-th neighbor's distance"), int(gains.argmax())
    axes.plot(np.arange(1, len(gains) + 1), gains, color=_BLUE)
    axes.plot(best + 1, gains[best], "o", color="black", label=f"best: N = {best + 1}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _png(axes)


def reliability(confidence: Floats, correct: Bools) -> bytes:
    """Plot a reliability diagram: accuracy against mean confidence in ten bins, with 95% intervals."""
    axes = _axes("confidence", "share that is right")
    bins = np.minimum(confidence * 10, 9).astype(int)
    counts, right, total = (np.bincount(bins, weights, 10) for weights in (None, correct, confidence))
    filled = counts > 0
    accuracies = right[filled] / counts[filled]
    bounds = np.array(
        [interval(int(hits), int(size)) for hits, size in zip(right[filled], counts[filled], strict=True)]
    )
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":", label="ideal")
    error_bars = np.abs(bounds.T - accuracies)
    means = total[filled] / counts[filled]
    axes.errorbar(means, accuracies, error_bars, fmt="o", color=_BLUE, label="measured, 95% interval")
    return _png(axes)


def distributions(name: str, reference: Floats, new: Floats) -> bytes:
    """Plot the histograms of one drift signal on the calibration set and on the new items."""
    axes = _axes(name, "share of the items")
    pooled = np.concatenate([reference, new])
    edges = np.histogram_bin_edges(pooled, 25).tolist()
    for label, values, color in (("calibration set", reference, _GREY), ("new items", new, _BLUE)):
        axes.hist(values, edges, weights=np.full(len(values), 1 / len(values)), color=color, alpha=0.55, label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


def class_mix(classes: list[str], reference: Ints, new: Ints) -> bytes:
    """Plot the fractions of the predicted classes that moved most, on the calibration set and on the new items."""
    axes, names = _axes("share of the predictions", ""), [NO_PREDICTION, *classes]
    before, after, gains = class_shifts(reference, new)
    shown = [code for code in np.argsort(abs(gains))[-_MAX_BARS:] if before[code] or after[code]]
    places = np.arange(len(shown))
    axes.barh(places + 0.2, before[shown], 0.4, color=_GREY, label="calibration set")
    axes.barh(places - 0.2, after[shown], 0.4, color=_BLUE, label="new items")
    axes.set_yticks(places, [names[code][:_MAX_NAME_LENGTH] for code in shown], parse_math=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


@dataclass(frozen=True)
class LinePlot:
    """A plot of named (x, y) series. With a `floor`, the area between it and the first series is shaded."""

    x_label: str
    y_label: str
    series: dict[str, tuple[Floats, Floats]]
    log_x: bool = False
    floor: float | None = None


def lines(plot: LinePlot) -> bytes:
    """Draw a `LinePlot`."""
    axes = _axes(plot.x_label, plot.y_label)
    for name, (x, y) in plot.series.items():
        # Matplotlib would read $ as the start of a formula, and pass over a name that begins with _.
        axes.plot(x, y, linewidth=1.2, label=" " + name.replace("$", r"\$"))
    if plot.floor is not None:
        x, y = next(iter(plot.series.values()))
        axes.fill_between(x, plot.floor, 1, color=_GREY, alpha=0.15, label="maximum confidence gain")
        axes.fill_between(x, plot.floor, y, color=_BLUE, alpha=0.3, label="confidence gain")
    axes.set_xscale("log" if plot.log_x else "linear")
    return _png(axes)
