import json

import numpy as np
import pandas as pd
import pytest
from populations import Population
from scipy.special import log_softmax
from worlds import FORMS, World, read_csv

from embedding_density import Gate, Index
from embedding_density.scores import joint
from embedding_density.scores.conformal import MAX_CANDIDATES, fit_cutoff, prediction_sets

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


def held(log_probabilities, cutoff, true):
    codes, sizes = prediction_sets(log_probabilities, cutoff)
    return (codes == np.repeat(true, sizes)).sum() / len(true)


@pytest.mark.parametrize("size", [19, 59, 1200])
def test_candidates_hold_the_true_class_for_95_percent_and_no_more(size):
    """At the first two sizes the conformal rank is whole, so the mean is exactly 95%."""
    population, draws = Population(World(apart=1.5, skill=1.2), 2000), 300 if size < 100 else 30
    coverages = []
    for labeled in (population.draw(size) for _ in range(draws)):
        opinion = joint.log_probabilities(population.evidence, labeled.joint_parameters)
        coverages.append(held(opinion, labeled.candidate_cutoff(), population.true))
    assert np.mean(coverages) == pytest.approx(
        0.95, abs=1 / (size + 1) * (size > 100) + 3 * np.std(coverages) / draws**0.5
    )


@pytest.mark.parametrize("form", FORMS)
def test_candidates_are_shorter_than_the_softmax_s_and_likeliest_first(form):
    world = World(classes=30, apart=3.5, skill=1.8)
    index, val, new = world.index(), world.draw(900), world.draw(2000)
    gate = Gate.calibrate(index, val.x, labels=val.y, coverage=0.5, corrections=True, **FORMS[form](val.z))
    decisions = gate.predict(new.x, **FORMS[form](new.z))
    by_softmax = prediction_sets(log_softmax(new.z, axis=1), fit_cutoff(log_softmax(val.z, axis=1), val.y, 900))[1]
    assert np.mean([label in each for label, each in zip(new.y, decisions.candidates, strict=True)]) > 0.925
    assert np.mean(list(map(len, decisions.candidates))) < by_softmax.mean() / 3
    assert [each[0] for each in decisions.candidates] == decisions.prediction.tolist()


def test_the_limit_on_their_length_is_part_of_the_calibration():
    random = np.random.default_rng(0)
    logits = log_softmax(random.normal(size=(8000, 400)) * np.where(np.arange(8000) % 10, 6, 0.1)[:, None], axis=1)
    true = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_cutoff(logits, true, 8000) is None
    assert set(prediction_sets(logits, None)[1]) == {1}
    logits, true = logits[np.arange(8000) % 30 != 0], true[np.arange(8000) % 30 != 0]
    true[::7] = logits[::7].argmax(axis=1)
    cutoff = fit_cutoff(logits[:4000], true[:4000], 4000)
    assert prediction_sets(logits, cutoff)[1].max() == MAX_CANDIDATES
    assert held(logits[4000:], cutoff, true[4000:]) == pytest.approx(0.95, abs=0.012)


def test_candidates_in_slices_and_in_every_format(tmp_path):
    world, names = World(apart=1.5, skill=1.2), np.array(["=1+1", 'a "b", c', "é", "d", "e", "f"])
    base, val, new = world.draw(300), world.draw(300), world.draw(20)
    index = Index.from_embeddings(base.x, labels=names[base.y])
    gate = Gate.calibrate(index, val.x, labels=names[val.y], logits=val.z, class_names=list(names), coverage=0.5)
    new.z[3] = np.nan
    decisions = new.predict(gate)[1:]
    expected = decisions.candidates.tolist()
    assert (expected[2], decisions[0]["candidates"], max(map(len, expected)) > 2) == ([], expected[0], True)
    for suffix in ("csv", "jsonl", "parquet"):
        decisions.save(tmp_path / f"decisions.{suffix}")
    assert [json.loads(row["candidates"]) for row in read_csv(tmp_path / "decisions.csv")] == expected
    assert pd.read_json(tmp_path / "decisions.jsonl", lines=True).candidates.tolist() == expected
    assert list(map(list, pd.read_parquet(tmp_path / "decisions.parquet").candidates)) == expected


def test_the_paper_s_rule_lists_none_without_the_scores_that_it_was_calibrated_on():
    world = World()
    gate, new = world.gate(method="density", coverage=0.8), world.draw(5)
    decisions = gate.predict(new.x, predictions=new.y)
    assert (decisions.candidates.tolist(), 0 < decisions.estimated_accuracy < 1) == ([[]] * 5, True)
