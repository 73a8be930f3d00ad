"""Certificates and drift tests on items that depend on each other, with their groups named and with them found.

Usage: dependent_items.py [made-up] [real]
"""

import sys
import warnings
from contextlib import suppress

import numpy as np
from common import heading, row, scaled
from from_tests import World
from suites import CROPS, base_index, split

from embedding_density import Gate, NotCertified

warnings.simplefilter("ignore")
DRAWS, POPULATION = scaled(200, 1), scaled(10_000, 200)
# Dimensions, subjects at calibration, their sizes, and their share of the variance within a class.
SETTINGS = [
    (48, 150, [3], 0.9),
    (96, 120, [8], 0.55),
    (96, 120, [1, 2, 4, 16], 0.7),
    (192, 70, [15], 0.4),
    (384, 100, [6], 0.25),
    (48, 120, [6], 0.25),
]


def alarms(gate, x, logits, groups):
    return [test(x, logits=logits, groups=groups).drifted for test in (gate.drift, gate.monitor().update)]


def made_up(dimensions, subjects, sizes, shared, are_named):
    world = World(classes=8, dimensions=dimensions, apart=3, skill=2.3, seed=dimensions)
    index, population = world.index(500), world.draw(POPULATION)
    found, coverages, broken, raised = [], [], 0, np.zeros(2, int)
    for _ in range(DRAWS):
        (val, val_groups), (new, groups) = (world.subjects(np.resize(sizes, each), shared) for each in (subjects, 50))
        given = {"labels": val.y, "logits": val.z, "groups": val_groups if are_named else None}
        gate = Gate.calibrate(index, val.x, coverage=0.8, **given)
        found.append(gate.calibration.groups)
        raised += alarms(gate, new.x, new.z, groups if are_named else None)
        with suppress(NotCertified):
            accepted = Gate.calibrate(index, val.x, **given).predict(population.x, logits=population.z).accepted
            coverages.append(accepted.mean())
            broken += (~population.correct[accepted]).mean() > 0.05
    setting = dimensions, f"{subjects} of {', '.join(map(str, sizes))}", f"{shared:.0%}"
    groups = "named" if are_named else f"{np.mean(found):.0f} found"
    row(*setting, groups, len(coverages), sum(coverages) / DRAWS, broken, *raised)


def crops(are_named):
    """The photos are dealt anew for each draw: 150 to calibrate on, and 40 as a clean batch."""
    index, pool, random = base_index("dogs"), split("dogs", "crops-test"), np.random.default_rng(0)
    found, raised = [], np.zeros(2, int)
    for _ in range(DRAWS):
        photos = random.permutation(len(pool) // CROPS)
        parts = photos[: len(photos) * 3 // 5], photos[-40:]
        val, new = (pool[(CROPS * part[:, None] + np.arange(CROPS)).ravel()] for part in parts)
        val_groups, groups = (np.repeat(part, CROPS) if are_named else None for part in parts)
        gate = Gate.calibrate(
            index, val.embeddings, labels=val.labels, logits=val.logits, groups=val_groups, coverage=0.8
        )
        found.append(gate.calibration.groups)
        raised += alarms(gate, new.embeddings, new.logits, groups)
    row("named" if are_named else f"{np.mean(found):.0f} found", *raised)


def groups_in(suite, name, true_groups):
    items = split(suite, name)
    given = {"labels": items.labels, "logits": items.logits, "coverage": 0.8}
    found = Gate.calibrate(base_index(suite), items.embeddings, **given).calibration
    row(f"{suite}/{name}", f"{found.items:,}", f"{true_groups:,}", f"{found.groups:,}")


if "made-up" in sys.argv or not sys.argv[1:]:
    outcomes = f"certified, of {DRAWS}", "mean coverage", "error above 5%", "alarms: batch", "stream"
    heading("dimensions", "subjects", "shared", "groups", *outcomes)
    for setting in SETTINGS:
        made_up(*setting, are_named=False)
    for setting in SETTINGS[2::3]:
        made_up(*setting, are_named=True)
if "real" in sys.argv or not sys.argv[1:]:
    heading("groups in 150 photos' crops", f"alarms in {DRAWS}: batch", "stream")
    crops(are_named=False)
    crops(are_named=True)
    heading("set", "items", "true groups", "found")
    for suite, name, true_groups in (
        ("dogs", "crops-test", 250),
        ("dogs", "sketches", 250),
        ("tiny", "bursts", 200),
        ("tiny", "test", 2500),
        ("fashion", "test", 2500),
    ):
        groups_in(suite, name, true_groups)
