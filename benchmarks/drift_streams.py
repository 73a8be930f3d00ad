"""The stream monitor on made-up items, at alpha 0.01: false alarms, and the delay after unseen classes begin.

Every stream has a calibration set of its own, because the stated rate is over that draw too.
"""

import warnings

import numpy as np
from common import heading, row, scaled
from from_tests import World

warnings.simplefilter("ignore")
CLEAN_ITEMS, STREAMS = scaled(50_000, 100), scaled(50, 1)
CHANGE_AFTER, CHANGED_STREAMS, STEP, PATIENCE = scaled(2000, 100), scaled(15, 1), 20, scaled(5000, 100)

# About as hard as `tiny`: see the AUROC that is printed.
world = World(classes=10, dimensions=32, apart=3.0, skill=2.0)
index = world.index(500)


def alarms_on_clean_items(reference):
    monitor, clean = world.gate(reference, index, coverage=0.8).monitor(), world.draw(CLEAN_ITEMS)
    return monitor.update(clean.x, logits=clean.z).drifted


def delay(reference, share):
    monitor, clean = world.gate(reference, index, coverage=0.8).monitor(), world.draw(CHANGE_AFTER)
    monitor.update(clean.x, logits=clean.z)
    mixed = world.draw(
        PATIENCE,
        np.where(
            world.random.random(PATIENCE) < share,
            world.random.integers(10, 30, PATIENCE),
            world.random.integers(0, 10, PATIENCE),
        ),
    )
    for start in range(0, PATIENCE, STEP):
        part = mixed[start : start + STEP]
        if monitor.update(part.x, logits=part.z).drifted:
            return start + STEP
    return np.inf


known, unseen = (index.score(sample.x).density for sample in (world.draw(3000), world.unseen(3000)))
print(f"Density tells the unseen classes apart with an AUROC of {(known[:, None] > unseen).mean():.3f}.")
heading("reference", f"false alarms in {STREAMS} streams of {CLEAN_ITEMS:,}", "median delay, 15% unseen", "50% unseen")
for reference in (250, 2500):
    false_alarms = sum(alarms_on_clean_items(reference) for _ in range(STREAMS))
    delays = [np.median([delay(reference, share) for _ in range(CHANGED_STREAMS)]) for share in (0.15, 0.5)]
    row(f"{reference:,}", false_alarms, *(f"{items:.0f} items" for items in delays))
