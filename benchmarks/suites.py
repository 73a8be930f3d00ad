"""The quality suites as arrays, embedded once with dinov2-small and cached outside the repository.

Usage: suites.py [SUITE/SPLIT]..., to fill the cache. EMBEDDING_DENSITY_DATA names the data folder, and
EMBEDDING_DENSITY_CACHE the cache.
"""

import functools
import gzip
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torchvision.transforms import v2

from embedding_density import Index
from embedding_density.data.sources.read import read_source
from embedding_density.index.index import unwrap
from embedding_density.models.fingerprint import load_recorded
from embedding_density.models.inference import run_models

EMBEDDER = "facebook/dinov2-small"
CLASSIFIER = "timm/resnet50.a1_in1k"
CACHE = Path(os.environ.get("EMBEDDING_DENSITY_CACHE", Path.home() / ".cache" / "embedding-density-benchmarks"))
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
FRAMES, CROPS = 10, 5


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


def split(suite, name):
    """base, val or test of tiny, dogs or fashion; also the extras that are listed at the end of this file."""
    file = CACHE / suite / f"{name}.npz"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        made = _fashion(name) if suite == "fashion" else _imagenet(suite, name)
        np.savez(file, **{key: array for key, array in vars(made).items() if array is not None})
    return Split(**np.load(file))


def base_index(suite):
    base = split(suite, "base")
    return Index.from_embeddings(base.embeddings, labels=base.labels)


@functools.cache
def _model(name, role):
    return load_recorded(name, role, None)[0]


def outputs(name, role, pictures):
    batches = run_models({role: _model(name, role)}, pictures, range(len(pictures)))
    return np.concatenate([batch.outputs[role] for batch in batches])


def _imagenet(suite, name):
    from timm.data import ImageNetInfo

    classes = sorted(os.listdir(data_folder() / suite / "base"))
    kind, _, part = name.partition("-")
    if kind in ("blurred", "bursts", "crops", "sketches"):
        items = read_source(data_folder() / suite / (part or "test"))
        pictures, labels = _altered(kind, items) if kind in ("blurred", "bursts") else _redrawn(kind, items)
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


def _altered(kind, items):
    """600 images under a Gaussian blur of one pixel, or 200 that each become ten near-identical frames."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(items))[: 600 if kind == "blurred" else 200]
    rows = rows if kind == "blurred" else np.repeat(rows, FRAMES)

    def frame(image):
        shift = random.uniform(-0.5, 0.5, 2)
        moved = image.resize((62, 62), Image.BICUBIC, (*(1 + shift), *(63 + shift)))
        lit = np.asarray(ImageEnhance.Brightness(moved).enhance(random.uniform(0.97, 1.03)))
        return Image.fromarray((lit + random.normal(0, 1.5, lit.shape)).clip(0, 255).astype(np.uint8))

    images = [Image.open(items.contents[row]).convert("RGB") for row in rows]
    altered = [image.filter(ImageFilter.GaussianBlur(1)) if kind == "blurred" else frame(image) for image in images]
    return altered, [items.labels[row] for row in rows]


def _redrawn(kind, items):
    """Every image as five random crops of 50% to 100% of its area, half of them mirrored; or as a pencil sketch."""
    torch.manual_seed(0)
    crop = v2.Compose([v2.RandomResizedCrop(224, (0.5, 1)), v2.RandomHorizontalFlip()])
    images = [Image.open(file).convert("RGB") for file in items.contents]
    if kind == "crops":
        return [crop(image) for image in images for _ in range(CROPS)], np.repeat(items.labels, CROPS).tolist()
    blurred = (image.convert("L").resize((224, 224)).filter(ImageFilter.GaussianBlur(1)) for image in images)
    return [ImageOps.autocontrast(image.filter(ImageFilter.CONTOUR), 2) for image in blurred], items.labels


def fashion_images(name):
    part = "train" if name == "base" else "t10k"
    rows = {"base": slice(10_000), "val": slice(2500), "test": slice(2500, 5000)}[name]
    images = np.frombuffer(
        gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    labels = np.frombuffer(gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return images.reshape(-1, 28, 28)[rows], labels[rows].astype(np.int64)


def fashion_logits(images):
    network = _fashion_classifier()
    with torch.no_grad():
        return network(torch.tensor(images)[:, None] / 255).numpy()


def _fashion(name):
    images, labels = fashion_images(name)
    embeddings = outputs(EMBEDDER, "embedder", [Image.fromarray(image) for image in images])
    return Split(embeddings, labels, None if name == "base" else fashion_logits(images))


@functools.cache
def _fashion_classifier():
    from torch import nn

    torch.manual_seed(0)
    images, labels = map(torch.tensor, fashion_images("base"))
    network = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(64 * 49, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    epochs, batch = 6, 100
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=epochs * len(images) // batch)
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(batch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[rows, None] / 255), labels[rows]).backward()
            optimizer.step()
            schedule.step()
    return network.eval()


if __name__ == "__main__":
    extras = {
        "dogs": ["textures", "crops-val", "crops-test", "sketches"],
        "tiny": ["textures", "unseen", "blurred", "bursts"],
        "fashion": [],
    }
    for part in sys.argv[1:] or [
        f"{suite}/{name}" for suite in extras for name in ("base", "val", "test", *extras[suite])
    ]:
        print(part, len(split(*part.split("/"))), flush=True)
