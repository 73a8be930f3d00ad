import io
import json
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import MARKUP
from servers import TOKEN, Served, listening_addresses, wait_until
from worlds import World, paint_splits

from embedding_density import Gate, Index
from embedding_density.gate.decisions import Decisions
from embedding_density.gate.gate import pipeline_of
from embedding_density.serve import responses


@pytest.fixture(scope="module")
def job(tmp_path_factory, small_embedder, color_classifier):
    folder = paint_splits(tmp_path_factory.mktemp("served"), train=30, val=40, new=12)
    for file in (folder / "train/red").iterdir():
        file.rename(file.with_name(f"{MARKUP} & #{file.name}"))
    index = Index.build(folder / "train", folder / "index", embedder=small_embedder)
    Gate.calibrate(index, folder / "val", classifier=color_classifier, coverage=0.7).save(folder / "gate.json")
    return folder


@pytest.fixture(scope="module")
def server(job):
    with Served(job / "gate.json", "--max-megabytes", 2, "--max-items", 300, "--max-queue", 40, wait=False) as served:
        served.first_health = served.http.get("/health")
        wait_until(lambda: served.http.get("/health").is_success)
        yield served


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    """A gate that takes embeddings and logits, and the world that they come from."""
    world, path = World(), tmp_path_factory.mktemp("arrays") / "gate.json"
    world.gate().save(path)
    return world, path


def upload(*files):
    return [("files", (file.name, file.read_bytes())) for file in files]


def images(job):
    return sorted(job.glob("new/*/*"))


def body(sample):
    return {"embeddings": sample.x.tolist(), "logits": sample.z.tolist()}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return "any name", file.getvalue()


def assert_same(rows, decisions):
    for row, expected in zip(rows, decisions, strict=True):
        assert list(row) == list(Decisions.COLUMNS) == list(responses.Decision.model_validate(row).model_dump())[:-1]
        for name in ("prediction", "accepted", "reason", "nearest", "suggested_label", "gate"):
            assert row[name] == expected[name]
        assert row["confidence"] == pytest.approx(expected["confidence"], abs=0.05)


def raw(server, head, content=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), 30)
    connection.sendall(f"POST /predict HTTP/1.1\r\nHost: localhost\r\n{head}".encode() + content)
    return connection


def slow_files():
    """Enough work for a second or two."""
    encoded = io.BytesIO()
    Image.new("RGB", (1400, 1400), "red").save(encoded, "PNG")
    return [("files", ("large.png", encoded.getvalue().ljust(30_000)))] * 33


def test_it_listens_on_loopback_before_it_is_ready(server):
    assert (server.first_health.status_code, server.first_health.headers["retry-after"]) == (503, "1")
    assert listening_addresses(server.process.pid) == {"127.0.0.1"}


def test_it_decides_as_the_gate_does_and_a_broken_upload_fails_alone(server, job):
    broken = [("files", ("empty.png", b"")), ("files", ("näme.jpg", b"text"))]
    rows = server.http.post("/predict", files=[*upload(*images(job)), *broken]).json()
    assert_same(rows[:-2], Gate.load(job / "gate.json").predict(images(job)))
    assert [row["id"] for row in rows] == [*(file.name for file in images(job)), "empty.png", "näme.jpg"]
    assert [(row["reason"], row["confidence"], bool(row["problem"])) for row in rows[-2:]] == [
        ("unreadable", None, True)
    ] * 2


def test_requests_that_arrive_together_share_a_batch_and_get_their_own_rows(server, job):
    before = server.metric("batch_requests_count")
    with ThreadPoolExecutor(37) as pool:
        pool.submit(server.http.post, "/predict", files=slow_files())
        rows = list(pool.map(lambda file: server.http.post("/predict", files=upload(file)).json()[0], images(job)))
    assert_same(rows, Gate.load(job / "gate.json").predict(images(job)))
    assert server.metric("batch_requests_count") - before < 30


