"""Inputs for `everything.py`, as files. Each workload has a base set, a labeled set, and new items of any number."""

import csv
import json
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
import transformers
from common import large_photos, scaled
from from_tests import World
from suites import EMBEDDER, data_folder

from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS

EVERY_FEATURE = ("index", "score", "calibrate", "predict", "report", "evaluate", "drift", "monitor", "audit", "info")
MAIN_FEATURES = ("index", "score", "predict")


@dataclass
class Workload:
    """`new` has a source for each size."""

    base: Path
    val: Path
    new: dict[int, Path]
    features: tuple[str, ...] = EVERY_FEATURE
    embedder: str | None = None
    classifier: str | None = None


def _vectors(folder, base_size, dimensions, classes, sizes, features=EVERY_FEATURE):
    world = World(classes, dimensions, apart=7, skill=4)

    def save(name, size, labels=None):
        parts = (world.draw(min(50_000, size - start), labels) for start in range(0, size, 50_000))
        x, y, z = zip(*((part.x.astype(np.float16), part.y, part.z.astype(np.float16)) for part in parts), strict=True)
        np.savez(folder / name, embeddings=np.concatenate(x), labels=np.concatenate(y), logits=np.concatenate(z))
        return folder / f"{name}.npz"

    base = save("base", base_size, np.arange(base_size) * classes // base_size)
    return Workload(base, save("val", 2000), {size: save(str(size), size) for size in sizes}, features)


def vectors_384(folder):
    """Embeddings and logits: 10,000 x 384 in 100 classes, sorted by class."""
    return _vectors(folder, scaled(10_000, 1000), 384, 100, scaled((1, 100, 10_000, 1_000_000), (100,)))


def vectors_1024(folder):
    """Embeddings and logits: 50,000 x 1,024 in 1,000 classes, sorted by class."""
    return _vectors(folder, 50_000, 1024, 1000, (1, 100, 10_000), (*MAIN_FEATURES, "calibrate"))


def _table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def _listing(path, files):
    return _table(path, ["path", "label"], [(file, file.parent.name) for file in files])


def thumbnails(folder):
    """64-pixel JPEGs, with models that are cut down to almost nothing, to show what is around them."""
    tiny = data_folder() / "tiny"
    torch.manual_seed(0)
    names = dict(enumerate(sorted(each.name for each in (tiny / "base").iterdir())))
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, id2label=names, initializer_range=0.1
    )
    for role, kind in (
        ("embedder", transformers.Dinov2Model),
        ("classifier", transformers.Dinov2ForImageClassification),
    ):
        kind(config).save_pretrained(folder / role)
        transformers.BitImageProcessor(size={"shortest_edge": 64}, crop_size=56).save_pretrained(folder / role)
    files = np.random.default_rng(0).permutation(sorted(tiny.glob("base/*/*")))
    new = {size: _listing(folder / f"{size}.csv", files[:size]) for size in (1, 100, 10_000)}
    models = str(folder / "embedder"), str(folder / "classifier")
    return Workload(
        tiny / "test", _listing(folder / "val.csv", sorted(tiny.glob("val/*/*"))[::5]), new, EVERY_FEATURE, *models
    )


def photos(folder):
    """12-megapixel JPEGs, with dinov2-small and ResNet-18."""
    dogs = data_folder() / "dogs"
    large = sorted(
        large_photos(islice(cycle(sorted((data_folder() / "photos").iterdir())), 100), folder / "large").iterdir()
    )
    base, val = (_listing(folder / f"{name}.csv", sorted(dogs.glob(f"{name}/*/*"))[::5]) for name in ("test", "val"))
    new = {size: _listing(folder / f"{size}.csv", large[:size]) for size in (1, 100)}
    return Workload(base, val, new, MAIN_FEATURES, EMBEDDER, "timm/resnet18.a1_in1k")


def texts(folder):
    """CLINC150's queries, with all-MiniLM-L6-v2 and, as the classifier, a BERT that is cut down to almost nothing."""
    splits = json.loads((data_folder() / "clinc/data_full.json").read_text())

    def table(name, pairs):
        return _table(folder / f"{name}.csv", ["text", "label"], [(text, len(text) % 2) for text, _ in pairs])

    new = {size: table(str(size), splits["train"][:size]) for size in (1, 100, 10_000)}
    torch.manual_seed(0)
    classifier = str(folder / "classifier")
    config = transformers.BertConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64)
    transformers.BertForSequenceClassification(config).save_pretrained(classifier)
    transformers.AutoTokenizer.from_pretrained(DEFAULT_EMBEDDERS["text"]).save_pretrained(classifier)
    return Workload(
        table("base", splits["val"]), table("val", splits["test"][::15]), new, MAIN_FEATURES, None, classifier
    )


WORKLOADS = {make.__name__: make for make in (vectors_384, vectors_1024, thumbnails, photos, texts)}
