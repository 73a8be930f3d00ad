"""Running a study, or estimating how long that takes."""

import warnings
from datetime import timedelta
from pathlib import Path

import numpy as np

from ..data.storage.atomic import claim_folder
from ..errors import InputWarning, warn
from ..index.index import Index
from ..report.text import Table
from . import detection, figures, tables
from .findings import describe_findings
from .results import write_results
from .selective import TEST_SETS, max_neighbors, run_trials
from .setup import Study
from .timing import seconds_per_image, time_call, timing_tables

_TIMED_IMAGES = 8
_TIMED_BASE_ROWS = 10_000


def run_study(study: Study) -> Path:
    """Compute and write every table and figure, and return the report's path. Input warnings become its notes."""
    claim_folder(study.folder, "study")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        study.drop_unreadable()
        trials = list(run_trials(study))
        results = [
            *tables.model_tables(study),
            tables.table_3(trials),
            tables.table_4(trials),
            tables.matched_dimension(study, trials),
            *figures.make_figures(study, trials),
            detection.table_5(study),
            *timing_tables(study),
        ]
    notes = list(dict.fromkeys(str(each.message) for each in caught if each.category is InputWarning))
    if any(max(trial.best_neighbors) >= 0.9 * max_neighbors(study) for trial in trials):
        notes.append(f"Some N* lie near the largest N tried, {max_neighbors(study)}.")
    for note in notes:
        warn(note)
    return write_results(study, results, describe_findings(results), notes)


def estimate_time(study: Study) -> Table:
    """Estimate the time of each model's uncached work, from its speed on a few images, and that of the searches."""
    settings, sets = study.settings, study.sets
    work = {}
    for name, job in study.embedders.items():
        parts = sets if name == settings.featured_embedder else ("base", *TEST_SETS)
        work[f"embedder {name}"] = (job, [sets[part] for part in parts])
    for name, classifier in study.classifiers.items():
        seen = [sets[part] for part in TEST_SETS]
        work[f"classifier {name}"] = (classifier.job, seen)
        if name in settings.featured_classifiers:
            seen += [sets["validation"], sets["base"].take(study.base_sample()[0])]
        if name in settings.featured_classifiers and study.has_odin:
            tuning = [sets[part].take(detection.tuning_rows(study, part)) for part in detection.SETS]
            tested = [sets[part].take(np.flatnonzero(~study.tuning(part))) for part in detection.SETS]
            work[f"ODIN's grid, {name}"] = (detection.odin_job(study, name, list(detection.ODIN_SETTINGS)), tuning)
            work[f"ODIN, {name}, at most"] = (detection.odin_job(study, name, [detection.ODIN_SETTINGS[-1]]), tested)
    rows = []
    for title, (job, parts_seen) in work.items():
        images = sum(study.cache.remaining(job.key, data) for data in parts_seen)
        seconds = images and images * seconds_per_image(study, job.loaded.model, _TIMED_IMAGES)
        rows.append((title, f"{images:,}", seconds))
    rows.append(("all searches, at most", "", _search_seconds(study)))
    rows.append(("total", "", sum(seconds for _, _, seconds in rows)))
    cells = [[title, images, str(timedelta(seconds=round(seconds)))] for title, images, seconds in rows]
    return [["", "images", "time"], *cells]


def _search_seconds(study: Study) -> float:
    """Estimate the time of all neighbor searches, by scaling up a search of random vectors."""
    size, queries = len(study.sets["base"].items), sum(len(study.sets[part].items) for part in TEST_SETS)
    vectors = np.random.default_rng(0).normal(size=(_TIMED_BASE_ROWS, 384))
    index = Index.from_embeddings(vectors, device=study.device)
    index.search(vectors[:2])
    per_product = time_call(index.search, vectors[:1024]) / (1024 * vectors.size)
    products = 0
    for name, job in study.embedders.items():
        more = len(study.sets["validation"].items) if name == study.settings.featured_embedder else 0
        products += (queries + more) * size * len(job.loaded.record.probe)
    return per_product * products * len(study.settings.metrics)
