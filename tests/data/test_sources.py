import os

import numpy as np
import pytest
import torch
import torchvision
from worlds import paint, paint_folder

from embedding_density import InputError
from embedding_density.data.sources.read import read_source


def touch_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    paint("red", np.random.default_rng(0)).save(path, "PNG")


def test_a_folder_that_grew_for_years(tmp_path):
    images = ["cat/deep/er/a.PNG", "cat/no extension", "dog/[1] 'it' \"犬\".jpg", "loose.png"]
    for name in [*images, "cat/._a.png", ".hidden/b.png"]:
        touch_image(tmp_path / name)
    for name in ("cat/.DS_Store", "cat/Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("not a picture")
    (tmp_path / "empty class").mkdir()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    (tmp_path / "dog/linked.png").symlink_to(tmp_path / "loose.png")
    items = read_source(tmp_path)
    assert items.ids == sorted([*images, "dog/linked.png"])
    assert items.labels == ["cat", "cat", "dog", "dog", None]
    assert items.skipped == 5


def test_a_name_that_is_not_text(tmp_path):
    touch_image(tmp_path / os.fsdecode(b"caf\xe9.png"))
    items = read_source(tmp_path)
    assert (items.ids, items.labels) == (["caf\\xe9.png"], None)
    assert os.path.exists(items.contents[0])


def test_splits_are_not_classes_but_a_train_is(tmp_path):
    for name in ("train/a.png", "bus/a.png"):
        touch_image(tmp_path / name)
    assert read_source(tmp_path).labels == ["bus", "train"]
    touch_image(tmp_path / "val/a.png")
    with pytest.raises(InputError, match="parts of a data set"):
        read_source(tmp_path)


def test_a_table_keeps_its_order_and_its_spelling(tmp_path):
    for name in ("b/1.png", "a/2.png"):
        touch_image(tmp_path / name)
    (tmp_path / "list.csv").write_text("path,label\nb\\1.png,007\n./a/2.png,NA\n")
    items = read_source(tmp_path / "list.csv")
    assert (items.ids, items.labels) == (["b\\1.png", "./a/2.png"], ["007", "NA"])
    assert all(map(os.path.exists, items.contents))


def test_datasets(tmp_path):
    folder = torchvision.datasets.ImageFolder(paint_folder(tmp_path, 1, 0), torchvision.transforms.ToTensor())
    assert read_source(folder).ids == read_source(tmp_path).ids
    assert read_source(folder).labels == ["blue", "green", "red"]
    fake = torchvision.datasets.FakeData(4, (3, 8, 8), 3)
    assert read_source(fake).labels == [str(fake[number][1]) for number in range(4)]
    transformed = torchvision.datasets.FakeData(4, (3, 8, 8), 3, transform=lambda image: torch.zeros(1))
    assert read_source(transformed).contents[2] == fake[2][0]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"features": np.eye(2)}, "no array named 'embeddings'"),
        ({"embeddings": np.ones(3)}, "matrix"),
        ({"embeddings": np.eye(2), "labels": [1]}, "labels has shape"),
        ({"embeddings": np.eye(2), "ids": ["a", "a"]}, "more than once"),
        ({"embeddings": np.eye(2), "labels": np.array([{}, {}])}, "not objects"),
    ],
)
def test_bad_arrays(tmp_path, arrays, cause):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_source(tmp_path / "x.npz")
