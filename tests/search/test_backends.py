"""One suite for every search back end, with the real embedded Chroma and a real server on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import chromadb
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from servers import Served
from worlds import World

from embedding_density import Gate, Index, InputError
from embedding_density.index.index import unwrap
from embedding_density.search import chroma


@contextlib.contextmanager
def chroma_server(folder):
    program = shutil.which("chroma", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if not program:
        pytest.skip("Chroma's server (chroma) is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        program,
        "run",
        "--path",
        folder,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"ANONYMIZED_TELEMETRY": "False"})
    try:
        for _ in range(600):
            with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v2/heartbeat"):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with chroma_server(tmp_path_factory.mktemp("chroma")) as address:
        yield address


@pytest.fixture(params=["exact", "approximate", pytest.param("chroma", id="embedded"), "server"])
def search(request):
    if request.param == "chroma":
        request.getfixturevalue("with_embedded_chroma")
    return request.getfixturevalue("server") if request.param == "server" else request.param


def collection_of(index, server):
    client = chromadb.HttpClient(
        "127.0.0.1", int(server.rpartition(":")[2]), settings=chromadb.Settings(anonymized_telemetry=False)
    )
    return client.get_collection(f"embedding-density-{index.fingerprint}")


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("k", [1, 30, 700])
def test_neighbors_and_distances(search, metric, k):
    world = World()
    index, queries = world.index(700, metric=metric), world.draw(40).x
    found, true = index.search(queries, k, search=search), cdist(queries, index.vectors.astype(float), metric)
    np.testing.assert_allclose(found.distances, np.take_along_axis(true, found.rows, axis=1), atol=1e-5)
    assert (np.diff(found.distances) >= 0).all()
    assert (found.distances <= np.sort(true)[:, k - 1 : k] + 1e-5).mean() > 0.99


def test_many_copies_of_one_vector(search):
    distinct = np.random.default_rng(0).normal(size=(2, 8))
    found = Index.from_embeddings(np.repeat(distinct, 150, axis=0)).search(distinct, 300, search=search)
    # All of them, since with fewer an approximate search may fill up with the other vector's, and only by chance.
    assert found.rows.tolist() == [list(range(300)), [*range(150, 300), *range(150)]]
    assert (found.distances >= 0).all()


def test_a_gate_keeps_the_search_that_it_was_calibrated_with(search, tmp_path):
    world = World(seed=1)
    index, val, new = world.index(700, path=tmp_path / "index"), world.draw(300), world.draw(200)
    Gate.calibrate(index, val.x, labels=val.y, logits=val.z, search=search).save(tmp_path / "gate.json")
    gate, exact = Gate.load(tmp_path / "gate.json"), Gate.calibrate(index, val.x, labels=val.y, logits=val.z)
    assert (gate.predict(new.x, logits=new.z).accepted == exact.predict(new.x, logits=new.z).accepted).mean() > 0.98
    assert list(unwrap(gate.index)._searchers) == [search]


def test_a_fill_that_was_cut_short_goes_on(server, tmp_path):
    index = World(seed=2).index(300, path=tmp_path / "index")
    unwrap(index).searcher(server)
    collection_of(index, server).delete(list(map(str, range(100, 300))))
    assert Index.open(index.path).search(index.vectors[299], 1, search=server).rows.tolist() == [[299]]


def test_other_vectors_are_refused_until_a_refill(server, cli):
    world = World(seed=3)
    index, val = world.index(300, path="index"), world.draw(200).save("val.npz")
    assert cli("calibrate", "index", val, "-o", "gate.json", "--search", server).code == 0
    collection_of(index, server).upsert(list(map(str, range(300))), world.draw(300).x)
    assert cli("predict", "gate.json", val, "-o", "decisions.csv").refused("holds other vectors", "refill")
    assert cli("refill", "gate.json").code == 0
    assert cli("predict", "gate.json", val, "-o", "decisions.csv").code == 0


def test_a_server_that_goes_down_or_says_nothing(tmp_path, monkeypatch):
    index = World().index(50)
    with chroma_server(tmp_path) as address:
        unwrap(index).searcher(address)
    for gone in (index, World().index(50)):
        with pytest.raises(InputError, match=r"does not answer.*chroma run"):
            gone.search(index.vectors, 1, search=address)
    monkeypatch.setattr(chroma, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="timed out"):
        unwrap(index).searcher(f"http://127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize(
    ("search", "cause"), [("faiss", "must be exact"), ("http://me:secret@127.0.0.1:1", "no path or credentials")]
)
def test_unknown_searches(search, cause):
    with pytest.raises(InputError, match=cause):
        unwrap(World().index(50)).searcher(search)


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "chromadb", None)
    with pytest.raises(InputError, match=r"pip install \"\.\[chroma\]\""):
        unwrap(World().index(50)).searcher("chroma")


def test_an_outage_is_not_the_callers_fault(tmp_path, cli):
    world = World()
    new = world.draw(2)
    body = {"embeddings": new.x.tolist(), "logits": [new.z[0].tolist(), [None] * 6]}
    with contextlib.ExitStack() as chroma_runs:
        world.gate(search=chroma_runs.enter_context(chroma_server(tmp_path / "chroma"))).save("gate.json")
        with Served("gate.json") as server:
            assert [bool(row["problem"]) for row in server.http.post("/predict", json=body).json()] == [False, True]
            chroma_runs.close()
            answer = server.http.post("/predict", json=body)
            assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)
    assert cli("predict", "gate.json", new.save("new.npz"), "-o", "out.csv").refused("does not answer", code=4)
