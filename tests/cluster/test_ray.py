import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from own_models import CODE
from PIL import Image
from servers import free_ports, listening_addresses, ray_nodes, ray_workers, wait_until
from shards import as_webdataset, in_three
from worlds import COLORS, paint_folder, pixels_as_embeddings, read_csv

from embedding_density import Index, InputError, executor, on_ray
from embedding_density.cli import _with_ray_address
from embedding_density.cluster import connect
from embedding_density.cluster.resources import plan_workers
from embedding_density.index import build, store, writer
from embedding_density.index.index import unwrap


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = paint_folder(tmp_path_factory.mktemp("images"), 60, 0)
    (folder / "red/broken.png").write_text("junk")
    return folder


@pytest.fixture(scope="module")
def cluster(with_ray, s3_server):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            s3_server.environment | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2]))}
        ).items():
            patch.setenv(name, value)
        with ray_nodes([1, 1]) as nodes:
            yield nodes


def slowly(images):
    time.sleep(0.04 * len(images))
    return pixels_as_embeddings(images)


def assert_same(index, expected):
    assert index.ids.tolist() == expected.ids.tolist()
    assert index.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(index.vectors, expected.vectors, atol=0.02)


pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


def test_the_address_may_be_left_out():
    assert _with_ray_address(["--ray", "gate.json", "--ray", "-o", "--ray"]).count("--ray=local") == 3
    assert _with_ray_address(["--ray", "head:6379", "--ray", "auto"]).count("--ray") == 2


def test_workers_fit_the_nodes():
    head, large, with_gpus = {"GPU": 1}, {"CPU": 64}, {"CPU": 24, "GPU": 4}
    assert plan_workers([head, large, {"CPU": 6}], None) == (35, 2, 0, "cpu")
    assert plan_workers([head, large, with_gpus], None) == (4, 6, 1, "auto")
    assert plan_workers([large, with_gpus], "cpu") == (22, 4, 0, "cpu")


def test_a_cluster_that_is_not_there(with_ray, cli, images, monkeypatch):
    monkeypatch.setattr(connect, "_CONNECT_TIMEOUT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (*free_ports(1), silent.getsockname()[1]):
            assert cli("index", images, "-o", "index", "--ray", f"127.0.0.1:{port}").refused("does not answer", code=4)
    assert cli("index", images, "-o", "index", "--ray", "ray://127.0.0.1:10001").refused("HOST:PORT")
    assert not Path("index").exists()


def test_local_ray_stays_on_loopback_and_a_killed_driver_resumes_without_it(with_ray, images, tmp_path):
    script = (
        "import sys, test_ray, embedding_density as ed\n"
        "with ed.on_ray(): ed.Index.build(sys.argv[1], sys.argv[2], embedder=test_ray.slowly)"
    )
    path, environment = (
        tmp_path / "index",
        os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2]))},
    )
    driver = subprocess.Popen([sys.executable, "-c", script, images, path], env=environment)
    try:
        wait_until(lambda: store.has_commit(path) or driver.poll() is not None)
        addresses, started = listening_addresses(driver.pid), psutil.Process(driver.pid).children(recursive=True)
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in started)
    finally:
        driver.kill()
        driver.wait()
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    kept = len(store.Snapshot(path))
    resumed = Index.build(images, path, embedder=pixels_as_embeddings)
    assert addresses == {"127.0.0.1"}
    assert (0 < kept < 180, resumed.changes.added) == (True, 180 - kept)
    assert_same(resumed, Index.build(images, tmp_path / "local", embedder=pixels_as_embeddings))


def test_index_gives_what_a_local_run_gives(cluster, cli, images, small_embedder):
    outcome = cli("index", images, "-o", "spread", "--embedder", small_embedder, "--ray", cluster.address)
    assert (outcome.code, "180 added" in outcome.out, "1 unreadable" in outcome.out) == (0, True, True)
    assert_same(Index.open("spread"), Index.build(images, "local", embedder=small_embedder))


def test_shards_in_a_store_with_no_vector_written_by_the_driver(cluster, s3, images, tmp_path, monkeypatch):
    in_three(images, as_webdataset, tmp_path / "shards/{}.tar")
    source, expected = (
        s3.upload(tmp_path / "shards", "data/ray"),
        Index.build(tmp_path / "shards", tmp_path / "local", embedder=pixels_as_embeddings),
    )
    monkeypatch.setattr(writer, "LanceFragment", None)
    monkeypatch.setattr(writer, "_MAX_SMALL_FRAGMENTS", 4)
    with on_ray(cluster.address):
        spread = Index.build(source, "s3://data/ray.index", embedder=pixels_as_embeddings)
    assert spread.fingerprint == expected.fingerprint
    assert len(store.Snapshot(spread.path).dataset.get_fragments()) == 1


