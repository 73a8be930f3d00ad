"""The quality suites as arrays, embedded once and cached outside the repository.

Usage: suites.py [SUITE/SPLIT]..., to fill the cache. EMBEDDING_DENSITY_DATA names the data folder, and
EMBEDDING_DENSITY_CACHE the cache. SUITE_EMBEDDER names another embedder of images, which needs a cache of its own.
"""

import functools
import gzip
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import alterations
import numpy as np
from PIL import Image

from embedding_density import Gate, Index, Text
from embedding_density.data.sources.read import read_source
from embedding_density.index.index import unwrap
from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS, load_recorded
from embedding_density.models.inference import run_models

EMBEDDER = os.environ.get("SUITE_EMBEDDER", "facebook/dinov2-small")
CLASSIFIER = "timm/resnet50.a1_in1k"
CACHE = Path(os.environ.get("EMBEDDING_DENSITY_CACHE", Path.home() / ".cache" / "embedding-density-benchmarks"))
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
FRAMES, CROPS = 10, 5
SUITES = ("tiny", "fashion", "tuned", "dogs", "clinc")
# Each altered split: the alteration, how many images it draws at random (None for all), and its copies of each.
_ALTERED = {
    "blurred": (alterations.blurred, 600, 1),
    "noisy": (alterations.noisy, 500, 1),
    "bursts": (alterations.video_frame, 200, FRAMES),
    "crops": (alterations.cropped, None, CROPS),
    "sketches": (alterations.sketched, None, 1),
}


def data_folder():
    return Path(os.environ["EMBEDDING_DENSITY_DATA"])


@dataclass
class Split:
    """Labels are numbers of the base set's classes, and so of the columns of `logits`."""

    embeddings: np.ndarray
    labels: np.ndarray | None = None
    logits: np.ndarray | None = None

    def __len__(self):
        return len(self.embeddings)

    def __getitem__(self, rows):
        return Split(*(None if array is None else array[rows] for array in vars(self).values()))

    def calibrate(self, index, **options):
        return Gate.calibrate(index, self.embeddings, labels=self.labels, logits=self.logits, **options)

    def evaluate(self, gate):
        return gate.evaluate(self.embeddings, labels=self.labels, logits=self.logits)

    def predict(self, gate):
        return gate.predict(self.embeddings, logits=self.logits)


def split(suite, name):
    """base, val or test of a suite, or an extra that is listed at the end of this file.

    An altered split is made from `test`, or from another that it names, as in `blurred-val`.
    """
    file = CACHE / suite / f"{name}.npz"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        made = {"fashion": _fashion, "tuned": _fashion, "clinc": _clinc}.get(suite, _imagenet)(suite, name)
        np.savez(file, **{key: array for key, array in vars(made).items() if array is not None})
    return Split(**np.load(file))


def pictures_of(suite, name):
    """The images of base, val or test, in the order of that split's rows."""
    if suite in ("fashion", "tuned"):
        return _fashion_images(name)[0]
    return read_source(data_folder() / suite / name).contents


def base_index(suite):
    base = split(suite, "base")
    return Index.from_embeddings(base.embeddings, labels=base.labels)


@functools.cache
def _model(name, role):
    return load_recorded(name, role, None)[0]


def outputs(name, role, pictures):
    batches = run_models({role: _model(name, role)}, pictures, range(len(pictures)))
    return np.concatenate([batch.outputs[role] for batch in batches])


def _altered(kind, images, labels):
    import torch

    torch.manual_seed(0)
    random, (alter, count, copies) = np.random.default_rng(0), _ALTERED[kind]
    rows = np.repeat(np.arange(len(images)) if count is None else random.permutation(len(images))[:count], copies)
    return [alter(images[row], random) for row in rows], np.asarray(labels)[rows]


