"""Batches of 200 from `tiny`, at alpha 0.01, beside dataeval's detectors on the same embeddings.

Usage: drift_batches.py [WORD], to run only the kinds of batch with that word in their name.
"""

import sys
import warnings

import numpy as np
from common import dataeval_shift, heading, row, scaled, timed
from suites import FRAMES, Split, base_index, split

from embedding_density import Gate

warnings.simplefilter("ignore")
shift = dataeval_shift()
ALPHA, SIZE, DRAWS = 0.01, 200, scaled(200, 1)
# Each univariate test takes about a second. dataeval's MMD test takes several, and is left out.
SLOW, SLOW_DRAWS = "Univariate", scaled(10, 1)

base, val, test, blurred, bursts = (split("tiny", name) for name in ("base", "val", "test", "blurred", "bursts"))
# The test's weights were chosen with the even rows.
unseen = split("tiny", "unseen")[1::2]
gate = Gate.calibrate(base_index("tiny"), val.embeddings, labels=val.labels, logits=val.logits)
accuracy = np.bincount(val.labels, val.logits.argmax(axis=1) == val.labels) / np.bincount(val.labels)
hardest = test[np.isin(test.labels, np.argsort(accuracy)[:25])]


def some(pool, random, size=SIZE):
    return pool[random.choice(len(pool), size, replace=False)]


def with_unseen(random):
    parts = some(test, random, 170), some(unseen, random, 30)
    return Split(
        np.concatenate([part.embeddings for part in parts]), None, np.concatenate([part.logits for part in parts])
    )


def in_bursts(random):
    scenes = random.choice(len(bursts) // FRAMES, SIZE // FRAMES, replace=False)
    return bursts[(FRAMES * scenes[:, None] + np.arange(FRAMES)).ravel()]


def swapped(random):
    batch = some(test, random)
    return Split(batch.embeddings, None, 1.5 * batch.logits)


BATCHES = {
    "clean": lambda random: some(test, random),
    "clean, in bursts of ten frames": in_bursts,
    "15% unseen classes": with_unseen,
    "the hardest quarter of the classes": lambda random: some(hardest, random),
    "logits times 1.5": swapped,
    "blurred": lambda random: some(blurred, random),
}


def unit(embeddings):
    return embeddings.astype(np.float32) / np.linalg.norm(embeddings.astype(np.float32), axis=1, keepdims=True)


def peer(detector, reference):
    detector.fit(unit(reference.embeddings))
    return lambda batch: detector.predict(unit(batch.embeddings)).drifted


DETECTORS = {
    "ours, with logits": lambda batch: gate.drift(batch.embeddings, logits=batch.logits, alpha=ALPHA).drifted,
    "ours, without": lambda batch: gate.drift(batch.embeddings, alpha=ALPHA).drifted,
    "KNeighbors, base": peer(shift.DriftKNeighbors(p_val=ALPHA, distance_metric="cosine"), base),
    "KNeighbors, val": peer(shift.DriftKNeighbors(p_val=ALPHA, distance_metric="cosine"), val),
    "Univariate, val": peer(shift.DriftUnivariate(p_val=ALPHA), val),
}

heading("flagged", *DETECTORS)
seconds = {name: [] for name in DETECTORS}
for title, draw in BATCHES.items():
    if not all(word in title for word in sys.argv[1:]):
        continue
    shares = []
    for name, detect in DETECTORS.items():
        random = np.random.default_rng(0)
        runs = [timed(detect, draw(random)) for _ in range(SLOW_DRAWS if name.startswith(SLOW) else DRAWS)]
        seconds[name] += [taken for taken, _ in runs]
        shares.append(f"{np.mean([flagged for _, flagged in runs]):.1%}")
    row(title, *shares)
row("seconds a batch", *(float(np.median(taken)) for taken in seconds.values()))