def test_texts(cluster, tmp_path):
    def embed(texts):
        return np.array([[text.count(letter) + 1.0 for letter in "e0123456789"] for text in texts])

    texts = [f"where is parcel {number}" for number in range(40)]
    with on_ray(cluster.address):
        spread = Index.build(texts, tmp_path / "spread", embedder=embed)
    assert_same(spread, Index.build(texts, tmp_path / "local", embedder=embed))
    assert unwrap(spread).contents([39])[0].value == "where is parcel 39"


@pytest.mark.skipif(sys.platform != "linux", reason="/proc is not there")
def test_workers_that_cannot_see_the_files(cluster, images, tmp_path, monkeypatch):
    # Each process finds its own working folder at this path, as each machine finds its own disk.
    monkeypatch.chdir(images)
    unseen = [f"/proc/self/cwd/red/0-{number:03}.png" for number in range(9)]
    with on_ray(cluster.address), pytest.raises(InputError, match=r"A worker cannot read .*0-000\.png"):
        Index.build(unseen, tmp_path / "index", embedder=pixels_as_embeddings)
    monkeypatch.chdir(tmp_path)
    with on_ray(cluster.address), pytest.raises(InputError, match="A worker cannot see the index"):
        Index.build(images, "/proc/self/cwd/index", embedder=pixels_as_embeddings)
    assert not (tmp_path / "index").exists()


def test_a_datasets_broken_file_has_the_same_problem_as_in_a_local_run(cluster, images, tmp_path):
    class Pictures:
        def __len__(self):
            return 3

        def __getitem__(self, position):
            return Image.open(images / "red" / ("broken.png" if position == 1 else f"0-00{position}.png"))

    local = Index.build(Pictures(), tmp_path / "local", embedder=pixels_as_embeddings)
    with on_ray(cluster.address):
        spread = Index.build(Pictures(), tmp_path / "spread", embedder=pixels_as_embeddings)
    assert "broken.png" in spread.changes.unreadable["1"]
    assert spread.changes == local.changes
    assert Index.build(Pictures(), tmp_path / "local", embedder=pixels_as_embeddings).changes.unchanged == 2


def test_a_piece_that_kills_every_worker_ends_the_run(cluster):
    with on_ray(cluster.address), pytest.raises(InputError, match="3 died in turn"):
        list(executor.map_tasks(os._exit, [1]))


def after_each_commit(monkeypatch, *actions):
    commit, left = build._Update._commit, list(actions)
    monkeypatch.setattr(build, "_SECONDS_BETWEEN_COMMITS", 0)
    monkeypatch.setattr(build._Update, "_commit", lambda *arguments: (commit(*arguments), left and left.pop(0)()))
    return left


def test_a_killed_worker_and_a_lost_node_cost_nothing(cluster, images, tmp_path, monkeypatch):
    expected = Index.build(images, tmp_path / "local", embedder=pixels_as_embeddings)
    left = after_each_commit(
        monkeypatch,
        lambda: ray_workers()[0].kill(),
        *[lambda: None] * 3,
        lambda: cluster.remove_node(next(iter(cluster.worker_nodes))),
    )
    with on_ray(cluster.address):
        spread = Index.build(images, tmp_path / "spread", embedder=slowly)
    assert (left, spread.fingerprint) == ([], expected.fingerprint)


def test_predict_with_the_users_own_file_as_both_models(cluster, images, cli):
    Path("model.py").write_text(CODE)
    Path("names.txt").write_text("\n".join(COLORS))
    classifier, embedder = ("--classifier", "model.py:load"), ("--embedder", "model.py:backbone")
    assert cli("index", images, "-o", "index", *embedder).code == 0
    val = paint_folder(Path("val"), 50, 1)
    assert cli("calibrate", "index", val, "-o", "gate.json", *classifier, "--class-names", "names.txt").code == 0
    (val / "empty.png").touch()
    cli("predict", "gate.json", val, "-o", "local.csv", *classifier)
    assert cli("predict", "gate.json", val, "-o", "ray.csv", *classifier, "--ray", cluster.address).code == 0
    for row, expected in zip(read_csv("ray.csv"), read_csv("local.csv"), strict=True):
        assert all(row[name] == expected[name] for name in ("id", "prediction", "problem", "digest"))
        assert float(row["confidence"] or 0) == pytest.approx(float(expected["confidence"] or 0), abs=1e-3)