def _imagenet(suite, name):
    from timm.data import ImageNetInfo

    classes = sorted(os.listdir(data_folder() / suite / "base"))
    kind, _, part = name.partition("-")
    if kind in _ALTERED:
        items = read_source(data_folder() / suite / (part or "test"))
        pictures, labels = _altered(kind, [Image.open(file).convert("RGB") for file in items.contents], items.labels)
        embeddings = outputs(EMBEDDER, "embedder", pictures)
    else:
        folder = data_folder() / name if name == "textures" else data_folder() / suite / name
        items = unwrap(Index.build(folder, CACHE / suite / f"{name}.index", embedder=EMBEDDER)).as_items()
        pictures, labels, embeddings = items.contents, items.labels, items.embeddings
    numbers = None if name in ("textures", "unseen") else np.array([classes.index(label) for label in labels])
    if name == "base":
        return Split(embeddings, numbers)
    columns = [ImageNetInfo().label_names().index(wordnet_id) for wordnet_id in classes]
    return Split(embeddings, numbers, outputs(CLASSIFIER, "classifier", pictures)[:, columns])


def _fashion_images(name):
    kind, _, part = name.partition("-")
    if kind in _ALTERED:
        return _altered(kind, *_fashion_images(part or "test"))
    if name == "textures":
        files = read_source(data_folder() / name).contents
        return [Image.open(file).convert("L").resize((28, 28)) for file in files], None
    rows = {"base": slice(10_000), "val": slice(2500), "test": slice(2500, 5000)}[name]

    def read(content, offset):
        file = FASHION / f"{'train' if name == 'base' else 't10k'}-{content}-ubyte.gz"
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=offset)

    images = read("images-idx3", 16).reshape(-1, 28, 28)[rows]
    return list(map(Image.fromarray, images)), read("labels-idx1", 8)[rows].astype(np.int64)


def _fashion(suite, name):
    """`tuned` has the images of `fashion`, and a stronger classifier."""
    images, labels = _fashion_images(name)
    embeddings = outputs(EMBEDDER, "embedder", images) if suite == "fashion" else split("fashion", name).embeddings
    return Split(embeddings, labels, None if name == "base" else _fashion_classifier(suite)(images))


@functools.cache
def _fashion_classifier(suite):
    import classifiers

    recipe = {
        "fashion": (classifiers.two_convolutions, lambda images: images, 6),
        "tuned": (classifiers.pretrained_resnet, classifiers.mirrored_and_moved, 4),
    }
    images, labels = _fashion_images("base")
    return classifiers.train_on_images(*recipe[suite], np.stack(images), labels, CACHE / suite / "classifier.pt")


def clinc_texts(name):
    """The texts of one of CLINC150's own splits, and their labels."""
    return map(list, zip(*json.loads((data_folder() / "clinc/data_full.json").read_text())[name], strict=True))


@functools.cache
def clinc_classifier():
    import classifiers

    return classifiers.train_on_texts(*clinc_texts("train"))


def _clinc(suite, name):
    texts, labels = clinc_texts({"base": "train", "unseen": "oos_test", "unseen-val": "oos_val"}.get(name, name))
    embeddings = outputs(DEFAULT_EMBEDDERS["text"], "embedder", list(map(Text, texts)))
    numbers = None if name.startswith("unseen") else np.unique(labels, return_inverse=True)[1]
    return Split(embeddings, numbers, None if name == "base" else clinc_classifier()(texts))


if __name__ == "__main__":
    shifts = ["textures", "blurred", "noisy"]
    extras = {
        "tiny": [*shifts, "blurred-val", "unseen", "bursts"],
        "fashion": shifts,
        "tuned": shifts,
        "dogs": ["textures", "crops-val", "crops-test", "sketches"],
        "clinc": ["unseen", "unseen-val"],
    }
    for part in sys.argv[1:] or [
        f"{suite}/{name}" for suite in SUITES for name in ("base", "val", "test", *extras[suite])
    ]:
        print(part, len(split(*part.split("/"))), flush=True)
