"""One broken row fails alone, and a fault of ours is not blamed on the input."""

import numpy as np
import pytest
import torch
from PIL import Image
from worlds import COLORS, World, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputWarning
from embedding_density.search.exact import ExactSearch
from embedding_density.serve.drift import DriftFeeder


def broken_rows(result):
    return np.flatnonzero(result.problem).tolist()


@pytest.mark.parametrize("form", ["logits", "confidence", "predictions"])
def test_a_broken_row_gets_its_problem_and_sways_no_other(form):
    world = World(apart=5)
    index, val, new = world.index(), world.draw(400), world.draw(200)

    def outputs(sample):
        given = {"predictions": sample.z.argmax(axis=1).astype(float), "confidence": sample.z.max(axis=1)}
        return (
            {"logits": sample.z.copy()} if form == "logits" else {name: given[name] for name in ("predictions", form)}
        )

    gate, given = Gate.calibrate(index, val.x, labels=val.y, **outputs(val)), outputs(new)
    expected = gate.predict(new.x, **given)
    new.x[0, 3], new.x[5], given[form][7] = np.nan, 0, np.nan
    decisions = gate.predict(new.x, **given)
    assert (broken_rows(decisions), broken_rows(index.score(new.x))) == ([0, 5, 7], [0, 5])
    assert set(decisions.reason[[0, 5, 7]]) == {"unreadable"}
    assert np.delete(decisions.confidence, [0, 5, 7]) == pytest.approx(np.delete(expected.confidence, [0, 5, 7]))
    assert gate.predict(new.x[7:8], **{name: values[7:8] for name, values in given.items()}).reason == ["unreadable"]
    with pytest.warns(InputWarning, match="3 unreadable"):
        assert gate.drift(new.x, **given).unreadable == 3
    with pytest.warns(InputWarning, match="3 unreadable"):
        assert Gate.calibrate(index, new.x, labels=new.y, **given).calibration.items == 197


def test_an_index_leaves_broken_rows_out(tmp_path):
    base = World().draw(30)
    base.x[4, 0] = np.inf
    for path in (None, tmp_path / "index", tmp_path / "index"):
        with pytest.warns(InputWarning, match="1 embedding could not be read, such as '4'"):
            index = Index.from_embeddings(base.x, labels=base.y, path=path)
        assert (len(index), index.search(base.x[5], 1).ids[0, 0]) == (29, "5")
        assert index.labels.tolist() == np.delete(base.y, 4).astype(str).tolist()


def test_a_models_nan_for_one_image_fails_alone(tmp_path):
    def embedder(images):
        vectors = pixels_as_embeddings(images)
        return np.where([[image.size == (41, 41)] for image in images], np.nan, vectors)

    base = paint_folder(tmp_path / "base", 3, 0)
    Image.new("RGB", (41, 41)).save(base / "blue/0-001.png")
    with pytest.warns(InputWarning, match="blue/0-001.png': the embedding holds NaN"):
        index = Index.build(base, tmp_path / "index", embedder=embedder)
    scores = index.score(base)
    assert (broken_rows(scores), (scores.nearest == scores.id).sum()) == ([1], 8)


def test_only_labeled_items_are_embedded(tmp_path):
    seen = []
    files = sorted(paint_folder(tmp_path / "val", 80, 1).glob("*/*"))
    Index.build(paint_folder(tmp_path / "base", 10, 0), tmp_path / "index", embedder=pixels_as_embeddings)
    index = Index.open(tmp_path / "index", embedder=lambda images: seen.extend(images) or pixels_as_embeddings(images))
    (tmp_path / "outputs.csv").write_text(
        "id,prediction\n" + "".join(f"{file},{file.parent.name}\n" for file in files[::2])
    )
    given = {
        "labels": np.where(np.arange(240) % 2, None, np.repeat(COLORS, 80)),
        "predictions": tmp_path / "outputs.csv",
    }
    with pytest.warns(InputWarning, match="no label"):
        result = Gate.calibrate(index, files, **given).evaluate(files, **given)
    assert (len(seen), result.items, result.unlabeled, result.accuracy) == (1 + 120 + 120, 120, 120, 1)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), MemoryError()], ids=["GPU", "main"])
def test_running_out_of_memory_has_its_own_exit_code(cli, monkeypatch, error):
    def fail(*_):
        raise error

    World().index(100, path="index")
    monkeypatch.setattr(ExactSearch, "search", fail)
    assert cli("score", "index", World().draw(5).save("new.npz"), "-o", "scores.csv").refused("memory", code=4)


def test_the_servers_monitor_outlives_any_error(monkeypatch):
    world = World()
    gate, new = world.gate(), world.draw(50)
    monitor, decisions = gate.monitor(), gate.predict(new.x, logits=new.z)
    drift_feeder = DriftFeeder(monitor)
    with monkeypatch.context() as broken:
        broken.setattr(monitor, "update", lambda *given: 1 / 0)
        drift_feeder.hold(decisions)
        with pytest.warns(InputWarning, match="missing items"):
            assert "ZeroDivisionError" in drift_feeder.status()["problem"]
    drift_feeder.hold(decisions)
    assert [drift_feeder.status()[name] for name in ("problem", "stream_items")] == [None, 50]