def test_outputs_can_come_with_the_images(server, job):
    files, gate = images(job)[:2], Gate.load(job / "gate.json")
    classifier = pipeline_of(gate).classifier
    logits = classifier.run([classifier.prepare(Image.open(file)) for file in files]).round(2).tolist()

    def post(logits):
        return server.http.post(
            "/predict", files=upload(*files), data={"logits": json.dumps(logits), "ids": ["a", "b"]}
        )

    rows = post(logits).json()
    assert_same(rows, gate.predict(files, logits=logits))
    assert [(row["id"], row["prediction"]) for row in rows] == [("a", "blue"), ("b", "blue")]
    refused = post([[0, 0, 9], [0, 9, 0]])
    assert (refused.status_code, "not those of the classifier" in refused.text) == (422, True)


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "i1"])
def test_matrices_can_come_as_npy_files(server, job, dtype):
    x, z = (np.random.default_rng(0).normal(0, 9, (5, width)).astype(dtype, order="F") for width in (32, 3))
    rows = server.http.post("/predict", files={"embeddings": npy(x), "logits": npy(z)}).json()
    expected = Gate.load(job / "gate.json").predict(x, logits=z)
    assert_same(rows, expected)
    assert [row["confidence"] for row in rows] == expected.confidence.tolist()


def test_a_faulty_request_does_not_fail_those_in_its_batch(server):
    def ask(prediction):
        body = {"embeddings": [[1] * 32], "logits": [[1, 2, 3]], "predictions": [prediction]}
        return server.http.post("/predict", json=body).status_code

    with ThreadPoolExecutor(9) as pool:
        pool.submit(server.http.post, "/predict", files=slow_files())
        time.sleep(0.2)
        assert list(pool.map(ask, ["red", "no class"] * 4)) == [200, 422] * 4


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({}, 415, "multipart"),
        ({"content": b"{", "headers": {"content-type": "application/json"}}, 400, "not valid JSON"),
        ({"content": b"[" * 100_000, "headers": {"content-type": "application/json"}}, 400, "not valid JSON"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": b"--b\r\nbad header\r\n", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            400,
            "malformed",
        ),
        ({"content": b"--b\r\n\r\ncut", "headers": {"content-type": "multipart/form-data; boundary=b"}}, 400, "ends"),
        ({"json": []}, 422, "JSON object"),
        ({"json": {}}, 422, "exactly one"),
        ({"json": {"files": ["/etc/hostname"]}}, 422, "multipart only"),
        ({"files": {"files": (None, "/etc/hostname")}}, 422, "no path or URL"),
        ({"files": {"file": ("a.png", b"x")}}, 422, "'files'"),
        ({"json": {"texts": ["/etc/hostname"]}}, 422, "reads images"),
        ({"json": {"embeddings": [[1] * 32], "predictions": "table.csv"}}, 422, "'predictions' is wrong"),
        ({"json": {"embeddings": [[1] * 32]}}, 422, "needs the classifier's predictions"),
        ({"json": {"embeddings": [[1, 2]], "logits": [[1, 2, 3]]}}, 422, "2 dimensions"),
        ({"json": {"embeddings": [[1] * 32, [1]], "logits": [[1, 2, 3]]}}, 422, "array of numbers"),
        ({"json": {"embeddings": [[1] * 32], "logits": [[1, 2]]}}, 422, "2 outputs"),
        ({"json": {"embeddings": [[1] * 32], "logits": [[1, 2, 3]] * 2}}, 422, "one row for each"),
        ({"content": b"[" + b"[]," * 600_000, "headers": {"content-type": "application/json"}}, 400, "not valid JSON"),
        ({"json": {"embeddings": [["x"] * 300_000]}}, 422, "'embeddings.0.0' is wrong"),
        ({"content": b'{"ids": ["\\ud83d"]}', "headers": {"content-type": "application/json"}}, 422, "'ids.0"),
        ({"json": {"embeddings": [[1] * 32], "logits": [[1, 2, 3]], "predictions": ["9" * 4000]}}, 422, "no column"),
        ({"files": {"embeddings": ("x.npy", npy(np.ones((2, 32)))[1][:-1])}}, 400, "not a whole .npy"),
        ({"files": {"embeddings": npy(np.array([[{}]]))}}, 400, "not a whole .npy"),
        ({"files": {"embeddings": npy([["a"] * 32])}}, 422, "array of numbers"),
        ({"files": {"embeddings": npy(np.empty((0, 2**60), "f4"))}}, 422, "empty array"),
        ({"files": {"embeddings": npy(np.ones(32))}}, 422, "shape is (32,)"),
        ({"files": [("embeddings", npy(np.ones((1, 32)))), *[("logits", npy([[1, 2, 3]]))] * 2]}, 422, "2 times"),
        ({"files": {"embeddings": npy(np.ones((301, 1)))}}, 413, "300 items"),
        ({"json": {"embeddings": [[1]] * 301}}, 413, "300 items"),
        ({"files": [("files", ("a", b"x"))] * 301}, 413, "300 items"),
        ({"files": {"files": ("a", bytes(3_000_000))}}, 413, "2 MB"),
    ],
)
def test_a_bad_request_is_told_its_cause(server, request_, status, cause):
    answer = server.http.post("/predict", **request_)
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


_ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=4)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | _ANY_TEXT, lambda inner: st.lists(inner, max_size=3)
)


@given(
    st.dictionaries(st.sampled_from(["embeddings", "ids", "logits", "probabilities", "predictions", "texts"]), _VALUES)
)
def test_no_body_gives_a_500(server, fields):
    content = json.dumps({"embeddings": [[1] * 32], "logits": [[1, 2, 3]]} | fields)
    assert server.http.post("/predict", content=content, headers={"content-type": "application/json"}).status_code < 500


def test_a_large_body_is_refused_before_it_comes(server):
    with raw(server, "Content-Type: application/json\r\nContent-Length: 9000000000\r\n\r\n") as stated:
        assert stated.recv(12) == b"HTTP/1.1 413"
    chunk = b"10000\r\n" + bytes(0x10000) + b"\r\n"
    with raw(server, "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n", chunk * 40) as endless:
        assert endless.recv(12) == b"HTTP/1.1 413"


def test_a_client_that_closes_after_one_request_still_reads_its_refusal(server):
    head = "Connection: close\r\nContent-Type: application/json\r\nContent-Length: 30000000\r\n\r\n"
    with raw(server, head, bytes(30_000_000)) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_work_stops_when_its_client_hangs_up(server, job):
    before = server.metric("batch_requests_count")
    with pytest.raises(httpx.TimeoutException):
        server.http.post("/predict", files=slow_files() + slow_files()[:20], timeout=httpx.Timeout(60, read=0.1))
    assert server.http.post("/predict", files=upload(images(job)[0])).is_success
    assert server.metric("batch_requests_count") - before == 1


def test_stalled_clients_block_nobody_and_are_dropped(server, job):
    stalled = [raw(server, "Content-Type: application/json\r\nContent-Length: 99\r\n\r\n{") for _ in range(60)]
    silent = raw(server, "Content-Ty")
    assert server.http.post("/predict", files=upload(images(job)[0])).is_success
    assert {connection.recv(12) for connection in stalled} == {b"HTTP/1.1 408"}
    assert silent.recv(12) == b""


def refusal_among(connections):
    heads = (each.recv(400, socket.MSG_PEEK) for each in select.select(connections, [], [], 0)[0])
    return next((head for head in heads if head.startswith(b"HTTP/1.1 503")), None)


def test_overload_gets_503_and_those_who_hang_up_leave_the_queue(server, job):
    waiting = server.http.build_request("POST", "/predict", files=slow_files())
    head = f"Content-Type: {waiting.headers['content-type']}\r\nContent-Length: {len(waiting.read())}\r\n\r\n"
    before = server.metric("batch_requests_count")
    connections = [raw(server, head, waiting.read()) for _ in range(14)]
    assert wait_until(lambda: refusal_among(connections))  # by their bytes
    small = json.dumps({"embeddings": [[1] * 32], "logits": [[1, 2, 3]]})
    head = f"Content-Type: application/json\r\nContent-Length: {len(small)}\r\n\r\n"
    connections += [raw(server, head, small.encode()) for _ in range(45)]
    assert b"retry-after: 1" in wait_until(lambda: refusal_among(connections[14:]))  # by their number
    for connection in connections:
        connection.close()
    wait_until(lambda: server.metric("queue_depth") == 0)
    assert server.http.post("/predict", files=upload(images(job)[0])).is_success
    assert server.metric("batch_requests_count") - before <= 5


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"origin": "http://localhost:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_a_foreign_page_is_refused(server, headers):
    for answer in (server.http.get("/drift", headers=headers), server.http.post("/predict", headers=headers)):
        assert answer.status_code == 403
        assert "access-control-allow-origin" not in answer.headers


