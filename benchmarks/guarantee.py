"""The certificate as a claim: how often the whole default procedure gives a gate above its error.

Each item's chance of being wrong is known, so a gate's true error is that chance averaged over
the accepted part of a large population.

Usage: guarantee.py [options], to run only the second table.
"""

import sys
import warnings

import numpy as np
from common import heading, row, scaled
from from_tests import World, populations
from scipy.special import expit

from embedding_density import Gate, InputError
from embedding_density.gate.gate import pipeline_of
from embedding_density.gate.predict import neighbors_needed
from embedding_density.gate.rule import apply_rule
from embedding_density.index.index import unwrap

warnings.simplefilter("ignore")
DRAWS, POPULATION = scaled(400, 2), scaled(40_000, 500)


def chances_wrong(case, index, sample):
    if case == "sharp: every item 5.1%":
        return np.full(len(sample.x), 0.051)
    found = index.search(sample.x, 10)
    if case == "by distance alone":
        return 0.5 * expit(60 * (found.distances[:, -1] - 0.63))
    top_two = np.sort(sample.z)[:, -2:]
    agreement = (unwrap(index).class_numbers[found.rows] == sample.z.argmax(axis=1)[:, None]).mean(axis=1)
    return expit(0.8 - 0.5 * (top_two[:, 1] - top_two[:, 0]) - 3.5 * agreement)


def trial(case, size):
    world = World(apart=3, skill=2, seed=size)
    index, population = world.index(400), world.draw(POPULATION)
    risks, features, errors, coverages, methods = chances_wrong(case, index, population), None, [], [], []
    for _ in range(DRAWS):
        val = world.draw(size)
        predicted = val.z.argmax(axis=1)
        labels = np.where(world.random.random(size) < chances_wrong(case, index, val), (predicted + 1) % 6, predicted)
        try:
            gate = Gate.calibrate(index, val.x, labels=labels, logits=val.z)
        except InputError:
            continue
        # The population is searched once, with as many neighbors as any gate can ask for.
        features = features or pipeline_of(gate).extractor(population.x, {"logits": population.z}).extract_all(100)
        assert neighbors_needed(gate.spec) <= 100
        accepted = apply_rule(gate.spec.rule, pipeline_of(gate).evidence_builder.evidence(features)).accepted
        errors.append(risks[accepted].mean())
        coverages.append(accepted.mean())
        methods.append(gate.method)
    broken = int((np.array(errors) > 0.05).sum())
    others = sum(method != "fused" for method in methods)
    row(case, f"{size:,}", len(errors), others, sum(coverages) / DRAWS, f"{broken} ({broken / DRAWS:.1%})")


def with_options():
    usual = populations.Population(World(apart=2.5, skill=1.8), scaled(10_000, 500))
    cases = [
        ("ordinary", usual, {"corrections": True}),
        (
            "sharp: 5.1% of the labels random",
            populations.with_random_labels(scaled(20_000, 500)),
            {"corrections": True},
        ),
        ("ordinary", usual, {"max_miss": {0: 0.08}}),
        ("sharp: 10.5% of a class hidden", populations.with_hidden_defects(), {"max_miss": {1: 0.1}, "max_error": 0.2}),
        ("ordinary", usual, {"coverage": 0.7}),
        ("sharp: mistakes at random", populations.with_random_mistakes(), {"coverage": 0.5}),
    ]
    heading("population", "options", "items", f"certified, of {DRAWS}", "a bound is wrong")
    for name, population, options in cases:
        for size in scaled((400, 1500), (400,)):
            certified, broken = population.failures(DRAWS, size, **options)
            row(name, ", ".join(options), f"{size:,}", certified, f"{broken} ({broken / DRAWS:.1%})")


if sys.argv[1:] != ["options"]:
    heading("mistakes fall", "items", f"certified, of {DRAWS}", "not by fused", "mean coverage", "true error above 5%")
    for case in ("by margin and neighbors", "by distance alone", "sharp: every item 5.1%"):
        for size in scaled((100, 400, 5000), (2000,)):
            trial(case, size)
with_options()
