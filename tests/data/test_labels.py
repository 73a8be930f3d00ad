"""Labels and named outputs in every form that people's own code gives them."""

import enum
import io

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import torchvision
from PIL import Image
from scipy.special import softmax
from shards import write_tar
from worlds import COLORS, World, paint, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputError, InputWarning
from embedding_density.data.classes import Classes
from embedding_density.data.contents import fetch
from embedding_density.data.labels import read_labels
from embedding_density.data.sources.read import read_source

IDS = ["a", "b", "c"]
NAMES = np.array(["cat", "dog", "emu"])
Kind = enum.Enum("Kind", {"FIRST": 0, "SECOND": 1, "THIRD": 2})
SHAPES = {
    "a column": np.array([[2], [0], [1]], "u1"),
    "a row": np.array([[2.0, 0, 1]]),
    "lists of one": [[2], [0], [1]],
    "tensors": [torch.tensor(2), torch.tensor([0]), np.int64(1)],
    "one-hot": torch.eye(3)[[2, 0, 1]],
    "one-hot lists": np.eye(3)[[2, 0, 1]].tolist(),
    "by id": {"c": 1, "a": 2, "b": 0},
    "a column by id": pd.Series([1, 2, 0], ["c", "a", "b"]),
    "a shuffled column": pd.Series([2, 0, 1], [1, 2, 0], "category"),
    "a frame": pd.DataFrame({"y": [2, 0, 1]}),
    "a frame by id": pl.DataFrame({"id": ["c", "a", "b"], "label": [1, 2, 0]}),
    "arrow": pa.chunked_array([[2], [0, 1]]),
    "an enum": [Kind.THIRD, Kind.FIRST, Kind.SECOND],
}
GAPS = {
    "None": [2, None, 1],
    "pandas": pd.array([2, None, 1], "Int64"),
    "pandas among objects": pd.Series([2, pd.NA, 1], dtype=object),
    "NaT": [2, pd.NaT, 1],
    "polars": pl.Series([2, None, 1]),
    "masked": np.ma.masked_equal([2, 9, 1], 9),
    "one-hot": [[0, 0, 1], None, [0, 1, 0]],
    **{repr(text): np.array(["2", text, "1"]) for text in ("nan", "<NA>", "#N/A", " ", "NA", "None", "null")},
}


@pytest.mark.parametrize("labels", SHAPES.values(), ids=SHAPES)
def test_every_shape(labels):
    assert read_labels(labels, IDS) == (["2", "0", "1"], True)


@pytest.mark.parametrize("labels", GAPS.values(), ids=GAPS)
def test_every_spelling_of_a_gap(labels):
    assert read_labels(labels, IDS).texts == ["2", None, "1"]


