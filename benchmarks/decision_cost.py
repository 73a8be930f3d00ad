"""A whole decision on a photo, given the classifier's logits, beside the time of that classifier: ResNet-50 in float32.

Usage: decision_cost.py [EMBEDDER]... The peer gets prepared pixels, in the layout and batch size that suit it best.
"""

import sys
import tempfile
from functools import partial
from itertools import product

import numpy as np
import timm
import torch
from common import heading, machine, row, scaled, timed
from suites import CLASSIFIER, data_folder

from embedding_density import Gate, Index
from embedding_density.models.fingerprint import load_recorded
from embedding_density.models.inference import run_models

IMAGES, ROUNDS = scaled(64, 2), scaled(4, 1)


def in_batches(module, pixels, size):
    with torch.inference_mode():
        return [module(batch) for batch in pixels.split(size)]


def resnets():
    for layout, size in product((torch.contiguous_format, torch.channels_last), scaled((1, 16), (2,))):
        module = timm.create_model(CLASSIFIER.removeprefix("timm/"), pretrained=True).eval().to(memory_format=layout)
        yield partial(in_batches, module, torch.randn(IMAGES, 3, 224, 224).to(memory_format=layout), size)


def gate_for(embedder, folder):
    """Its base set has 10,000 made-up vectors, which take as long to search as real ones."""
    loaded, random = load_recorded(embedder, "embedder", "cpu"), np.random.default_rng(0)
    labels = np.arange(scaled(10_500, 600)) % 100
    vectors = random.normal(size=(100, len(loaded.record.probe)))[labels]
    vectors += random.normal(size=vectors.shape)
    index = Index.build(vectors[500:], folder, labels=labels[500:], embedder=loaded)
    logits = random.normal(size=(500, 100)) + 4 * np.eye(100)[labels[:500]]
    gate = Gate.calibrate(index, vectors[:500], labels=labels[:500], logits=logits, coverage=0.8)
    gate.warm_up()
    return gate, logits[:IMAGES]


def main(embedders, scratch):
    print(machine())
    photos, classifier = (
        sorted(data_folder().glob("dogs/test/*/*"))[:IMAGES],
        load_recorded(CLASSIFIER, "classifier", "cpu"),
    )
    sides = {"ResNet-50 alone": list(resnets())}
    sides["as a gate runs it, from files"] = [lambda: list(run_models({"": classifier.model}, photos, range(IMAGES)))]
    for number, embedder in enumerate(embedders):
        gate, logits = gate_for(embedder, f"{scratch}/{number}")
        sides[f"a decision with {embedder}"] = [partial(gate.predict, photos, logits=logits)]
    rounds = [{name: min(timed(run)[0] for run in runs) for name, runs in sides.items()} for _ in range(ROUNDS)]
    best = {name: min(each[name] for each in rounds) for name in sides}
    heading(f"{IMAGES} photos", "ms an image", "of ResNet-50's time")
    for name, seconds in best.items():
        row(name, f"{seconds / IMAGES * 1000:.1f}", f"{seconds / best['ResNet-50 alone']:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:] or ["fast", "facebook/dinov2-small", "facebook/dinov2-base"], folder)
