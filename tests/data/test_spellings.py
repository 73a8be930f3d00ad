"""Labels and outputs as people's own code gives them."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from worlds import World, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputError, InputWarning


@pytest.fixture
def job():
    world = World(classes=3, skill=3)
    return Index.from_embeddings(world.draw(300).x), world.draw(400)


@pytest.mark.parametrize("names", [["A", "A-", "B"], ["O", "o", "x"]])
def test_labels_that_look_alike_stay_apart(job, names):
    index, val = job
    labels = np.array(names)[val.y]
    predictions = np.where(labels == names[1], names[0], labels)
    with pytest.warns(InputWarning, match=f"'{names[1]}', so they count as errors"):
        gate = Gate.calibrate(index, val.x, labels=labels, predictions=predictions, coverage=1, max_neighbors=1)
    assert gate.calibration.accuracy == (val.y != 1).mean()


def test_two_spellings_of_one_prediction_are_one_class(job):
    index, val = job
    labels = np.array(["cat", "dog", "fox"])[val.y]
    outputs = {
        "predictions": np.where(np.arange(400) % 7, labels, np.char.title(labels)),
        "confidence": val.z.max(axis=1),
    }
    gate = Gate.calibrate(index, val.x, labels=labels, always_review=["cat"], **outputs)
    assert gate.calibration.accuracy == 1
    assert not gate.predict(val.x, **outputs).accepted[val.y == 0].any()
    with pytest.warns(InputWarning, match="never met the predicted classes 'ERROR'"):
        assert not gate.predict(val.x, **outputs | {"predictions": ["ERROR"] * 400}).accepted.any()


def test_booleans_match_their_names(job):
    index, val = job
    truth = val.y == 0
    gate = Gate.calibrate(index, val.x, labels=truth, predictions=truth.astype(str), confidence=val.z[:, 0])
    assert gate.calibration.accuracy == 1


def test_confidence_on_another_scale_is_refused(job):
    index, val = job
    predictions, top = val.z.argmax(axis=1), softmax(val.z, axis=1).max(axis=1)
    for before, after in ((top, 100 * top), (100 * top, top)):
        gate = Gate.calibrate(index, val.x, labels=val.y, predictions=predictions, confidence=before)
        with pytest.raises(InputError, match="same scale"):
            gate.predict(val.x, predictions=predictions, confidence=after)


def test_logits_between_0_and_1_are_still_logits(job):
    index, val = job
    logits = 0.25 + val.z / 80
    gate = Gate.calibrate(index, val.x, labels=val.y, logits=logits, coverage=0.8)
    before = gate.predict(val.x, logits=logits).confidence
    logits[0, 0] = -0.01
    assert (gate.predict(val.x, logits=logits).confidence[1:] == before[1:]).all()


def test_labels_of_which_none_is_a_class_are_refused_later_too(job):
    index, val = job
    gate, names = Gate.calibrate(index, val.x, labels=val.y, logits=val.z), np.array(["cat", "dog", "fox"])[val.y]
    with pytest.raises(InputError, match="None of the labels"):
        gate.evaluate(val.x, labels=names, logits=val.z)
    with pytest.raises(InputError, match="None of the labels"):
        gate.audit(gate.predict(val.x, logits=val.z, audit_rate=1), labels=names)


@pytest.mark.parametrize("form", ["logit_{}", "logit_LABEL_{}", "prediction"])
def test_class_names_settle_imagefolders_order_in_a_table(tmp_path, form):
    world, order = World(classes=12, skill=5), sorted(map(str, range(12)))
    val = world.draw(200)
    logits = val.z[:, list(map(int, order))]
    header, cells = (
        (form, logits.argmax(axis=1)) if form == "prediction" else (",".join(map(form.format, range(12))), logits)
    )
    np.savetxt(tmp_path / "t.csv", np.column_stack([range(200), cells]), "%g", ",", header=f"id,{header}", comments="")
    gate = Gate.calibrate(world.index(300), val.x, labels=val.y, predictions=tmp_path / "t.csv", class_names=order)
    assert (gate.predict(val.x, predictions=tmp_path / "t.csv").prediction == val.y).mean() > 0.98


def test_a_missing_label_among_texts_is_no_class():
    assert Index.from_embeddings(np.eye(3), labels=["cat", float("nan"), None]).classes == ["cat"]


def test_batches_are_not_cut_to_the_first(job, tmp_path):
    index, val = job
    batches = torch.utils.data.DataLoader(val.x, batch_size=100)
    gate = Gate.calibrate(index, val.x, labels=val.y, logits=val.z)
    for use in (index.score, gate.drift, lambda source: Index.build(source, tmp_path / "index")):
        with pytest.raises(InputError, match="concatenate"):
            use(batches)


def test_two_lists_of_files_are_two_sources(tmp_path):
    first, second = (sorted(paint_folder(tmp_path / name, 2, 0).glob("*/*")) for name in "ab")
    options = {"path": tmp_path / "index", "embedder": pixels_as_embeddings, "prune": True}
    Index.build(first, **options)
    assert len(Index.build(second, add=True, **options)) == 12
    assert len(Index.build(first[1:], **options)) == 11


def test_a_dataset_with_a_broken_file(tmp_path):
    files = sorted(paint_folder(tmp_path / "base", 2, 0).glob("*/*"))
    index = Index.build(files, tmp_path / "index", embedder=pixels_as_embeddings)
    files[0].write_bytes(b"")

    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, position):
            return Image.open(files[position]).convert("RGB"), torch.tensor(position // 2)

    assert [bool(problem) for problem in index.score(Photos()).problem] == [True] + [False] * 5
