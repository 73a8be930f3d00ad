import json
import socket
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from servers import SlowLink, free_ports, listening_addresses
from shards import as_hugging_face, as_webdataset, in_three
from worlds import paint_folder, pixels_as_embeddings, read_csv

from embedding_density import Index, InputError, UnavailableError
from embedding_density.data.storage import locking
from embedding_density.data.storage import s3 as client
from embedding_density.data.storage.paths import locate
from embedding_density.index import staging, store
from embedding_density.index.writer import Stage, open_writer
from embedding_density.search import out_of_core


@pytest.fixture(scope="module")
def many(tmp_path_factory, s3_server):
    """More keys than one page of a listing holds."""
    folder = paint_folder(tmp_path_factory.mktemp("many"), 350, 0)
    (folder / "red/0-000.png").rename(folder / "red/a b+c%20#é.png")
    return folder, s3_server.upload(folder, "data/many")


def build(source, path, **options):
    return Index.build(source, path, **{"embedder": pixels_as_embeddings, **options})


def test_a_long_listing_gives_what_the_folder_gives(s3, many, tmp_path, monkeypatch):
    assert listening_addresses(s3.process.pid) == {"127.0.0.1"}
    remote, local = build(many[1] + "/", "s3://data/many.index"), build(many[0], tmp_path / "index")
    assert (len(remote), remote.fingerprint) == (1050, local.fingerprint)
    embedded = []
    again = build(
        many[1], str(remote.path), embedder=lambda batch: embedded.extend(batch) or pixels_as_embeddings(batch)
    )
    # An object whose listed time has changed counts as updated, but only the canary may be embedded.
    assert (len(embedded), again.changes.added, again.changes.unchanged > 1040) == (1, 0, True)
    monkeypatch.setattr(out_of_core, "SLAB_BYTES", 10_000)
    monkeypatch.setenv("EMBEDDING_DENSITY_MEMORY_GB", "0.001")
    assert (remote.search(local.vectors[:50]).rows == local.search(local.vectors[:50]).rows).all()


def test_the_whole_job_with_no_credential_left_behind(s3, cli, tmp_path, small_embedder, color_classifier):
    for name, seed in (("train", 0), ("val", 1), ("new", 2)):
        s3.upload(paint_folder(tmp_path / name, 20, seed), f"data/job/{name}")
    s3.put("data/job/new/broken.jpg", b"junk")
    commands = [
        ("index", "s3://data/job/train", "-o", "s3://data/job/index", "--embedder", small_embedder),
        (
            "calibrate",
            "s3://data/job/index",
            "s3://data/job/val",
            "-o",
            "gate.json",
            "--classifier",
            color_classifier,
            "--coverage",
            0.8,
        ),
        ("predict", "gate.json", "s3://data/job/new", "-o", "remote.csv", "--report", "report.html"),
        ("predict", "gate.json", "new", "-o", "local.csv"),
        ("info", "s3://data/job/index", "--json"),
    ]
    outcomes = [cli(*command) for command in commands]
    assert [outcome.code for outcome in outcomes] == [0] * 5
    assert json.loads(outcomes[-1].out)["sources"] == ["s3://data/job/train"]
    remote = {row["id"]: row["reason"] for row in read_csv("remote.csv")}
    assert remote == {row["id"]: row["reason"] for row in read_csv("local.csv")} | {"broken.jpg": "unreadable"}
    assert Path("report.html").read_text().count('"problem":') == 1  # the broken image
    stored = [
        locate(f"s3://{entry.path}") for entry in locate("s3://data/job/index").listing(recursive=True) if entry.is_file
    ]
    written = [file.read_bytes() for file in (*stored, Path("gate.json"), Path("report.html"))]
    assert not any(b"the-test-" in content for content in [*written, str(outcomes).encode()])
    assert cli("predict", "gate.json", "new", "-o", "s3://data/out.csv").refused("local output path")


def test_shards_tables_and_arrays_in_a_store(s3, tmp_path):
    folder = paint_folder(tmp_path / "images", 8, 0)
    in_three(folder, as_webdataset, tmp_path / "all/tar/{}.tar")
    in_three(folder, as_hugging_face, tmp_path / "all/parquet/{}.parquet")
    local = build(folder, tmp_path / "index")
    np.save(tmp_path / "all/vectors.npy", local.vectors)
    (tmp_path / "all/list.csv").write_text("path\n" + "".join(f"images/{name}\n" for name in local.ids))
    (tmp_path / "urls.csv").write_text("path\n" + "".join(f"s3://data/kinds/images/{name}\n" for name in local.ids))
    s3.upload(folder, "data/kinds/images")
    root = s3.upload(tmp_path / "all", "data/kinds")
    for source in ("tar", "tar/{0..2}.tar", "parquet", "parquet/*.parquet", "list.csv", "vectors.npy"):
        assert local.score(f"{root}/{source}").nearest.tolist() == local.ids.tolist()
    assert local.score(tmp_path / "urls.csv").nearest.tolist() == local.ids.tolist()
    s3.put("data/kinds/tar/1.tar", (tmp_path / "all/tar/1.tar").read_bytes()[:1024])
    with pytest.raises(InputError, match=r"s3://data/kinds/tar/1\.tar is truncated"):
        local.score(f"{root}/tar")


