"""A finite population that is searched once, so that a guarantee can be tried on many draws quickly."""

import numpy as np
from scipy.stats import binom
from worlds import World

from embedding_density import NotCertified
from embedding_density.gate.calibration.rule_fit import LabeledEvidence
from embedding_density.gate.calibration.target import Target
from embedding_density.gate.gate import pipeline_of
from embedding_density.gate.rule import apply_rule
from embedding_density.metrics.groups import Groups


def allowed(draws):
    """The most failures that a true rate of 5% gives, but for one run in a hundred."""
    return binom.ppf(0.99, draws, 0.05)


class Population:
    """Calibration sets are drawn from it with replacement, so what a rule does on all of it is that rule's truth."""

    def __init__(self, world, size=5000):
        self.random, base, sample = world.random, world.draw(600), world.draw(size)
        pipeline = pipeline_of(world.gate(300, world.index_of(base), coverage=0.5))
        features = pipeline.extractor(sample.x, {"logits": sample.z}).extract_all(30)
        self.evidence, self.true = pipeline.evidence_builder.evidence(features), sample.y.copy()
        self.base_counts, self.scales = np.bincount(base.y, minlength=world.classes), pipeline.spec.rule.support_scales

    def draw(self, size, protected=None):
        rows = self.random.integers(len(self.true), size=size)
        items = self.evidence.take(rows), self.true[rows], Groups.independent(size), False
        return LabeledEvidence(*items, self.scales, -1e9, self.base_counts, [], protected or {}, 30)

    def trial(self, size, *, method="auto", max_error=None, coverage=None, max_miss=None, corrections=False):
        """Calibrate on a new draw. Gives the certified error, the answers and what is accepted; None if refused."""
        target = Target.checked(method, max_error, coverage, 0.95, None, max_miss, corrections=corrections)
        labeled = self.draw(size, max_miss)
        fit = labeled.fit_rule(target)
        try:
            selection = fit.selector.select()
        except NotCertified:
            return None
        found = apply_rule(labeled.rule(target, fit, selection), self.evidence)
        return selection.max_error, found.answers, found.accepted

    def failures(self, draws, size, **options):
        """Count the draws that are certified, and those of them in which any bound is wrong."""
        results = list(filter(None, (self.trial(size, **options) for _ in range(draws))))

        def is_broken(bound, answers, accepted):
            passed = accepted & (answers != self.true)
            misses = (passed[self.true == code].mean() > rate for code, rate in options.get("max_miss", {}).items())
            return passed.sum() > bound * accepted.sum() or any(misses)

        return len(results), sum(is_broken(*result) for result in results)


def with_random_labels(size=20_000):
    """The classes lie far apart, but 5.1% of the labels are changed at random, so every answer is wrong too often."""
    population = Population(World(apart=7, skill=1.5), size)
    changed = population.random.permutation(size)[: round(0.051 * size)]
    population.true[changed] = (population.true[changed] + population.random.integers(1, 6, len(changed))) % 6
    return population


def with_random_mistakes(size=5000):
    """No score tells the mistakes, so one that was fitted to the certifying labels would flatter its bound."""
    population = Population(World(), size)
    population.true = (population.evidence.predicted + (population.random.random(size) < 0.2)) % 6
    return population


def with_hidden_defects(size=3000):
    """10.5% of class 1 look just like class 0, so no gate that accepts nearly all of that misses only 10%."""
    population = Population(World(classes=2, apart=8, skill=5, shares=[0.7, 0.3]), size)
    population.true[np.flatnonzero(population.true == 0)[: round(population.true.sum() * 0.105 / 0.895)]] = 1
    return population
