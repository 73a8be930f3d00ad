import numpy as np
import pytest
from scipy.stats import binom
from worlds import World

from embedding_density import Gate, InputError, InputWarning
from embedding_density.gate.drift.batch import compare
from embedding_density.metrics.groups import Groups


@pytest.fixture(scope="module")
def watched():
    world = World(apart=5)
    return world, world.gate(800)


def moved(result):
    return {(found.signal, found.direction) for found in result.findings if found.moved}


@pytest.mark.parametrize("sizes", [(150, 40), (40, 150)])
def test_false_alarms_keep_to_alpha_over_all_signals(watched, sizes):
    pool, random, draws = watched[1].spec.reference.signals, np.random.default_rng(0), 150
    p_values = []
    for _ in range(draws):
        rows = np.split(random.permutation(800)[: sum(sizes)], sizes[:1])
        samples = ({name: values[part] for name, values in pool.items()} for part in rows)
        p_values.append(min(compare(tuple(samples), tuple(map(Groups.independent, sizes)), alpha=0.1).values()))
    assert binom.ppf(0.001, draws, 0.1) <= (np.array(p_values) <= 0.1).sum() <= binom.ppf(0.99, draws, 0.1)


def test_bursts_of_frames_count_once(watched):
    world, gate = watched
    results = []
    for _ in range(20):
        frames = world.draw(20)[np.repeat(np.arange(20), 10)]
        results.append(gate.drift(frames.x + world.random.normal(0, 0.1, frames.x.shape), logits=frames.z, alpha=0.02))
    assert {(result.counted, result.repeated) for result in results} <= {(20, 180), (19, 181)}
    assert sum(result.drifted for result in results) <= 2


@pytest.mark.parametrize(("each", "shared", "are_named"), [(4, 0.75, False), (12, 0.8, False), (6, 0.2, True)])
def test_several_items_of_each_subject_are_no_drift(each, shared, are_named):
    world, alarms, draws = World(dimensions=48, seed=each), np.zeros(2), 25
    index = world.index(500)
    for _ in range(draws):
        (val, val_groups), (new, groups) = (world.subjects([each] * size, shared) for size in (80, 40))
        val_groups, groups = (val_groups, groups) if are_named else (None, None)
        gate = Gate.calibrate(index, val.x, labels=val.y, logits=val.z, groups=val_groups, coverage=0.8)
        alarms += [test(new.x, logits=new.z, groups=groups).drifted for test in (gate.drift, gate.monitor().update)]
    assert alarms.max() <= binom.ppf(0.995, draws, 0.01 if are_named else 0.02)


def test_distinct_items_of_a_new_domain_are_drift_and_can_calibrate(watched):
    world, gate = watched
    new = world.draw(280)
    shifted = new.x + 4 * world.random.normal(size=32)
    result = gate.drift(shifted)
    assert (result.drifted, result.findings[0].signal, result.counted) == (True, "familiarity", 280)
    assert Gate.calibrate(gate.index, shifted, labels=new.y, logits=new.z, coverage=0.8).calibration.groups == 280


def test_it_says_what_moved(watched):
    world, gate = watched
    clean, mixed, narrow = world.draw(200), world.draw(170) + world.unseen(30), world.draw(200, [0, 1])
    assert not gate.drift(clean.x, logits=clean.z).drifted
    assert ("familiarity", "down") in moved(gate.drift(mixed.x))
    assert ("top_probability", "up") in moved(gate.drift(clean.x, logits=1.5 * clean.z))
    assert not gate.drift(clean.x).drifted
    result = gate.drift(narrow.x, logits=narrow.z)
    assert result.findings[0].signal == "class_mix"
    assert result.findings[0].after > 0.85


def test_a_tight_new_class_is_not_taken_for_one_item(watched):
    world, gate = watched
    new = 2 * world.centers[-1] + world.random.normal(size=(60, 32))
    result = gate.drift(new)
    assert result.drifted
    assert result.counted > 55


def test_batches_too_small_get_a_message(watched):
    world, gate = watched
    with pytest.raises(InputError, match="at least one row"):
        gate.drift(np.empty((0, 32)))
    with pytest.raises(InputError, match="20 items in 1 group is too small"):
        gate.drift(np.repeat(world.draw(1).x, 20, axis=0))
    with pytest.warns(InputWarning, match="gross drift"):
        gate.drift(world.draw(5).x)


def test_base_items_among_new_ones_are_left_out_as_in_calibration(watched):
    world, gate = watched
    batch = np.vstack([world.draw(200).x, gate.index.vectors[:100]])
    for result in (gate.drift(batch), gate.monitor().update(batch)):
        assert (result.drifted, result.counted, result.in_base_set) == (False, 200, 100)
    assert gate.monitor().update(batch[200:]).counted == 0
    with pytest.raises(InputError, match="is in the base set"):
        gate.drift(batch[200:])


def test_in_a_batch_of_bursts_stray_frames_count_once_too(watched):
    world, gate = watched
    frames = np.repeat(world.draw(20).x, 10, axis=0)
    frames += world.random.normal(size=frames.shape) * np.tile([0.05] * 8 + [0.6] * 2, 20)[:, None]
    monitor = gate.monitor()
    assert sum(monitor.update(frame[None]).counted for frame in frames) <= 22
    assert gate.drift(frames).counted <= 22


def test_a_huge_batch_is_sampled_throughout(watched, monkeypatch):
    world, gate = watched
    monkeypatch.setattr("embedding_density.gate.drift.batch.MAX_GROUPED", 300)
    batch = world.draw(1500) + world.unseen(1000)
    result = gate.drift(batch.x, logits=batch.z)
    assert (result.drifted, result.items, result.counted + result.repeated, result.unsampled) == (True, 2500, 300, 2200)
    assert np.median(list(map(int, result.examples["familiarity"].ids))) >= 1500


@pytest.fixture(scope="module")
def wide():
    world = World(10, 128, apart=11)
    return world, world.gate(500)


def test_a_uniform_foreign_kind_is_drift_and_frames_of_one_foreign_scene_are_not(wide):
    world, gate = wide
    ordinary, kind = world.draw(100).x, world.centers[-1]
    for spread, is_drift in ((0.3, True), (0.03, False)):
        batch = np.vstack([ordinary, kind + world.random.normal(0, spread, (20 if is_drift else 10, 128))])
        for result in (gate.drift(batch), gate.monitor().update(batch)):
            assert (result.drifted, result.counted) == (is_drift, 120 if is_drift else 101)
