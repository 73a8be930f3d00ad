import os
import shutil

import lance
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import kstest
from worlds import World, paint, paint_folder, pixels_as_embeddings

from embedding_density import Index, InputError, InputWarning
from embedding_density.index import leave_one_out, staging
from embedding_density.index.index import unwrap
from embedding_density.index.writer import open_writer


class Embedder:
    """Counts the pictures that it is given, and can be made to fail."""

    def __init__(self, fail_after=np.inf):
        self.seen, self.fail_after = 0, fail_after

    def __call__(self, images):
        self.seen += sum(image.size == (40, 40) for image in images)
        if self.seen > self.fail_after:
            raise KeyboardInterrupt
        return pixels_as_embeddings(images)


@pytest.fixture
def base(tmp_path):
    return paint_folder(tmp_path / "base", 20, 0)


@pytest.fixture
def update(tmp_path):
    def run(source, path=tmp_path / "index", embedder=None, **options):
        embedder = embedder or Embedder()
        return Index.build(source, path, embedder=embedder, **options), embedder.seen

    return run


def contents(index):
    return {name: vector.tobytes() for name, vector in zip(index.ids, index.vectors, strict=True)}


def test_a_second_run_embeds_only_what_is_new_or_changed(base, update, tmp_path):
    first, embedded = update(base)
    assert (len(first), embedded, first.classes) == (60, 60, ["blue", "green", "red"])
    again, embedded = update(base)
    assert (embedded, again.fingerprint) == (0, first.fingerprint)
    for name in ("red/0-000.png", "red/new.png"):
        paint("grey", np.random.default_rng(len(name))).save(base / name)
    os.utime(base / "blue/0-001.png", (0, 0))
    changed, embedded = update(base)
    assert (len(changed), embedded) == (61, 2)
    assert contents(changed) == contents(update(base, tmp_path / "fresh")[0])
    assert len(first.vectors) == 60


def test_a_new_label_needs_no_embedding(base, update, tmp_path):
    for label in ("cat", "dog"):
        (tmp_path / "list.csv").write_text(f"path,label\nbase/red/0-000.png,{label}\nbase/red/0-001.png,emu\n")
        index, embedded = update(tmp_path / "list.csv")
    assert (index.classes, embedded) == (["dog", "emu"], 0)


def test_items_leave_only_with_prune(base, update):
    awkward = base / "red/x' OR '1'='1.png"
    shutil.copy(base / "red/0-000.png", awkward)
    update(base)
    awkward.unlink()
    with pytest.warns(InputWarning, match="`prune"):
        assert len(update(base)[0]) == 61
    assert len(update(base, prune=True)[0]) == 60


def test_an_empty_or_missing_source_never_empties_an_index(base, update, tmp_path):
    kept = update(base)[0].fingerprint
    shutil.rmtree(base)
    with pytest.raises(InputError, match="does not exist"):
        update(base, prune=True)
    base.mkdir()
    with pytest.raises(InputError, match="no images"):
        update(base, prune=True)
    assert Index.open(tmp_path / "index").fingerprint == kept


def test_another_source_needs_add_and_gets_its_own_ids(base, update, tmp_path):
    update(base)
    others = [paint_folder(tmp_path / parent / "more", 2, 0) for parent in ("a", "b")]
    with pytest.raises(InputError, match="`add"):
        update(others[0])
    for other in others:
        update(other, add=True)
    index, embedded = update(others[1], prune=True)
    assert (len(set(index.ids)), embedded) == (72, 0)
    assert all(map(os.path.exists, unwrap(index).contents(np.arange(72))))


def test_a_source_that_moved_is_still_the_same_source(base, update, tmp_path):
    update(base)
    index, embedded = update(base.rename(tmp_path / "elsewhere"))
    assert (len(index), embedded) == (60, 0)
    assert os.path.exists(unwrap(index).contents([0])[0])


def test_vectors_of_another_embedder_are_refused(base, update, tmp_path):
    index = update(base)[0]
    with pytest.raises(InputError, match="have changed"):
        Index.build(base, index.path, embedder=lambda images: -pixels_as_embeddings(images))
    np.save(tmp_path / "bare.npy", np.ones((2, 48)))
    with pytest.raises(InputError, match="does not say what made"):
        Index.build(tmp_path / "bare.npy", index.path, add=True)
    other = Index.build(base, tmp_path / "other", embedder=lambda images: -pixels_as_embeddings(images))
    with pytest.raises(InputError, match="one index for each embedder"):
        Index.build(other, index.path, add=True)
    with pytest.raises(InputError, match="same embedder"):
        index.score(other.path)
    with pytest.raises(InputError, match="cosine metric"):
        update(base, metric="euclidean")


