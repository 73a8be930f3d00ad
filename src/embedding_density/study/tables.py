"""The paper's Tables 1 to 4 (the models, tuning and test NCG), and the comparison at matched dimension."""

from itertools import combinations, product

import numpy as np

from .. import metrics
from ..models.fingerprint import Loaded
from .protocol import mean_and_deviation
from .results import Result, Row, format_cell, mean_and_sd_columns, pivot
from .selective import COMBINATION, DEFAULT_GATE, TEST_SETS, Ranking, Trial
from .setup import Study


def model_tables(study: Study) -> list[Result]:
    """Make Tables 1 and 2, which list the classifiers and the embedders."""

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


def _subset_ncgs(ranking: Ranking, method: str) -> list[float]:
    """Compute a method's normalized confidence gain (NCG) on each subset."""
    return [metrics.ncg(ranking.confidence[method][rows], ranking.correct[rows]) for rows in ranking.subsets]


def table_3(trials: list[Trial]) -> Result:
    """Tabulate N* and each method's NCG on the tuning split."""
    rows: list[Row] = [
        {
            **{"metric": trial.metric, "classifier": trial.classifier, "method": method, "embedder": trial.embedder},
            "n": trial.best_neighbors[0] if method == "density" and trial.embedder != COMBINATION else None,
            "ncg": mean_and_deviation(_subset_ncgs(trial.parts["tuning"], method))[0],
        }
        for trial in trials
        for method in trial.parts["tuning"].confidence
    ]

    def format_row(row: Row) -> str:
        return (f"{row['n']} / " if row["n"] else "") + format_cell(row | {"ncg_sd": None}, "ncg")

    note = "N* and NCG on the tuning split, which N* was chosen on."
    table = pivot(rows, ["metric", "classifier", "method"], "embedder", format_row)
    return Result("table3", "Table 3: tuning", note, rows, table)


def table_4(trials: list[Trial]) -> Result:
    """Tabulate each method's NCG on the test sets, beside the accuracy and a perfect ranking's NCG."""
    rows = []
    for part, trial in product(TEST_SETS, trials):
        ranking = trial.parts[part]
        accuracies = [float(ranking.correct[subset].mean()) for subset in ranking.subsets]
        known = {"metric": trial.metric, "set": part, "classifier": trial.classifier, "items": len(ranking.rows)}
        known |= mean_and_sd_columns("accuracy", accuracies)
        known["ceiling"] = mean_and_deviation(list(map(metrics.ncg_ceiling, accuracies)))[0]
        rows += [
            known
            | {"method": method, "embedder": trial.embedder}
            | mean_and_sd_columns("ncg", _subset_ncgs(ranking, method))
            for method in ranking.confidence
        ]
    note = (
        "NCG, as mean and deviation over three label-disjoint subsets. The ceiling is a perfect ranking's. "
        "Under Combination, density is the greedy ensemble, and the default gate uses all embedders together."
    )
    keys = ["set", "metric", "classifier", "accuracy", "ceiling", "method"]
    table = pivot(rows, keys, "embedder", lambda row: format_cell(row, "ncg"))
    return Result("table4", "Table 4: test sets", note, rows, table)


def matched_dimension(study: Study, trials: list[Trial]) -> Result:
    """Tabulate the difference in test NCG between each two embedders of the same dimension."""
    by_model = {(trial.metric, trial.classifier, trial.embedder): trial for trial in trials}
    rows: list[Row] = []
    pairs = [pair for pair in combinations(study.embedders, 2) if len({_dimensions(study, name) for name in pair}) == 1]
    for (first, second), metric, part in product(pairs, study.settings.metrics, TEST_SETS):
        dimensions = _dimensions(study, first)
        row: Row = {"dimensions": dimensions, "embedder": second, "less": first, "metric": metric, "set": part}
        for method in ("density", "softmax", DEFAULT_GATE):
            gains = {
                name: [_subset_ncgs(by_model[metric, each, name].parts[part], method) for each in study.classifiers]
                for name in (first, second)
            }
            differences = np.mean(gains[second], axis=1) - np.mean(gains[first], axis=1)
            row |= mean_and_sd_columns(method.replace(" ", "_"), differences.tolist())
        rows.append(row)
    note = "The difference in test NCG, as mean and deviation over the classifiers. Softmax uses no embedder."
    note = note if rows else "No two have the same."
    return Result("matched_dimension", "Embedders of the same dimension", note, rows)
