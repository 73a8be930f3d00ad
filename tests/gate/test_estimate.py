import json
import math

import numpy as np
import pytest
from scipy.special import expit, logit
from worlds import World

from embedding_density.scores.unseen_classes import Usual, adjusted_log_odds

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


@pytest.fixture(scope="module", params=[{}, {"corrections": True}, {"method": "softmax", "max_error": 0.1}], ids=str)
def job(request):
    world = World(classes=20, apart=5, skill=2.3)
    return world, world.gate(2000, **request.param)


def truth(sample, decisions):
    return sample.correct.mean(), (decisions.prediction != sample.y)[decisions.accepted].mean()


def test_clean_batches_are_estimated_closely_and_lie_in_their_ranges(job):
    world, gate = job
    gaps, inside = [], []
    for batch in (world.draw(500) for _ in range(30)):
        decisions = batch.predict(gate)
        accuracy, error = truth(batch, decisions)
        gaps.append([decisions.estimated_accuracy - accuracy, decisions.estimated_error - error])
        (low, high), (lowest, highest) = decisions.estimated_accuracy_range, decisions.estimated_error_range
        inside.append([low <= accuracy <= high, lowest <= error <= highest, high - low < 0.1])
    assert (np.abs(gaps).mean(axis=0) < 0.015).all()
    assert (np.mean(inside, axis=0) >= 0.85).all()


def test_unseen_classes_lower_the_estimate_in_every_result(job):
    world, gate = job
    batch = world.draw(400) + world.unseen(300)
    decisions = batch.predict(gate)
    accuracy, error = truth(batch, decisions)
    for result in (decisions, gate.drift(batch.x, logits=batch.z), gate.monitor().update(decisions)):
        assert result.estimated_accuracy == pytest.approx(accuracy, abs=0.05)
        assert result.estimated_accuracy_range[0] < accuracy < result.estimated_accuracy_range[1]
        assert result.estimated_error_range[0] < error < result.estimated_error_range[1]
    assert decisions[:400].estimated_accuracy > 0.6 > 0.2 > decisions[400:].estimated_accuracy


def test_agreement_on_strange_items_counts_only_if_they_are_not_all_taken_for_one_class():
    typicality, log_odds = np.random.default_rng(0).normal(size=500), np.full(500, logit(0.85))
    answers = np.arange(500) % 10
    usual = Usual.of(log_odds, typicality, answers)
    typicality[:100] = -3.5
    as_noise, as_one_class = (
        expit(adjusted_log_odds(log_odds, typicality, each, usual, 0.05))[:100, 1].mean()
        for each in (answers, np.where(np.arange(500) < 100, 3, answers))
    )
    assert (as_noise, as_one_class < 0.5) == (pytest.approx(0.85), True)


def test_far_off_items_do_not_drag_down_the_others(job):
    world, gate = job
    ordinary, junk = world.draw(800), world.unseen(200)
    junk.x, junk.z = world.random.normal(size=junk.x.shape).astype(np.float32), junk.z / 3
    decisions = (ordinary + junk).predict(gate)
    assert decisions.estimated_accuracy == pytest.approx(0.8 * ordinary.correct.mean(), abs=0.03)


def test_a_stream_s_estimate_follows_a_change_and_outlasts_a_restart(job, tmp_path):
    world, gate = job
    monitor = gate.monitor(state=tmp_path / "state")
    assert monitor.status()["estimated_error"] is None
    before = monitor.update(world.draw(900).predict(gate))
    after = monitor.update(world.unseen(60).predict(gate))
    assert (before.estimated_accuracy > 0.6, after.estimated_accuracy < 0.25) == (True, True)
    status = json.loads(json.dumps(gate.monitor(state=tmp_path / "state").status(), allow_nan=False))
    assert status["estimated_accuracy"] == after.estimated_accuracy


def test_what_cannot_be_estimated_is_nan(job):
    world, gate = job
    batch = world.draw(100)
    assert math.isnan(gate.drift(batch.x).estimated_accuracy)
    batch.z[0] = np.nan
    decisions = batch.predict(gate)
    assert decisions.estimated_accuracy == decisions[1:].estimated_accuracy
    assert math.isnan(decisions[:1].estimated_accuracy)
    assert math.isnan(decisions[~decisions.accepted].estimated_error)
