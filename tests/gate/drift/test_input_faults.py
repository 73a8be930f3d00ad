"""A stuck input, and a rise in unreadable items, in batches and in streams."""

import numpy as np
import pytest
from worlds import World

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


@pytest.fixture(scope="module")
def watched():
    world = World(dimensions=64, apart=6)
    return world, world.gate(600)


def moved_in_each_way(gate, x):
    """The signals that moved in a batch, in a stream of one call, and in one of many."""
    monitor = gate.monitor()
    for part in np.array_split(x, len(x) // 10):
        streamed = monitor.update(part)
    results = (gate.drift(x), gate.monitor().update(x), streamed)
    assert all(result.drifted == any(found.moved for found in result.findings) for result in results)
    return [{found.signal for found in result.findings if found.moved} for result in results]


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("is_black", [True, False], ids=["black", "frozen"])
@pytest.mark.parametrize("clean", [0, 200])
def test_a_stuck_camera_is_named(watched, noise, is_black, clean):
    world, gate = watched
    frame = world.random.normal(0, 2, 64) if is_black else world.draw(1).x
    x = np.vstack([world.draw(clean).x, frame + world.random.normal(0, noise, (150, 64))])
    assert moved_in_each_way(gate, x) == [{"stuck_input"}] * 3


def test_a_camera_that_is_stuck_on_a_base_item_is_named(watched):
    world, gate = watched
    x = np.vstack([world.draw(100).x, gate.index.vectors[np.zeros(100, int)]])
    assert moved_in_each_way(gate, x) == [{"stuck_input"}] * 3


def test_bursts_are_no_stuck_input(watched):
    world, gate = watched
    assert moved_in_each_way(gate, world.subjects([10] * 25, 0.99)[0].x) == [set()] * 3


def test_one_tight_class_is_no_stuck_input():
    world = World(dimensions=64, apart=25)
    for moved in moved_in_each_way(world.gate(), world.draw(200, [0]).x):
        assert "stuck_input" not in moved


def test_an_item_as_popular_as_at_calibration_is_no_stuck_input(watched):
    world, usual = watched
    favorite = world.draw(1)[np.zeros(300, int)]
    val, new = favorite + world.draw(700), (favorite + world.draw(700))[world.random.permutation(1000)[:400]]
    gate = type(usual).calibrate(usual.index, val.x, labels=val.y, logits=val.z)
    assert moved_in_each_way(gate, new.x) == [set()] * 3
    assert usual.drift(new.x).findings[0].signal == "stuck_input"


@pytest.mark.parametrize(("every", "expected"), [(100, set()), (5, {"unreadable"})])
def test_a_rise_in_unreadable_items_is_named(watched, every, expected):
    world, gate = watched
    x = world.draw(300).x
    x[::every] = np.nan
    assert moved_in_each_way(gate, x) == [expected] * 3


def test_a_batch_with_nothing_readable_is_an_alarm(watched, cli):
    watched[1].save("gate.json")
    np.save("dead.npy", np.full((50, 64), np.nan))
    for stream in ((), ("--state", "state")):
        ran = cli("drift", "gate.json", "dead.npy", *stream, "--report", "page.html")
        assert (ran.code, "100.0% of the items are unreadable" in ran.out) == (3, True)
