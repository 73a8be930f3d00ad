"""The demo's data and model: folders of scikit-learn's handwritten digits, and a classifier trained on the spot."""

from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_digits

from .data.storage.atomic import claim_folder
from .data.tables.read import read_table
from .models.loaders.transformers import quiet

_KNOWN_DIGITS = 7
# As few as still certify something, because embedding them takes most of the demo's time.
_IMAGES_PER_KNOWN_DIGIT = {"train": 40, "val": 25, "new": 8}
_IMAGES_PER_UNKNOWN_DIGIT = 5


def prepare(folder: Path) -> list[list[str]]:
    """Write the images and the classifier to `folder`, and return the arguments of the commands to run on them."""
    claim_folder(folder, "demo")
    _train_classifier(*_write_images(folder), folder / "classifier")

    def at(name: str) -> str:
        return str(folder / name)

    report = ["--report", at("report.html")]
    return [
        ["index", at("train"), "-o", at("train.index"), "--embedder", "facebook/dinov2-small"],
        ["calibrate", at("train.index"), at("val"), "-o", at("gate.json"), "--classifier", at("classifier")],
        ["predict", at("gate.json"), at("new"), "-o", at("decisions.csv"), "--audit-rate", "0.2", *report],
    ]


def summarize(folder: Path) -> str:
    """Say how the gate did on known and unknown digits. The true digit is the name of each image's folder."""
    table = read_table(folder / "decisions.csv", key=("id",))
    digit, predicted = np.array([int(name[0]) for name in table.keys("id")]), table.numbers("prediction")
    accepted = np.array(table.keys("accepted")) == "true"
    known, wrong = digit < _KNOWN_DIGITS, digit != predicted
    return (
        f"Of {known.sum()} known digits the classifier misread {(known & wrong).sum()}. The gate accepted "
        f"{(known & accepted).sum()}, of which {(known & wrong & accepted).sum()} are wrong. Of {(~known).sum()} "
        f"images of 7, 8 and 9, which no certificate covers, it refused {(~known & ~accepted).sum()}."
    )


def _write_images(folder: Path) -> tuple[list[Image.Image], list[int]]:
    """Write the train, val and new folders, and return the training images with their digits.

    The unknown digits appear only among the new images.
    """
    digits, random = load_digits(), np.random.default_rng(0)
    training: list[Image.Image] = []
    labels: list[int] = []
    for digit in range(10):
        numbers = iter(random.permutation(np.flatnonzero(digits.target == digit)))
        sizes = _IMAGES_PER_KNOWN_DIGIT if digit < _KNOWN_DIGITS else {"new": _IMAGES_PER_UNKNOWN_DIGIT}
        for part, size in sizes.items():
            (folder / part / str(digit)).mkdir(parents=True, exist_ok=True)
            for number in islice(numbers, size):
                ink = np.pad(digits.images[number], 1) * 255 / 16
                image = Image.fromarray(255 - ink.astype(np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)
                image.save(folder / part / str(digit) / f"{number:04}.png")
                if part == "train":
                    training.append(image.convert("RGB"))
                    labels.append(digit)
    return training, labels


def _train_classifier(images: list[Image.Image], labels: list[int], folder: Path) -> None:
    """Train and save a tiny ResNet. It sees only six pixels, so that it makes mistakes for the gate to catch."""
    torch.manual_seed(0)
    processor = transformers.ViTImageProcessor(size={"height": 3, "width": 2})
    names = {digit: str(digit) for digit in range(_KNOWN_DIGITS)}
    config = transformers.ResNetConfig(
        embedding_size=32, hidden_sizes=[32], depths=[1], layer_type="basic", id2label=names
    )
    model = transformers.ResNetForImageClassification(config)
    pixels, targets = processor(images, return_tensors="pt")["pixel_values"], torch.tensor(labels)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(100):
        optimizer.zero_grad()
        model(pixel_values=pixels, labels=targets).loss.backward()
        optimizer.step()
    with quiet():
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