def test_only_base_items_can_be_looked_at(server, job):
    assert Image.open(io.BytesIO(server.http.get("/base", params={"id": "blue/0-000.png"}).content)).size == (128, 128)
    for path in ("../new/blue/2-000.png", job / "train/blue/0-000.png"):
        assert server.http.get("/base", params={"id": str(path)}).status_code == 404


def test_openapi_describes_every_route(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/", "/predict", "/health", "/drift", "/drift/reset", "/metrics", "/base"}
    assert "files" in paths["/predict"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]


def test_sigterm_finishes_the_requests_in_hand(job):
    with Served(job / "gate.json") as served, ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(served.http.post, "/predict", files=slow_files()) for _ in range(3)]
        wait_until(lambda: served.metric("queue_depth") == 2)
        served.process.send_signal(signal.SIGTERM)
        assert [len(answer.result().json()) for answer in asked] == [33] * 3
        assert served.process.wait(60) == 0


def test_drift_outlasts_a_restart_and_a_token_guards_it(arrays, tmp_path):
    (world, gate), state = arrays, tmp_path / "state"
    with Served(gate, "--state", state) as served:
        ordinary = world.draw(300)
        rows = served.http.post("/predict", json=body(ordinary)).json()
        assert_same(rows, Gate.load(gate).predict(ordinary.x, logits=ordinary.z))
        assert served.metric('decisions_total{reason="accepted"}') == sum(row["accepted"] for row in rows)
        assert (served.metric("drifted"), served.metric("drift_items"), served.metric("request_seconds_count")) == (
            0,
            300,
            1,
        )
        assert served.metric("estimated_accuracy") == pytest.approx(ordinary.correct.mean(), abs=0.04)
        served.http.post("/predict", json=body(world.unseen(300)))
    with Served(gate, "--state", state, token=TOKEN) as served:
        for path in ("/drift", "/metrics", "/base?id=0"):
            assert served.http.get(path, headers={"authorization": "Bearer wrong"}).status_code == 401
        assert served.http.post("/predict", json=body(ordinary)).status_code == 401
        served.http.headers.update({"authorization": f"Bearer {TOKEN}", "host": "gate.example"})
        stream = responses.Stream.model_validate(served.http.get("/drift").json())
        assert (stream.drifted, stream.findings[0].moved) == (True, True)
        assert 590 <= stream.stream_items <= 600
        assert stream.estimated_error_range[1] > stream.estimated_error > 0.3
        cleared = served.http.post("/drift/reset").json()
        assert (cleared["drifted"], cleared["estimated_error"]) == (False, None)
        assert TOKEN not in served.log


def test_named_groups_a_stuck_input_and_unreadable_items_reach_the_monitor(arrays):
    world, gate = arrays

    def moved(served):
        return [found["signal"] for found in served.http.get("/drift").json()["findings"] if found["moved"]]

    with Served(gate) as served:
        rows = served.http.post("/predict", json=body(world.draw(60)) | {"groups": [7, "b", "c"] * 20}).json()
        assert [row["group"] for row in rows[:3]] == ["7", "b", "c"]
        assert (served.http.get("/drift").json()["stream_items"], moved(served)) == (3, [])
        frozen = body(world.draw(1)[np.zeros(10, int)])
        for _ in range(10):
            served.http.post("/predict", json=frozen)
        assert moved(served) == ["stuck_input"]
        served.http.post("/drift/reset")
        served.http.post("/predict", json=body(world.draw(30)) | {"embeddings": [[None] * 32] * 30})
        assert moved(served) == ["unreadable"]


def test_what_cannot_be_served_is_refused(cli, arrays, monkeypatch, tmp_path):
    gate = arrays[1]
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert cli("serve", gate, "--host", "0.0.0.0").refused("needs a token")
    assert cli("serve", "missing.json").refused("does not exist")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli("serve", gate, "--port", taken.getsockname()[1]).refused("Cannot listen")
    (tmp_path / "notes").write_text("mine")
    assert cli("serve", gate, "--port", 0, "--state", "notes").refused("not a monitor's state")
    monkeypatch.setenv("EMBEDDING_DENSITY_TOKEN", "short")
    assert cli("serve", gate).refused("too short")