def test_dummies_and_small_floats():
    assert read_labels(pd.get_dummies(NAMES[[2, 0, 1]]), IDS).texts == ["emu", "cat", "dog"]
    assert read_labels(np.float32([0.1, 0.5, 2]), IDS).texts == ["0.1", "0.5", "2"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([[1, 1, 0], [0, 1, 0], [0, 0, 1]], "several values"),
        ([["cat", "dog"], ["cat"], []], "several values"),
        (np.zeros((3, 4, 4)), "several values"),
        ([{"label": "cat"}] * 3, "holds a dict"),
        ([Image.new("L", (1, 1))] * 3, "several values|holds a"),
        ({0, 1, 2}, "is a set"),
        ("cat", "is a str"),
        ({"x": 1}, "for the ids 'x'"),
    ],
)
def test_what_is_not_one_class_for_each_item(labels, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(labels, IDS)


@pytest.fixture(scope="module")
def job():
    world = World(classes=3, skill=2.2)
    base, val = world.draw(400), world.draw(300)
    return Index.from_embeddings(base.x, labels=NAMES[base.y]), val, base


@pytest.mark.parametrize("placeholder", ["NA", "None", "-1"])
def test_a_placeholder_is_no_label_unless_the_classifier_has_that_class(job, placeholder):
    _, val, base = job
    labels, base_labels = (np.where(np.arange(len(part.y)) % 4, NAMES[part.y], placeholder) for part in (val, base))
    with pytest.warns(InputWarning, match="75 items, each of which has no label"):
        gate = Gate.calibrate(
            Index.from_embeddings(base.x, labels=base_labels), val.x, labels=labels, logits=val.z, class_names=NAMES
        )
    with pytest.warns(InputWarning, match="75 with no label"):
        result = gate.evaluate(val.x, labels=labels, logits=val.z)
    assert result.accuracy == gate.calibration.accuracy == val.correct[np.arange(300) % 4 > 0].mean()
    assert placeholder not in result.decisions.suggested_label
    names = np.array(["cat", "dog", placeholder])
    named = Gate.calibrate(
        Index.from_embeddings(base.x), val.x, labels=names[val.y], logits=val.z, class_names=names, coverage=0.8
    )
    assert named.calibration.items == 300


def test_signed_labels_need_their_names(job):
    _, val, base = job
    given = {"labels": np.where(val.y, 1, -1), "logits": val.z[:, 1:].max(axis=1) - val.z[:, 0], "coverage": 0.8}
    with pytest.raises(InputError, match=r"no class of the classifier is '-1'.*`class_names"):
        Gate.calibrate(Index.from_embeddings(base.x), val.x, **given)
    assert (
        Gate.calibrate(Index.from_embeddings(base.x), val.x, class_names=[-1, 1], **given).calibration.accuracy > 0.85
    )


def test_thousands_placeholder_names_and_exponents():
    notes = Classes.of_outputs(3, ["5", "1,000", "20"], [], named_by_user=True)
    assert notes.codes(["1,000", "1000", "1", "LABEL_2", "5.000000000000000000e+00", "5,0"]).tolist() == [
        1,
        1,
        -1,
        2,
        0,
        0,
    ]
    assert Classes.of_outputs(2, None, [], named_by_user=False).codes(["1,000", "LABEL_1"]).tolist() == [-1, 1]


def test_a_pipelines_placeholder_names_match_numbers(job):
    _, val, base = job
    predictions = [f"LABEL_{number}" for number in val.z.argmax(axis=1)]
    gate = Gate.calibrate(Index.from_embeddings(base.x, labels=base.y), val.x, labels=val.y, predictions=predictions)
    assert gate.calibration.accuracy == val.correct.mean()


FRAMES = {
    "pandas": lambda columns: pd.DataFrame(columns),
    "polars": lambda columns: pl.DataFrame(columns),
    "arrow": lambda columns: pa.table(columns),
    "dictionary": lambda columns: columns,
    "dictionaries": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
    "prefixed": lambda columns: pd.DataFrame(columns).add_prefix("prob_"),
    "rows by id": lambda columns: pd.DataFrame(columns).assign(id=range(300))[::-1],
    "rows by index": lambda columns: pd.DataFrame(columns).rename(str)[::-1],
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_named_columns_are_matched_by_name(job, frame):
    index, val, _ = job
    chances = softmax(val.z, axis=1)
    first, second = (frame({str(NAMES[at]): chances[:, at] for at in order}) for order in ((2, 0, 1), (1, 2, 0)))
    gate = Gate.calibrate(index, val.x, labels=NAMES[val.y], probabilities=first)
    assert (gate.predict(val.x, probabilities=second).prediction == NAMES[val.z.argmax(axis=1)]).all()


def test_a_classifiers_own_names_are_matched_too(tmp_path):
    base, val = (paint_folder(tmp_path / name, 40, seed) for seed, name in enumerate(("base", "val")))
    index, truth = Index.build(base, tmp_path / "index", embedder=pixels_as_embeddings), np.repeat(COLORS, 40)

    def classifier(images):
        return pd.DataFrame([np.mean(image, axis=(0, 1)) / 20 for image in images], columns=["red", "green", "blue"])

    assert Gate.calibrate(index, val, classifier=classifier).calibration.accuracy == 1
    table = classifier(map(Image.open, sorted(val.glob("*/*"))))[COLORS]
    Gate.calibrate(index, val, logits=table).save(tmp_path / "gate.json")
    gate = Gate.load(tmp_path / "gate.json", index=index, classifier=classifier)
    assert (gate.predict(val).prediction == truth).all()


@pytest.mark.parametrize("spell", [lambda p: p.round(2), lambda p: [f"{each:.0%}" for each in p]])
def test_scores_are_not_taken_for_classes(job, spell):
    _, val, base = job
    index, chances = Index.from_embeddings(base.x), softmax(val.z, axis=1)[:, 0]
    given = {"labels": val.y == 0, "coverage": 0.8}
    with pytest.raises(InputError, match="prob_1"):
        Gate.calibrate(index, val.x, predictions=spell(chances), **given)
    with pytest.raises(InputError, match="prob_1"):
        Gate.calibrate(index, val.x, predictions=chances > 0.5, **given).predict(val.x, predictions=spell(chances))
    grades = Gate.calibrate(index, val.x, labels=val.y / 2, predictions=val.z.argmax(axis=1) / 2, coverage=0.8)
    assert grades.calibration.accuracy == val.correct.mean()


def test_names_settle_the_order_for_a_poor_classifier(job):
    index, val, base = job
    swapped, given = val.z[:, [1, 0, 2]], {"labels": NAMES[val.y], "coverage": 0.5}
    assert Gate.calibrate(index, val.x, logits=swapped, class_names=NAMES, **given).calibration.accuracy < 0.5
    with pytest.warns(InputWarning, match="may be mixed up"):
        Gate.calibrate(index, val.x, logits=pd.DataFrame(swapped, columns=NAMES), **given)
    # It calls most of the commonest class by another name, which it also has right.
    skewed = World(classes=3, shares=[0.6, 0.25, 0.15], skill=4).draw(400)
    skewed.z[:, 1] += 25 * (skewed.y == 0)
    gate = Gate.calibrate(Index.from_embeddings(base.x), skewed.x, labels=skewed.y, logits=skewed.z, coverage=0.5)
    assert gate.calibration.accuracy == skewed.correct.mean()


def test_base_labels_in_another_order(job):
    _, val, base = job
    for other in ((base.y + 1) % 3, base.y + 1):
        with pytest.raises(InputError, match="base set's labels seem to be in another order"):
            Gate.calibrate(Index.from_embeddings(base.x, labels=other), val.x, labels=val.y, logits=val.z)


def test_torchvisions_datasets(tmp_path):
    root = paint_folder(tmp_path, 1, 0)

    def folder(numbers, **options):
        finding = {"find_classes": lambda *_: (COLORS, dict(zip(COLORS, numbers, strict=True)))}
        return type("Folder", (torchvision.datasets.ImageFolder,), finding)(root, **options)

    assert read_source(folder([500, 7, 0])).labels == COLORS
    assert read_source(folder([1, 0, 1])).labels == ["1", "0", "1"]
    assert read_source(folder([0, 1, 2], target_transform=torch.tensor)).labels == COLORS
    assert read_source(folder([0, 1, 2], target_transform=lambda number: torch.eye(3)[2 - number])).labels == [
        "2",
        "1",
        "0",
    ]
    as_imagenet = folder([0, 1, 2])
    as_imagenet.wnid_to_idx, as_imagenet.classes = as_imagenet.class_to_idx, [(name, "hue") for name in COLORS]
    as_imagenet.class_to_idx = {"blue": 0, "navy": 0}
    assert read_source(as_imagenet).labels == COLORS
    part = read_source(torch.utils.data.Subset(folder([2, 0, 1]), [0, 2]))
    assert (part.labels, part.class_names) == (["blue", "red"], ["green", "red", "blue"])
    picture = paint("red", np.random.default_rng(0))
    rows = [{"img": picture, "labels": label} for label in (-1, 0, 1)]
    assert read_source(rows).labels == [None, "0", "1"]
    with pytest.raises(InputError, match="several values"):
        read_source([{"image": picture, "label": torch.tensor([1, 1, 0])}] * 2)


@pytest.mark.parametrize("as_paths", [True, False])
def test_a_hugging_face_dataset_gives_what_its_parquet_file_gives(tmp_path, as_paths):
    files = sorted(paint_folder(tmp_path / "images", 2, 0).glob("*/*"))
    features = datasets.Features(
        img=datasets.Image(), labels=datasets.ClassLabel(names=COLORS), camera=datasets.Value("int8")
    )
    images = [str(file) if as_paths else {"bytes": file.read_bytes(), "path": None} for file in files]
    dataset = datasets.Dataset.from_dict({"img": images, "labels": [0, -1, 1, 1, 2, 2], "camera": [1] * 6}, features)
    dataset = dataset.select([5, 1, 0]).with_format("torch")
    dataset.to_parquet(tmp_path / "data.parquet")
    index = Index.build(files, tmp_path / "index", embedder=pixels_as_embeddings)
    for source in (dataset, tmp_path / "data.parquet"):
        assert read_source(source).labels == ["red", None, "blue"]
        assert index.score(source).nearest.tolist() == [str(files[at]) for at in (5, 1, 0)]
    with pytest.raises(InputError, match="splits 'train'"):
        read_source(datasets.DatasetDict(train=dataset))


def test_a_datasets_class_names_name_bare_logits(tmp_path):
    features = datasets.Features(text=datasets.Value("string"), intent=datasets.ClassLabel(names=["yes", "no"]))

    def dataset(numbers):
        return datasets.Dataset.from_dict({"text": list(map(str, numbers)), "intent": numbers % 2}, features)

    def embedder(texts):
        return [np.random.default_rng(list(text.encode())).normal(size=32) for text in texts]

    index, numbers = Index.build(dataset(np.arange(50)), tmp_path / "index", embedder=embedder), np.arange(50, 160)
    for outputs in ({"logits": 5 * np.eye(2)[numbers % 2]}, {"predictions": numbers % 2}):
        gate = Gate.calibrate(index, dataset(numbers), coverage=1, **outputs)
        assert gate.predict(dataset(numbers), **outputs).prediction[:2].tolist() == ["yes", "no"]


def test_a_label_column_by_another_name_is_read_or_named(tmp_path):
    paint_folder(tmp_path, 1, 0)
    for column in ("Class", "breed"):
        (tmp_path / f"{column}.csv").write_text(f"path,{column}\nred/0-000.png,x\nblue/0-000.png,y\n")
    assert read_source(tmp_path / "Class.csv").labels == ["x", "y"]
    with pytest.warns(InputWarning, match="no labels.*'breed'"):
        Index.build(tmp_path / "breed.csv", tmp_path / "index", embedder=pixels_as_embeddings)
    (tmp_path / "lists.jsonl").write_text('{"text": "a", "label": ["x", "y"]}\n{"text": "b", "label": ["x"]}\n')
    with pytest.raises(InputError, match="several values"):
        read_source(tmp_path / "lists.jsonl")


def test_webdataset_samples(tmp_path):
    paint("red", np.random.default_rng(0)).save(file := io.BytesIO(), "PNG")
    image = file.getvalue()
    members = {
        **{"0.seg.png": b"mask", "0.png": image, "0.cls": b"3", "0.json": b'{"label": "cat"}'},
        **{"1.json": b'{"label": "dog"}', "1.cls": b"4", "1.png": image, "2.png": image, "2.cls": b"-1"},
        **{"v.1.png": image, "v.1.cls": b"5", "v.2.png": image, "v.2.cls": b"6"},
    }
    items = read_source(write_tar(tmp_path / "a.tar", members))
    assert (items.labels, items.skipped) == (["3", "4", None, "5", "6"], 1)
    assert set(map(fetch, items.contents)) == {image}
    plain = write_tar(tmp_path / "b.tar", dict.fromkeys(["x/a.png", "x/a.edited.png", "y/1.2.png", "y/1.3.png"], image))
    assert read_source(plain).labels == ["x", "x", "y", "y"]
    with pytest.raises(InputError, match="one label for the images"):
        read_source(write_tar(tmp_path / "c.tar", {"0.jpg": image, "0.png": image, "0.cls": b"1"}))
