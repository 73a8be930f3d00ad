"""Made-up data whose truth is known."""

import csv
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.special import softmax

from embedding_density import Gate, Index

COLORS = ["blue", "green", "red"]
# Each way to give a classifier's outputs, made from its logits.
FORMS = {
    "logits": lambda z: {"logits": z},
    "probabilities": lambda z: {"probabilities": softmax(z, axis=1)},
    "rounded probabilities": lambda z: {"probabilities": softmax(z, axis=1).round(3)},
    "confidence": lambda z: {"predictions": z.argmax(axis=1), "confidence": softmax(z, axis=1).max(axis=1)},
    "unbounded confidence": lambda z: {"predictions": z.argmax(axis=1), "confidence": z.max(axis=1)},
    "predictions": lambda z: {"predictions": z.argmax(axis=1)},
}
_TINTS = {"red": (190, 70, 70), "green": (70, 190, 70), "blue": (70, 70, 190), "grey": (128, 128, 128)}
_TINTS |= {"teal": (70, 190, 103), "black": (0, 0, 0), "white": (255, 255, 255), "pink": (255, 100, 255)}


def paint(color, random, size=40):
    blotches = np.array(_TINTS[color]) + random.normal(0, 50, (5, 5, 3))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize((size, size), Image.BICUBIC)


def paint_folder(folder, each, seed, colors=COLORS):
    random = np.random.default_rng(seed)
    for color in colors:
        (folder / color).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            paint(color, random).save(folder / color / f"{seed}-{number:03}.png")
    return folder


def paint_splits(folder, **sizes):
    """A subfolder for each keyword, with that many images of each color."""
    for seed, (name, each) in enumerate(sizes.items()):
        paint_folder(folder / name, each, seed)
    return folder


def pixels_as_embeddings(images):
    return np.stack([np.asarray(image.resize((4, 4)), float).ravel() - 128 for image in images])


def mean_colors(images):
    """A classifier of red, green and blue, with some noise from one pixel."""
    pixels = np.array([np.asarray(image.resize((40, 40))) for image in images])
    return pixels.mean(axis=(1, 2)) / 40 + pixels[:, 0, 0] / 60


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@dataclass
class Sample:
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray

    def __getitem__(self, rows):
        return Sample(self.x[rows], self.y[rows], self.z[rows])

    def __add__(self, other):
        return Sample(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def correct(self):
        return self.z.argmax(axis=1) == self.y

    def calibrate(self, index, **options):
        return Gate.calibrate(index, self.x, labels=self.y, logits=self.z, **options)

    def predict(self, gate, **options):
        return gate.predict(self.x, logits=self.z, **options)

    def evaluate(self, gate):
        return gate.evaluate(self.x, labels=self.y, logits=self.z)

    def save(self, path, **more):
        np.savez(path, embeddings=self.x, labels=self.y, logits=self.z, **more)
        return path


class World:
    """Gaussian classes. The embedder and the classifier see each item through their own noise."""

    def __init__(self, classes=6, dimensions=32, apart=3.5, skill=2.6, shares=None, seed=0):
        self.random = np.random.default_rng(seed)
        self.classes, self.skill, self.shares = classes, skill, shares
        centers = self.random.normal(size=(classes + 20, dimensions))
        self.centers = apart * centers / np.linalg.norm(centers, axis=1, keepdims=True)

    def draw(self, size, labels=None):
        y = self.random.choice(self.classes, size, p=self.shares) if labels is None else np.resize(labels, size)
        x = self.centers[y] + self.random.normal(size=(size, self.centers.shape[1]))
        z = self.skill * (
            self.skill * (y[:, None] == np.arange(self.classes)) + self.random.normal(size=(size, self.classes))
        )
        return Sample(x.astype(np.float32), y, z)

    def subjects(self, sizes, shared):
        """Items of subjects who account for `shared` of the variance within a class, and each item's subject."""
        subject = np.repeat(np.arange(len(sizes)), sizes)
        common = self.draw(len(sizes))[subject]
        own = self.draw(len(subject), common.y)
        mean = Sample(self.centers[own.y], own.y, self.skill**2 * (own.y[:, None] == np.arange(self.classes)))

        def mixed(mean, common, own):
            return mean + shared**0.5 * (common - mean) + (1 - shared) ** 0.5 * (own - mean)

        return Sample(mixed(mean.x, common.x, own.x), own.y, mixed(mean.z, common.z, own.z)), subject

    def unseen(self, size):
        return self.draw(size, self.classes + np.arange(20))

    def index(self, size=1500, **options):
        return self.index_of(self.draw(size), **options)

    @staticmethod
    def index_of(base, **options):
        return Index.from_embeddings(base.x, labels=base.y, **options)

    def gate(self, size=600, index=None, **options):
        return self.draw(size).calibrate(index or self.index(), **options)
