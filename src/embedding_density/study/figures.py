"""The paper's Figures 1 to 4: accuracy against coverage, and NCG against the number of neighbors N."""

import numpy as np

from ..arrays import Floats
from ..metrics.selective import LOWEST_COVERAGE
from ..report.plots import LinePlot, accuracy_at
from .results import Result, make_figure
from .selective import COMBINATION, DEFAULT_GATE, TEST_SETS, Trial
from .setup import Study

# The trials of one distance metric, by classifier and embedder.
type _Trials = dict[tuple[str, str], Trial]
_COVERAGES = np.linspace(LOWEST_COVERAGE, 1, 91)


def make_figures(study: Study, trials: list[Trial]) -> list[Result]:
    """Make all four figures, for the first of the study's distance metrics."""
    settings = study.settings
    by_model = {(trial.classifier, trial.embedder): trial for trial in trials if trial.metric == settings.metrics[0]}
    featured = by_model[settings.featured_classifiers[0], settings.featured_embedder]
    return [_figure_1(featured), _figure_2(study, by_model), _figure_3(study, by_model), _figure_4(featured, by_model)]


def _accuracy_plot(curves: dict[str, Floats], floor: float | None = None) -> LinePlot:
    return LinePlot("coverage", "accuracy", {name: (_COVERAGES, each) for name, each in curves.items()}, floor=floor)


def _test_curve(trial: Trial, part: str, method: str = "density") -> Floats:
    ranking = trial.parts[part]
    return accuracy_at(_COVERAGES, ranking.confidence[method][ranking.rows], ranking.correct[ranking.rows])


def _figure_1(trial: Trial) -> Result:
    """Plot the featured models' curves for several N on the tuning split, and shade the gain at the best N."""
    correct, best = trial.parts["tuning"].correct, trial.best_neighbors[0]
    curves = {f"N = {n}": accuracy_at(_COVERAGES, -each, correct) for n, each in trial.tuning_distances.items()}
    panels = {
        "Confidence curves": _accuracy_plot(curves),
        "Confidence gain": _accuracy_plot({f"N* = {best}": curves[f"N = {best}"]}, float(correct.mean())),
    }
    note = f"{trial.classifier} with {trial.embedder}, {trial.metric}, on the tuning split."
    return make_figure("figure1", "Figure 1: curves and gain", note, panels)


def _figure_2(study: Study, trials: _Trials) -> Result:
    """Plot each classifier's curves on the test sets, with the embedder that did best at tuning."""
    best = max(
        study.embedders,
        key=lambda name: sum(trials[each, name].ncg_by_neighbors.max(initial=-1) for each in study.classifiers),
    )
    panels = {
        part.capitalize(): _accuracy_plot({name: _test_curve(trials[name, best], part) for name in study.classifiers})
        for part in TEST_SETS
    }
    note = f"Density with {best}, the best embedder at tuning; {study.settings.metrics[0]}."
    return make_figure("figure2", "Figure 2: accuracy against coverage", note, panels)


def _figure_3(study: Study, trials: _Trials) -> Result:
    """Plot NCG against N, with a panel for each classifier and a line for each embedder."""
    panels = {}
    for name in study.classifiers:
        gains = {embedder: trials[name, embedder].ncg_by_neighbors for embedder in study.embedders}
        series = {embedder: (np.arange(1.0, len(each) + 1), each) for embedder, each in gains.items() if len(each)}
        panels[name] = LinePlot("N", "NCG", series, log_x=True)
    note = f"On the tuning split; {study.settings.metrics[0]}."
    return make_figure("figure3", "Figure 3: NCG against N", note, panels)


def _figure_4(featured: Trial, trials: _Trials) -> Result:
    """Plot the featured classifier's curves for each embedder, their combination, softmax and the default gate."""
    by_embedder = {name: trial for (classifier, name), trial in trials.items() if classifier == featured.classifier}
    together, panels = by_embedder.get(COMBINATION, featured), {}
    for part in TEST_SETS:
        curves = {name: _test_curve(trial, part) for name, trial in by_embedder.items()}
        curves |= {method: _test_curve(together, part, method) for method in ("softmax", DEFAULT_GATE)}
        panels[part.capitalize()] = _accuracy_plot(curves)
    note = f"{featured.classifier}: each embedder's density and their combination; {featured.metric}."
    return make_figure("figure4", "Figure 4: the greedy ensemble", note, panels)
