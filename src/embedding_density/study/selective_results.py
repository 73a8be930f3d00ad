"""Tables 1 to 4, Figures 1 to 4 and the comparison at matched dimension."""

from itertools import combinations

import numpy as np

from .. import metrics
from ..arrays import Bools, Floats
from ..metrics.selective import LOWEST_COVERAGE
from ..models.fingerprint import Loaded
from ..report.plots import Lines
from .results import Result, Row, cell, figure, pivot, spread
from .selective import COMBINATION, DEFAULT_GATE, TEST_SETS, Ranked, Trial
from .setup import Study

_COVERAGES = np.linspace(LOWEST_COVERAGE, 1, 91)
_SHOWN_NEIGHBORS = (1, 10, 100, 1000)


def model_tables(study: Study) -> list[Result]:
    def parameters(loaded: Loaded) -> int | None:
        network = loaded.model.network
        return sum(weights.numel() for weights in network.module.parameters()) if network else None

    classifiers = [
        {
            "classifier": name,
            **entry.model_dump(exclude={"class_names"}),
            "parameters": parameters(study.classifiers[name].loaded),
        }
        for name, entry in study.settings.classifiers.items()
    ]
    embedders = [
        {"embedder": name, **entry.model_dump(include={"model", "trained_on"}), "dimensions": _dimensions(study, name)}
        for name, entry in study.settings.embedders.items()
    ]
    return [
        Result("table1", "Table 1: the classifiers", "Parameters are counted in the loaded models.", classifiers),
        Result("table2", "Table 2: the embedders", "Each runs with its own preprocessing.", embedders),
    ]


def _dimensions(study: Study, embedder: str) -> int:
    return len(study.embedders[embedder].loaded.record.probe)


def _gains(ranked: Ranked, method: str) -> list[float]:
    return [metrics.ncg(ranked.confidence[method][rows], ranked.correct[rows]) for rows in ranked.subsets]


def table_3(trials: list[Trial]) -> Result:
    rows: list[Row] = [
        {
            **{"metric": trial.metric, "classifier": trial.classifier, "method": method, "embedder": trial.embedder},
            "n": trial.best_neighbors[0] if method == "density" and trial.embedder != COMBINATION else None,
            "ncg": spread("ncg", _gains(trial.parts["tuning"], method))["ncg"],
        }
        for trial in trials
        for method in trial.parts["tuning"].confidence
    ]

    def text(row: Row) -> str:
        return (f"{row['n']} / " if row["n"] else "") + cell(row | {"ncg_sd": None}, "ncg")

    note = "N* and NCG on the tuning split, which N* was chosen on."
    return Result(
        "table3", "Table 3: tuning", note, rows, pivot(rows, ["metric", "classifier", "method"], "embedder", text)
    )


def table_4(trials: list[Trial]) -> Result:
    rows = []
    for part in TEST_SETS:
        for trial in trials:
            ranked = trial.parts[part]
            accuracies = [float(ranked.correct[subset].mean()) for subset in ranked.subsets]
            known = {"metric": trial.metric, "set": part, "classifier": trial.classifier, "items": len(ranked.rows)}
            known |= spread("accuracy", accuracies)
            known["ceiling"] = spread("ncg", list(map(metrics.ncg_ceiling, accuracies)))["ncg"]
            rows += [
                known | {"method": method, "embedder": trial.embedder} | spread("ncg", _gains(ranked, method))
                for method in ranked.confidence
            ]
    note = (
        "NCG, as mean and deviation over three label-disjoint subsets. The ceiling is a perfect ranking's. "
        "Under Combination, density is the greedy ensemble, and the default gate uses all embedders together."
    )
    keys = ["set", "metric", "classifier", "accuracy", "ceiling", "method"]
    return Result(
        "table4", "Table 4: test sets", note, rows, pivot(rows, keys, "embedder", lambda row: cell(row, "ncg"))
    )