def test_changes_and_pruning(s3, tmp_path):
    source = s3.upload(paint_folder(tmp_path / "images", 3, 0), "data/changing")
    first = build(source, "s3://data/changing.index")
    s3.put("data/changing/red/0-000.png", (tmp_path / "images/blue/0-000.png").read_bytes())
    s3.files.delete_file("data/changing/red/0-001.png")
    second = build(source, "s3://data/changing.index", prune=True)
    assert (second.changes.updated, second.changes.gone, len(second)) == (1, 1, 8)
    assert len(Index.open("s3://data/changing.index", fingerprint=first.fingerprint).vectors) == 9
    with pytest.raises(InputError, match="not an index"):
        build(source, source)


def test_one_writer_at_a_time_and_a_killed_one_is_outwaited(s3, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 3)
    place = "s3://data/contended"
    with open_writer(locate(place)), pytest.raises(InputError, match="Another process"):
        Index.from_embeddings(np.eye(3), path=place)
    for name in ("writer.lock", "writer.lock.killed"):
        s3.put(f"data/contended/{name}", b"")
    assert len(Index.from_embeddings(np.eye(3), path=place)) == 3
    with open_writer(locate(place)) as writer:
        next(file for file in locate(place).iterdir() if "lock." in file.name).unlink()
        with pytest.raises(InputError, match="Another process"):
            writer.delete(["0"], writer.before.manifest)


def test_a_run_that_ended_before_its_first_commit_can_be_repeated(s3):
    with open_writer(locate("s3://data/early")) as writer:
        writer.stage.put(store.with_vectors(store.item_table(1, id=["0"]), np.ones((1, 3), np.float16)))
    assert len(Index.from_embeddings(np.eye(3), path="s3://data/early")) == 3


def test_wrong_credentials_and_missing_buckets(s3, many, cli, monkeypatch, small_embedder):
    assert cli("info", "s3://no-such-bucket/index").refused("does not exist")
    refusal = cli("info", "s3://key:hidden@data/index")
    assert refusal.refused("environment")
    assert "hidden" not in refusal.err
    np.save("x.npy", np.eye(3))
    assert cli("index", "x.npy", "-o", "s3://Bad_Bucket/index").refused("Check the bucket")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-test-wrong-one")
    for command in (
        ("index", many[1], "-o", "index"),
        ("index", "x.npy", "-o", "s3://data/x"),
        ("info", "s3://data/x"),
    ):
        refusal = cli(*command)
        assert refusal.refused("s3://data/", "credentials")
        assert "the-test-" not in refusal.err
    assert not Path("index").exists()


def test_a_store_that_is_down_or_silent(s3, cli, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (*free_ports(1), silent.getsockname()[1]):
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            assert cli("info", "s3://data/index").refused("can be reached", code=4)


def test_a_store_that_goes_away_in_a_run_loses_nothing(s3, many, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "COMMIT_ROWS", 64)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 3)
    seen = []

    def embed_and_kill(images):
        seen.extend(images)
        if len(seen) > 300:
            time.sleep(0.5)  # SeaweedFS confirms a write before it is on disk
            s3.kill()
        return pixels_as_embeddings(images)

    try:
        with pytest.raises(InputError, match="the same command goes on"):
            build(many[1], "s3://data/interrupted", embedder=embed_and_kill)
    finally:
        s3.kill()
        s3.start()
    kept = len(store.Snapshot(locate("s3://data/interrupted")))
    resumed = build(many[1], "s3://data/interrupted")
    assert 256 <= kept < 1050
    assert (resumed.changes.added, resumed.changes.unreadable) == (1050 - kept, {})
    assert resumed.fingerprint == build(many[0], tmp_path / "index").fingerprint


def test_a_slow_link_is_waited_for_and_a_silent_one_is_not(s3, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(client, "_MAX_ATTEMPTS", 2)
    vectors = np.random.default_rng(0).normal(size=(1200, 256))
    with closing(SlowLink(int(s3.environment["AWS_ENDPOINT_URL"].rpartition(":")[2]), 250_000)) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", link.url)
        index = Index.from_embeddings(vectors, path="s3://data/slow")
        assert index.fingerprint == Index.from_embeddings(vectors).fingerprint
        stage, rows = Stage(index.path, None), store.with_vectors(store.item_table(1, id=["x"]), vectors[:1])
        link.is_silent = True
        for use in (lambda: index.vectors, lambda: stage.put(rows)):
            with pytest.raises(UnavailableError):
                use()
