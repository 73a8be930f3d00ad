import os
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from shards import as_hugging_face, as_webdataset, in_three, write_tar
from worlds import paint_folder, pixels_as_embeddings

from embedding_density import Index, InputError
from embedding_density.data.sources.read import read_source
from embedding_density.index.index import unwrap

KINDS = [(as_webdataset, ".tar"), (as_hugging_face, ".parquet")]


@pytest.fixture
def folder(tmp_path):
    return paint_folder(tmp_path / "images", 10, 0)


def build(source, path):
    return Index.build(source, path, embedder=pixels_as_embeddings)


@pytest.mark.parametrize(("write", "suffix"), KINDS)
@pytest.mark.parametrize("named", ["", "train-*", "train-{00..02}"])
def test_shards_give_what_the_folder_gives(folder, tmp_path, write, suffix, named):
    in_three(folder, write, tmp_path / f"shards/train-{{:02}}{suffix}")
    source = tmp_path / "shards" / (named and named + suffix)
    index, expected = build(source, tmp_path / "a"), build(folder, tmp_path / "b")
    assert (index.vectors == expected.vectors).all()
    assert index.labels.tolist() == expected.labels.tolist()
    assert index.ids[-1] == f"train-02{suffix}/" + ("0009.png" if suffix == ".tar" else "9")
    assert unwrap(index).contents([29])[0].read() == (folder / "red/0-009.png").read_bytes()
    assert build(source, tmp_path / "a").changes.unchanged == 30


@pytest.mark.parametrize(("write", "suffix"), KINDS)
def test_a_rewritten_shard_embeds_only_what_changed(folder, tmp_path, write, suffix):
    files = sorted(folder.glob("*/*"))
    shard = write(files, tmp_path / f"all{suffix}")
    reader = build(shard, tmp_path / "index")
    os.utime(shard, (1, 1))
    build(shard, tmp_path / "index")
    assert unwrap(reader).contents([3])[0].read() == files[3].read_bytes(), (
        "an open index outlasts the same state's rewriting"
    )
    write([files[1], *files[1:]], shard)
    seen = []
    Index.build(shard, tmp_path / "index", embedder=lambda images: seen.extend(images) or pixels_as_embeddings(images))
    assert len(seen) == 2  # with the probe


def test_a_tar_file_that_is_cut_anywhere_is_named(folder, tmp_path):
    shard = in_three(folder, as_webdataset, tmp_path / "shards/{}.tar")[1]
    whole = shard.read_bytes()
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    damaged = [whole[:size] for size in range(0, end + 1, 256)]
    for content in [*damaged, whole[:1024] + b"?" * 512 + whole[1536:], whole[:1024] + bytes(1 << 21), whole * 2]:
        shard.write_bytes(content)
        with pytest.raises(InputError, match=r"1\.tar is truncated or damaged"):
            read_source(shard.parent)


def test_a_truncated_parquet_file_is_named_and_the_index_stays(folder, tmp_path, cli, small_embedder):
    shard = in_three(folder, as_hugging_face, tmp_path / "shards/{}.parquet")[1]
    assert cli("index", "shards", "-o", "index", "--embedder", small_embedder).code == 0
    shard.write_bytes(shard.read_bytes()[:-100])
    assert cli("index", "shards", "-o", "index", "--prune").refused("1.parquet", "truncated")
    assert len(Index.open("index")) == 30


def test_a_shard_that_is_cut_after_its_listing(folder, tmp_path):
    shard = as_webdataset(sorted(folder.glob("*/*")), tmp_path / "a.tar")
    items = read_source(shard)
    os.truncate(shard, 9000)
    with pytest.raises(InputError, match=r"a\.tar has been truncated"):
        build(items, tmp_path / "index")


def test_ids_of_its_own_stay_as_they_are(tmp_path):
    for first in (0, 2):
        parquet.write_table(pa.table({"id": [first, first + 1], "text": ["a", "b"]}), tmp_path / f"{first}.parquet")
    assert read_source(tmp_path).ids == ["0", "1", "2", "3"]


def test_a_plain_tar_of_class_folders(folder, tmp_path):
    os.link(folder / "red/0-000.png", folder / "red/twin.png")
    subprocess.run(["tar", "cf", "plain.tar", "./images"], cwd=tmp_path, check=True)
    items = read_source(tmp_path / "plain.tar")
    assert sorted(items.labels) == ["blue"] * 10 + ["green"] * 10 + ["red"] * 11
    for name, content in zip(items.ids, items.contents, strict=True):
        assert content.read() == (tmp_path / name.removeprefix("plain.tar/")).read_bytes()


def test_a_broken_image_in_a_shard_gets_its_row(folder, tmp_path):
    good = (folder / "red/0-000.png").read_bytes()
    tar = write_tar(tmp_path / "a.tar", {"a.png": good, "a.json": b'{"label": 3}', "b.png": b"junk", "._a.png": b"x"})
    parquet.write_table(pa.table({"id": ["x", "y"], "img": [{"bytes": good}, None]}), tmp_path / "a.parquet")
    index = build(folder, tmp_path / "index")
    assert read_source(tar).labels == ["3", None]
    assert index.score(tar).problem.tolist() == [None, "not an image in a known format"]
    scores = index.score(tmp_path / "a.parquet")
    assert (scores.id.tolist(), np.isnan(scores.distance).tolist()) == (["x", "y"], [False, True])


@pytest.mark.parametrize(
    ("names", "source", "cause"),
    [
        (["train-0.tar", "test-0.tar"], "", "parts of a data set"),
        (["0.tar", "2.tar"], "{0..2}.tar", "lacks the shards '1.tar'"),
        (["0.tar", "1.tar.gz"], "", "compressed"),
        (["0.tar", "1.tar", "preview.png"], "", "both shards and images"),
    ],
)
def test_a_doubtful_set_of_shards_is_refused(folder, tmp_path, names, source, cause):
    for name in names:
        as_webdataset([folder / "red/0-000.png"], tmp_path / "shards" / name)
    with pytest.raises(InputError, match=cause):
        read_source(tmp_path / "shards" / source)