def matched_dimension(study: Study, trials: list[Trial]) -> Result:
    by_model = {(trial.metric, trial.classifier, trial.embedder): trial for trial in trials}
    rows: list[Row] = []
    pairs = [pair for pair in combinations(study.embedders, 2) if len({_dimensions(study, name) for name in pair}) == 1]
    for first, second in pairs:
        for metric in study.settings.metrics:
            for part in TEST_SETS:
                row: Row = {
                    "dimensions": _dimensions(study, first),
                    "embedder": second,
                    "less": first,
                    "metric": metric,
                    "set": part,
                }
                for method in ("density", "softmax", DEFAULT_GATE):
                    gains = {
                        name: [_gains(by_model[metric, each, name].parts[part], method) for each in study.classifiers]
                        for name in (first, second)
                    }
                    differences = np.mean(gains[second], axis=1) - np.mean(gains[first], axis=1)
                    row |= spread(method.replace(" ", "_"), differences.tolist())
                rows.append(row)
    note = "The difference in test NCG, as mean and deviation over the classifiers. Softmax uses no embedder."
    return Result(
        "matched_dimension", "Embedders of the same dimension", note if rows else "No two have the same.", rows
    )


def _curve(confidence: Floats, correct: Bools) -> tuple[Floats, Floats]:
    points = metrics.curve(confidence, correct)
    return _COVERAGES, 1 - np.interp(_COVERAGES, points.coverage, points.error)


def _test_curve(trial: Trial, part: str, method: str) -> tuple[Floats, Floats]:
    ranked = trial.parts[part]
    return _curve(ranked.confidence[method][ranked.rows], ranked.correct[ranked.rows])


def _accuracy_plot(series: dict[str, tuple[Floats, Floats]], floor: float | None = None) -> Lines:
    return Lines("coverage", "accuracy", series, floor=floor)


def figures(study: Study, trials: list[Trial]) -> list[Result]:
    """All in the first metric."""
    metric, classifier = study.settings.metrics[0], study.settings.featured_classifiers[0]
    by_model = {(trial.classifier, trial.embedder): trial for trial in trials if trial.metric == metric}
    featured = by_model[classifier, study.settings.featured_embedder]
    distances, correct = featured.tuning_distances, featured.parts["tuning"].correct
    assert distances is not None
    best_n = featured.best_neighbors[0]
    curves = {
        f"N = {n}": _curve(-distances[:, n - 1], correct)
        for n in sorted({*_SHOWN_NEIGHBORS, best_n})
        if n <= distances.shape[1]
    }
    first = {
        "Confidence curves": _accuracy_plot(curves),
        "Confidence gain": _accuracy_plot({f"N* = {best_n}": curves[f"N = {best_n}"]}, float(correct.mean())),
    }
    best = max(
        study.embedders,
        key=lambda name: sum(by_model[each, name].ncg_by_neighbors.max(initial=-1) for each in study.classifiers),
    )
    second = {
        part.capitalize(): _accuracy_plot(
            {name: _test_curve(by_model[name, best], part, "density") for name in study.classifiers}
        )
        for part in TEST_SETS
    }
    third = {}
    for name in study.classifiers:
        gains = {embedder: by_model[name, embedder].ncg_by_neighbors for embedder in study.embedders}
        series = {embedder: (np.arange(1.0, len(each) + 1), each) for embedder, each in gains.items() if len(each)}
        third[name] = Lines("N", "NCG", series, log_x=True)
    together = by_model.get((classifier, COMBINATION), featured)
    fourth = {}
    for part in TEST_SETS:
        series = {
            name: _test_curve(trial, part, "density") for (own, name), trial in by_model.items() if own == classifier
        }
        series |= {method: _test_curve(together, part, method) for method in ("softmax", DEFAULT_GATE)}
        fourth[part.capitalize()] = _accuracy_plot(series)
    return [
        figure(
            "figure1",
            "Figure 1: curves and gain",
            f"{classifier} with {featured.embedder}, {metric}, on the tuning split.",
            first,
        ),
        figure(
            "figure2",
            "Figure 2: accuracy against coverage",
            f"Density with {best}, the best embedder at tuning; {metric}.",
            second,
        ),
        figure("figure3", "Figure 3: NCG against N", f"On the tuning split; {metric}.", third),
        figure(
            "figure4",
            "Figure 4: the greedy ensemble",
            f"{classifier}: each embedder's density and their combination; {metric}.",
            fourth,
        ),
    ]
