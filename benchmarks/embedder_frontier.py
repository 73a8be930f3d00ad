"""What each embedder costs, and the coverage that it buys. It reads only `base` and `val`, so it can guide a choice.

Usage: embedder_frontier.py [POINT]... Each suite's base set is cut to 2,000 items. A gate is calibrated on one half of
`val` and measured on the other, for 10 random halves.
"""

import functools
import sys
from dataclasses import replace

import numpy as np
import torch
from common import heading, machine, row, scaled, timed
from suites import CACHE, pictures_of, split

from embedding_density import Index, NotCertified
from embedding_density.models.fingerprint import load_recorded
from embedding_density.models.inference import run_models
from embedding_density.models.model import LoadOptions

SMALL, BASE = "facebook/dinov2-small", "facebook/dinov2-base"
SUITES = scaled(("tiny", "fashion", "tuned", "dogs"), ("dogs",))
BASE_ITEMS, HALVES, TIMED_IMAGES = 2000, scaled(10, 1), scaled(64, 2)
# Tokens are reduced to a quarter before this block, which halves the cost.
REDUCED_BLOCK = 4


def drop_tokens(block, inputs):
    """Keep the patches that the class token attends to most."""
    tokens = inputs[0]
    queries, keys, _ = block.qkv(block.norm1(tokens)).unflatten(2, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
    attention = (queries[:, :, :1] @ keys[:, :, 1:].mT / keys.shape[-1] ** 0.5).softmax(-1).mean(dim=(1, 2))
    kept = attention.topk(attention.shape[1] // 4).indices[..., None]
    return torch.cat([tokens[:, :1], tokens[:, 1:].take_along_dim(kept, dim=1)], dim=1)


def merge_tokens(block, inputs):
    """Average each square of four patches."""
    tokens = inputs[0]
    side = int((tokens.shape[1] - 1) ** 0.5) // 2
    merged = tokens[:, 1:].unflatten(1, (side, 2, side, 2)).mean(dim=(2, 4)).flatten(1, 2)
    return torch.cat([tokens[:, :1], merged], dim=1)


# The model, its input size, and how its tokens are reduced.
POINTS = {
    "small-224": (SMALL, None, None),
    "small-112": (SMALL, 112, None),
    "small-154": (SMALL, 154, None),
    "small-154-int8": ("fast", 154, None),
    "small-168-int8": ("fast", 168, None),
    "small-224-dropped": (SMALL, None, drop_tokens),
    "small-224-merged": (SMALL, None, merge_tokens),
    "base-224": (BASE, None, None),
}


@functools.cache
def embedder(point):
    name, size, reduce = POINTS[point]
    model = load_recorded(name, "embedder", "cpu", LoadOptions(size=size)).model
    if reduce:
        model.network.module.blocks[REDUCED_BLOCK].register_forward_pre_hook(reduce)
    return model


def embed(point, pictures):
    batches = run_models({"embedder": embedder(point)}, pictures, range(len(pictures)))
    return np.concatenate([batch.outputs["embedder"] for batch in batches])


def embedded(point, suite, name):
    """A split with this point's embeddings."""
    whole = split(suite, name)
    rows = np.sort(np.random.default_rng(0).permutation(len(whole))[: BASE_ITEMS if name == "base" else None])
    file = CACHE / "frontier" / point / f"{suite.replace('tuned', 'fashion')}-{name}.npy"
    if not file.exists():
        pictures = pictures_of(suite, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, embed(point, [pictures[at] for at in rows]))
    return replace(whole[rows], embeddings=np.load(file))


def coverage(point, suite, method="auto"):
    base, val, found = embedded(point, suite, "base"), embedded(point, suite, "val"), []
    index = Index.from_embeddings(base.embeddings, labels=base.labels)
    for seed in range(HALVES):
        first, second = np.array_split(np.random.default_rng(seed).permutation(len(val)), 2)
        try:
            found.append(val[second].predict(val[first].calibrate(index, method=method)).accepted.mean())
        except NotCertified:
            found.append(0.0)
    return float(np.mean(found))


def main(points):
    print(machine())
    photos = pictures_of("dogs", "val")[:TIMED_IMAGES]
    seconds = [{point: timed(embed, point, photos)[0] for point in points} for _ in range(scaled(4, 1))]
    heading("embedder", "ms an image", *SUITES)
    row("none: softmax", "", *(coverage(points[0], suite, "softmax") for suite in SUITES))
    for point in points:
        milliseconds = min(each[point] for each in seconds) / len(photos) * 1000
        row(point, f"{milliseconds:.1f}", *(coverage(point, suite) for suite in SUITES))


if __name__ == "__main__":
    main(sys.argv[1:] or list(POINTS))