def test_an_interrupted_run_resumes_and_is_not_used_before(base, update, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "COMMIT_ROWS", 16)
    with pytest.raises(KeyboardInterrupt):
        update(base, embedder=Embedder(fail_after=40))
    with pytest.raises(InputError, match="unfinished"):
        Index.open(tmp_path / "index")
    index, embedded = update(base)
    assert embedded == 60 - 32
    assert index.fingerprint == update(base, tmp_path / "fresh")[0].fingerprint


def test_during_an_update_readers_get_the_last_snapshot(base, update, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "COMMIT_ROWS", 16)
    update(base)
    with pytest.raises(KeyboardInterrupt):
        update(paint_folder(base, 20, 1), embedder=Embedder(fail_after=40))
    with pytest.warns(InputWarning, match="last snapshot"):
        assert len(Index.open(tmp_path / "index").vectors) == 60


def test_a_second_writer_is_turned_away(base, update, tmp_path):
    with open_writer(tmp_path / "index"), pytest.raises(InputError, match="Another process"):
        update(base)


def test_nothing_that_is_not_an_index_is_written_over(base, update, tmp_path):
    lance.write_dataset(pa.table({"mine": [1]}), tmp_path / "theirs")
    for path in (base, base / "red/0-000.png", tmp_path / "theirs"):
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(InputError):
            update(base, path)
        assert sorted(tmp_path.rglob("*")) == before


def test_unreadable_images(base, update, tmp_path):
    (base / "red/broken.png").write_bytes(b"")
    with pytest.warns(InputWarning, match="red/broken.png"):
        index = update(base)[0]
    scores = index.score(base)
    assert (len(index), len(scores), scores.problem[-1], scores.nearest[-1]) == (60, 61, "the file is empty", None)
    assert np.isnan(scores.familiarity).tolist() == [False] * 60 + [True]
    with pytest.raises(InputError, match="No image"):
        update(base / "red/broken.png", tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_stored_embeddings_keep_their_rows_and_follow_their_file(tmp_path, metric):
    base = World().draw(300)
    held = Index.from_embeddings(base.x, labels=base.y, metric=metric)
    assert (
        Index.build(base.save(tmp_path / "base.npz"), tmp_path / "index", metric=metric).fingerprint == held.fingerprint
    )
    base.x[5] += 1
    changes = Index.build(base.save(tmp_path / "base.npz"), tmp_path / "index").changes
    assert (changes.updated, changes.unchanged) == (1, 299)


def test_score_worked_on_paper():
    scores = Index.from_embeddings([[0], [1], [3]], labels=["a", "a", "b"], metric="euclidean").score(
        [[2.5], [-9]], neighbors=2
    )
    assert (scores.distance.tolist(), scores.density.tolist()) == ([1.5, 10], [-1, -9.5])
    # Left out in turn, the base items have densities -2, -1.5 and -2.5.
    assert scores.familiarity.tolist() == [4 / 4, 1 / 4]
    assert scores.neighbors[0][0] == {"id": "2", "label": "b", "distance": 0.5}


@pytest.mark.parametrize(("copies", "apart"), [(1, 3.5), (12, 3.5), (1, 40)])
def test_ordinary_items_get_uniform_familiarity(copies, apart):
    world = World(dimensions=64, apart=apart)
    base = world.draw(500)
    frames = np.repeat(base.x, copies, axis=0) + world.random.normal(0, 0.1, (500 * copies, 64))
    index = Index.from_embeddings(frames, labels=np.repeat(base.y, copies))
    assert kstest(index.score(world.draw(400).x).familiarity, "uniform").statistic < 0.12
    assert np.median(index.score(world.unseen(100).x).familiarity) < 0.35


def test_a_large_index_keeps_its_reference(tmp_path, monkeypatch):
    monkeypatch.setattr(leave_one_out, "_MIN_VALUES_TO_CACHE", 0)
    base, new = np.random.default_rng(0).normal(size=(2, 200, 16))
    first = Index.from_embeddings(base, path=tmp_path / "index").score(new).familiarity
    (kept,) = (tmp_path / "index/references").iterdir()
    kept.write_bytes(kept.read_bytes()[:200])
    assert (Index.open(tmp_path / "index").score(new).familiarity == first).all()
    monkeypatch.setattr(leave_one_out, "_measure", None)
    assert (Index.open(tmp_path / "index").score(new).familiarity == first).all()
