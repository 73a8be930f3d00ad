"""`auto` beside the best simple method, in made-up settings that were chosen to be awkward for it."""

import warnings

import numpy as np
from common import heading, row, scaled
from from_tests import World

from embedding_density import Gate

warnings.simplefilter("ignore")
SETTINGS = {
    "2 classes": ({"classes": 2, "skill": 1.5, "apart": 1}, 1),
    "1,000 classes": ({"classes": 1000, "skill": 4, "apart": 4.5}, 1),
    "classes from 80% to 0.5%": ({"shares": [0.8, 0.15, 0.03, 0.01, 0.005, 0.005], "apart": 2}, 1),
    "a useless embedder": ({"apart": 0}, 1),
    "a weak embedder": ({"apart": 1}, 1),
    "a weak classifier": ({"skill": 1}, 1),
    "logits 20 times too small": ({"apart": 1}, 0.05),
    "logits 20 times too large": ({"apart": 1}, 20),
}


def gain(world, index, size, method, scale, test):
    val = world.draw(size)
    gate = Gate.calibrate(index, val.x, labels=val.y, logits=scale * val.z, method=method, coverage=0.8)
    return gate.evaluate(test.x, labels=test.y, logits=scale * test.z).ncg


heading("NCG", "best simple method", "auto, 100 items, mean of 10", "worst of the 10", "auto, 100,000 items")
for name, (settings, scale) in SETTINGS.items():
    world = World(**settings)
    index, test = world.index(scaled(3000, 200)), world.draw(scaled(4000, 200))
    simple = max(
        gain(world, index, scaled(2000, 100), method, scale, test) for method in ("softmax", "margin", "density")
    )
    small = [gain(world, index, 100, "auto", scale, test) for _ in range(scaled(10, 1))]
    row(name, simple, np.mean(small), min(small), gain(world, index, scaled(100_000, 100), "auto", scale, test))
