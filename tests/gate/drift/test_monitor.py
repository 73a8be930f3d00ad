import numpy as np
import pytest
from scipy.stats import binom
from worlds import World

from embedding_density import InputError
from embedding_density.gate.drift import monitor as monitor_module
from embedding_density.gate.drift.martingale import Martingale, Ranker
from embedding_density.index import embed


@pytest.fixture(scope="module")
def watched():
    world = World(apart=5)
    return world, world.gate(400)


def feed(monitor, sample, step=100):
    return [
        monitor.update(sample.x[at : at + step], logits=sample.z[at : at + step])
        for at in range(0, len(sample.x), step)
    ][-1]


def play(reference, stream, random, parts=1):
    martingale, bins = Martingale.fresh(len(reference)), Ranker(reference).bins(stream, random.random(len(stream)))
    for part in np.array_split(bins, parts):
        martingale.update(part)
    return martingale


@pytest.mark.parametrize("levels", [2, 10**9], ids=["a flag", "a score"])
def test_a_small_reference_and_a_long_stream_keep_to_alpha(levels):
    random, streams = np.random.default_rng(0), 100
    peaks = [play(*np.split(random.integers(0, levels, 8050), [50]), random).log_peak for _ in range(streams)]
    assert (np.exp(peaks) >= 1 / 0.1).sum() <= binom.ppf(0.99, streams, 0.1)


def test_every_bet_is_fair():
    """Over the next item's bins, at their exact odds, the wealth is expected to stay as it is."""
    random = np.random.default_rng(0)
    martingale = play(random.random(130), random.random(300) ** 2, random)
    after = [np.exp(martingale.model_copy()._update_batch(np.array([number]))[0]) for number in range(100)]
    now = np.exp(martingale.log_wealth).sum() + (1 + 300 / 1000) ** -0.3
    assert np.average(after, weights=martingale.counts) == pytest.approx(now)


def test_bets_do_not_depend_on_how_the_stream_is_cut():
    reference, stream = np.split(np.random.default_rng(0).random(3200), [200])
    whole, cut = (play(reference, stream, np.random.default_rng(1), parts) for parts in (1, 77))
    assert cut.log_wealth == pytest.approx(whole.log_wealth)


def test_an_alarm_rises_and_stays_until_reset(watched):
    world, gate = watched
    monitor = gate.monitor()
    assert not feed(monitor, world.draw(3000)).drifted
    result = feed(monitor, world.unseen(100))
    assert (result.drifted, result.findings[0].moved) == (True, True)
    assert 3090 < result.alarm_at == result.stream_items <= 3100
    assert feed(monitor, world.draw(1000)).drifted
    monitor.reset()
    assert not feed(monitor, world.draw(500)).drifted


@pytest.mark.parametrize("change", ["logits", "classes"])
def test_changes_that_distance_cannot_see(watched, change):
    world, gate = watched
    monitor, new = gate.monitor(), world.draw(600, None if change == "logits" else [0, 1])
    feed(monitor, world.draw(1000))
    new.z *= 1.5 if change == "logits" else 1
    assert feed(monitor, new).drifted


def test_items_sorted_by_class_are_not_drift(watched):
    world, gate = watched
    sample = world.draw(2000)
    assert not feed(gate.monitor(), sample[np.argsort(sample.y)], step=2000).drifted


def test_repeats_and_frames_count_once_across_runs(watched, tmp_path):
    world, gate = watched
    sample, state = world.draw(300), tmp_path / "state"
    gate.monitor(state=state).update(sample.x, logits=sample.z)
    for again in (sample.x[::-1], sample.x + world.random.normal(0, 0.05, sample.x.shape)):
        result = gate.monitor(state=state).update(again)
        assert (result.counted, result.repeated, result.stream_items) == (0, 300, 300)


def test_a_state_file_gives_what_one_long_run_does_and_stays_bounded(watched, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor_module, "KEY_WINDOW", 1000)
    world, gate = watched
    held, sizes = gate.monitor(), []
    for _ in range(4):
        sample = world.draw(1450) + world.unseen(50)
        result = feed(gate.monitor(state=tmp_path / "state"), sample, 1500)
        assert result.to_dict() == feed(held, sample, 1500).to_dict()
        sizes.append((tmp_path / "state").stat().st_size)
    assert sizes[-1] < 1.02 * sizes[0]


def test_a_run_that_dies_while_saving_loses_nothing(watched, tmp_path, monkeypatch):
    world, gate = watched
    monitor, second = gate.monitor(state=tmp_path / "state"), world.draw(100)
    feed(monitor, world.draw(100))

    def die(descriptor):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("os.fsync", die)
        with pytest.raises(KeyboardInterrupt):
            feed(monitor, second)
    assert feed(gate.monitor(state=tmp_path / "state"), second).stream_items == 200


def test_a_damaged_or_foreign_state_is_refused_and_kept(watched, tmp_path):
    world, gate = watched
    path = tmp_path / "state"
    feed(gate.monitor(state=path), world.draw(100))
    with pytest.raises(InputError, match="belongs to the gate"):
        world.gate().monitor(state=path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-50], whole.replace(b'"counted":100', b'"counted":900'), b"[1]"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            gate.monitor(state=path)
        assert path.read_bytes() == damaged


def test_one_update_in_many_chunks_counts_and_shuffles_as_a_whole(watched, monkeypatch):
    world, gate = watched
    distinct = world.draw(900)
    stream = distinct[np.argsort(distinct.y)] + distinct
    whole = gate.monitor().update(stream.x, logits=stream.z)
    monkeypatch.setattr(embed, "CHUNK", 100)
    monkeypatch.setattr(monitor_module, "KEY_WINDOW", 50)
    monkeypatch.setattr(monitor_module, "ROW_WINDOW", 50)
    chunked = gate.monitor().update(stream.x, logits=stream.z)
    assert (chunked.drifted, chunked.counted, chunked.repeated) == (False, 900, 900)
    assert chunked.p_value == pytest.approx(whole.p_value)
    assert chunked.signals["support"] == pytest.approx(whole.signals["support"][-50:], abs=1e-4)
