"""What is particular to approximate search. test_backends.py has what all back ends share."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from worlds import World

from embedding_density import Gate, Index, InputError, InputWarning, drop_snapshots
from embedding_density.gate.calibration import calibrate
from embedding_density.index.index import unwrap
from embedding_density.search.approximate import build


@pytest.fixture(autouse=True)
def as_for_a_large_base_set(monkeypatch):
    monkeypatch.setattr(build, "_MIN_ROWS_PROBED", 0)


def search(index, queries, k=30):
    return index.search(queries, k, search="approximate")


def recall(index, queries):
    pairs = zip(index.search(queries, 30).rows, search(index, queries).rows, strict=True)
    return np.mean([np.isin(*pair).mean() for pair in pairs])


def settings(index):
    return unwrap(index).searcher("approximate").settings


def test_it_probes_as_many_partitions_as_the_recall_takes():
    probed = []
    for world in (World(classes=40, apart=12), World(apart=0)):
        index = world.index(5000)
        assert recall(index, world.draw(200).x) > 0.9
        assert recall(index, world.unseen(200).x) > 0.6
        probed.append(settings(index).probes / settings(index).partitions)
    assert probed[0] < 0.3 < probed[1]


def test_distances_are_exact_and_depend_on_neither_k_nor_the_batch(monkeypatch):
    monkeypatch.setattr(build, "_SLAB_BYTES", 64 * 700)
    world = World(classes=40, apart=8)
    index, queries = world.index(3000), world.draw(300).x
    found, true = search(index, queries), index.search(queries, 30)
    same = found.rows == true.rows
    assert same.mean() > 0.6
    assert (found.distances[same] == true.distances[same]).all()
    assert (search(index, queries, 100).rows[:, :30] == found.rows).all()
    with ThreadPoolExecutor(4) as pool:
        assert (
            np.vstack(list(pool.map(lambda query: search(index, query).rows, queries[:40]))) == found.rows[:40]
        ).all()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("base", [[[1, 2]], [[1], [-1], [2]], [[1, 2, 3]] * 300, np.eye(5)], ids=len)
def test_degenerate_base_sets(base, metric):
    index = Index.from_embeddings(base, metric=metric)
    found, true = search(index, base[:2], len(base)), index.search(base[:2], len(base))
    assert (found.rows.tolist(), found.distances.tolist()) == (true.rows.tolist(), true.distances.tolist())


def test_vectors_that_are_too_close_for_8_bits_are_reported():
    random = np.random.default_rng(0)
    index = Index.from_embeddings(1000 * random.normal(size=8) + random.normal(size=(2000, 8)), metric="euclidean")
    with pytest.warns(InputWarning, match="too close for 8 bits"):
        search(index, index.vectors[:1])


def test_a_gate_outlives_updates_and_is_exported_with_its_search(cli):
    world = World(classes=40, apart=8)
    base, new = world.draw(2000), world.draw(100)
    assert cli("index", base.save("base.npz"), "-o", "index").code == 0
    assert (
        cli("calibrate", "index", world.draw(400).save("val.npz"), "-o", "gate.json", "--search", "approximate").code
        == 0
    )
    assert json.loads(cli("info", "gate.json", "--json").out)["search_recall"] > 0.95
    expected = new.predict(Gate.load("gate.json"))
    assert cli("index", base[500:].save("base.npz"), "-o", "index", "--prune").code == 0
    search(Index.open("index"), new.x)
    assert cli("export", "gate.json", "-o", "shipped").err == ""
    gate = Gate.load("gate.json")
    assert (new.predict(gate).confidence == expected.confidence).all()
    assert "vectors" not in vars(unwrap(gate.index))
    drop_snapshots("index", force=True)
    assert [folder.name for folder in Path("index/approximate").iterdir()] == [Index.open("index").fingerprint]
    shutil.rmtree("index")
    assert (new.predict(Gate.load("shipped/gate.json")).confidence == expected.confidence).all()


def test_a_gate_refuses_another_build_and_a_damaged_one(tmp_path):
    world, file = World(), tmp_path / "gate.json"
    world.gate(search="approximate").save(file)
    path, new = Gate.load(file).index.path, world.draw(3)
    shutil.rmtree(next(path.glob("approximate/*/vectors.lance/_indices")))
    with pytest.raises(InputError, match="delete that folder and calibrate again"):
        new.predict(Gate.load(file))
    shutil.rmtree(path / "approximate")
    for _ in range(2):
        with pytest.raises(InputError, match="no longer in"):
            Gate.load(file)
        search(Index.open(path), new.x)


def test_a_build_goes_on_after_kills(tmp_path):
    world = World()
    index = world.index(2000, path=tmp_path / "index")
    script = """if True:
        import os, signal, sys, lance
        from contextlib import contextmanager
        from embedding_density import Index, progress
        from embedding_density.search.approximate import build

        @contextmanager
        def track(activity, total, unit=""):
            print(activity, total, flush=True)
            yield lambda _: activity.startswith(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)

        progress.track, build._SLAB_BYTES = track, 64 * 500
        Index.open(sys.argv[1]).search([1.0] * 32, search="approximate")
    """
    for stage, left in (("Copying", 2000), ("Partitioning", 1500)):
        ran = subprocess.run([sys.executable, "-c", script, index.path, stage], capture_output=True, text=True)
        assert (ran.returncode, ran.stdout.splitlines()[0]) == (-9, f"Copying the vectors {left}")
    assert recall(index, world.draw(100).x) > 0.9


def test_from_s3(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_SAMPLE_SIZE", 10)
    world = World(seed=4)
    gate, new = (
        world.gate(200, world.index(300, path="s3://data/approximate.index"), search="approximate"),
        world.draw(5),
    )
    gate.save(tmp_path / "gate.json")
    gate.export(tmp_path / "shipped")
    for file in ("gate.json", "shipped/gate.json"):
        assert (new.predict(Gate.load(tmp_path / file)).confidence == new.predict(gate).confidence).all()
    Index.build(world.draw(100).x, str(gate.index.path), add=True)
    drop_snapshots(str(gate.index.path), force=True)
    assert not any(entry.is_file for entry in unwrap(gate.index).approximate_folder.listing(recursive=True))


def test_calibrate_suggests_it_for_a_large_base_set(monkeypatch):
    assert World().gate().spec.notes == []
    monkeypatch.setattr(calibrate, "_MIN_VALUES_TO_APPROXIMATE", 1500 * 32)
    with pytest.warns(InputWarning, match='search="approximate"'):
        World().gate()
