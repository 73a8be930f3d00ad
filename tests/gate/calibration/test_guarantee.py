"""The certificate as a claim. benchmarks/guarantee.py runs the long form."""

import re
from contextlib import suppress

import numpy as np
import pytest
from populations import Population, allowed, with_hidden_defects, with_random_labels, with_random_mistakes
from worlds import World

from embedding_density import Gate, InputError, InputWarning, NotCertified
from embedding_density.gate.calibration.certify_threshold import certified_thresholds
from embedding_density.metrics.groups import Groups

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


def certify(scores, correct, max_error, risk, groups=None):
    groups = groups or Groups.independent(len(scores))
    return min(certified_thresholds(scores, correct, groups, max_error, risk), default=None)


@pytest.mark.parametrize("size", [100, 400, 5000])
@pytest.mark.parametrize(
    "error_above",
    [lambda t: 0.051 + 0 * t, lambda t: 0.1 * (1 - t), lambda t: 0.3 * (1 - t) ** 3, lambda t: 0.045 + 0.01 * (1 - t)],
    ids=["sharp", "linear", "steep", "nearly flat"],
)
def test_thresholds_keep_the_promise(size, error_above):
    random, broken, draws = np.random.default_rng(size), 0, 600
    for _ in range(draws):
        scores = random.random(size)
        # The chance of a mistake at one score is the slope of the mistakes above it.
        wrong_at = ((1 - scores + 1e-6) * error_above(scores - 1e-6) - (1 - scores) * error_above(scores)) / 1e-6
        threshold = certify(scores, random.random(size) >= wrong_at, 0.05, 0.05)
        broken += threshold is not None and error_above(threshold) > 0.05
    assert broken <= allowed(draws)


@pytest.mark.parametrize("wholly_wrong", [0.02, 0.035, 0.051])
@pytest.mark.parametrize(
    "sizes",
    [[7] * 90, [25] * 150, [30] * 40 + [1] * 400, [*range(1, 20)] * 10],
    ids=["small", "large", "a few large", "of all sizes"],
)
def test_thresholds_keep_the_promise_where_whole_groups_are_wrong(sizes, wholly_wrong):
    """With single mistakes, 5.1% of the rows are wrong."""
    random, certified, draws = np.random.default_rng(len(sizes)), 0, 300
    groups = Groups.from_keys(np.repeat(np.arange(len(sizes)), sizes))
    for _ in range(draws):
        wrong = (random.random(len(sizes)) < wholly_wrong)[groups.codes]
        wrong |= random.random(len(wrong)) < (0.051 - wholly_wrong) / (1 - wholly_wrong)
        certified += certify(random.random(len(wrong)), ~wrong, 0.05, 0.05, groups) is not None
    assert certified <= allowed(draws)


def test_a_good_ranking_is_certified_nearly_to_its_limit():
    scores = np.linspace(1, 0, 5000)
    correct = np.random.default_rng(0).random(5000) > np.where(scores > 0.4, 0.01, 0.5)
    assert 0.34 < certify(scores, correct, 0.05, 0.05) < 0.38  # the true limit is 0.347


@pytest.mark.parametrize(("size", "draws"), [(100, 100), (400, 100), (1500, 60)])
def test_the_whole_procedure_in_the_sharp_case(size, draws):
    """Every item is wrong with chance 5.1%, so any gate at all is broken."""
    world = World()
    index = world.index(300)

    def is_certified(error):
        val = world.draw(size)
        predicted = val.z.argmax(axis=1)
        labels = np.where(world.random.random(size) < error, (predicted + 1) % 6, predicted)
        try:
            return Gate.calibrate(index, val.x, labels=labels, logits=val.z).certificate is not None
        except NotCertified:
            return False

    assert sum(is_certified(0.051) for _ in range(draws)) <= allowed(draws)
    assert is_certified(0)


def test_the_whole_procedure_on_a_known_population():
    world = World(apart=2.5, skill=2)
    index, population = world.index(300), world.draw(10_000)
    accepted = [world.gate(400, index).predict(population.x, logits=population.z).accepted for _ in range(40)]
    assert sum((~population.correct[rows]).mean() > 0.05 for rows in accepted) <= allowed(40)
    assert np.mean(accepted) > 0.6


@pytest.mark.parametrize(("subjects", "each", "shared", "are_named"), [(70, 15, 0.8, False), (150, 6, 0.3, True)])
def test_the_whole_procedure_with_several_items_of_each_subject(subjects, each, shared, are_named):
    world, errors, draws = World(dimensions=48, apart=2.5, skill=2.2), [], 40
    index, population = world.index(300), world.draw(5000)
    for _ in range(draws):
        val, groups = world.subjects([each] * subjects, shared)
        with suppress(NotCertified):
            gate = Gate.calibrate(index, val.x, labels=val.y, logits=val.z, groups=groups if are_named else None)
            errors.append(1 - population.correct[gate.predict(population.x, logits=population.z).accepted].mean())
    assert len(errors) > draws / 2
    assert (np.array(errors) > 0.05).sum() <= allowed(draws)


def test_popular_items_count_as_often_as_they_come():
    world, broken, draws = World(apart=2.5, skill=2), 0, 30
    index, items = world.index(300), world.draw(1000)
    for _ in range(draws):
        shares = world.random.permutation(np.arange(1, 1001) ** -1.1)
        val = items[world.random.choice(1000, 2500, p=shares / shares.sum())]
        gate = Gate.calibrate(index, val.x, labels=val.y, logits=val.z)
        accepted = gate.predict(items.x, logits=items.z).accepted
        broken += np.average(~items.correct[accepted], weights=shares[accepted]) > 0.05
        assert gate.calibration.items == 2500
    assert broken <= allowed(draws)


@pytest.mark.parametrize("max_error", [0.05, 0.01])
def test_the_number_of_items_that_a_refusal_names_is_enough(max_error):
    world = World(skill=6)
    with pytest.raises(InputError, match=r"41 labeled items cannot certify") as refusal:
        world.gate(41, max_error=max_error)
    needed = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    assert needed == {0.05: 59, 0.01: 301}[max_error]  # 299, and two that are unfamiliar
    assert world.gate(needed, max_error=max_error).certificate.max_error == max_error


def test_the_error_that_a_refusal_names_can_be_certified():
    world = World(apart=0.5, skill=1)
    index, val = world.index(), world.draw(300)
    with pytest.raises(InputError, match="cannot be certified") as refusal:
        Gate.calibrate(index, val.x, labels=val.y, logits=val.z)
    supported = float(re.search(r"`max_error=(0\.\d+)", str(refusal.value))[1])
    assert Gate.calibrate(index, val.x, labels=val.y, logits=val.z, max_error=supported).calibration.coverage > 0


def test_frames_of_few_scenes_certify_nothing():
    world = World(skill=6)
    frames = world.draw(40)[np.repeat(np.arange(40), 10)]
    frames.x += world.random.normal(0, 0.1, frames.x.shape)
    with pytest.raises(NotCertified, match="400 labeled items in 40 groups count as 40 independent"):
        Gate.calibrate(world.index(), frames.x, labels=frames.y, logits=frames.z)


def test_a_higher_confidence_level_accepts_less():
    world = World(apart=2.5, skill=2)
    index, val = world.index(), world.draw(900)
    coverages = [
        Gate.calibrate(
            index, val.x, labels=val.y, logits=val.z, confidence_level=level, mistake_cost=1
        ).calibration.coverage
        for level in (0.7, 0.95, 0.999)
    ]
    assert coverages[0] > coverages[1] > coverages[2]


@pytest.mark.parametrize("method", ["auto", "softmax", "margin"])
def test_a_good_classifier_does_not_spend_its_budget_on_likely_mistakes(method):
    world = World(apart=2.5, skill=3.2)
    index, val, new = world.index(), world.draw(3000), world.draw(30_000)
    gates = {
        cost: Gate.calibrate(index, val.x, labels=val.y, logits=val.z, method=method, mistake_cost=cost)
        for cost in (1, None, 10)
    }
    free, usual, careful = (gate.predict(new.x, logits=new.z).accepted for gate in gates.values())
    assert gates[None].certificate.mistake_cost == 2
    assert not (usual & ~free).any()
    assert (free & ~usual).sum() < 50 or new.correct[free & ~usual].mean() < 0.55
    assert (usual & ~careful).sum() > 100
    assert new.correct[usual & ~careful].mean() < 0.9 < new.correct[careful].mean()
    if method == "auto":
        assert gates[1].threshold < 0.5 <= gates[None].threshold < 0.9 <= gates[10].threshold


@pytest.mark.parametrize("options", [{"coverage": 0.99}, {"method": "density"}])
def test_the_cost_of_mistakes_leaves_a_coverage_and_the_paper_s_rule_alone(options):
    world = World(skill=4)
    index, val = world.index(), world.draw(600)
    usual = Gate.calibrate(index, val.x, labels=val.y, logits=val.z, **options)
    with pytest.warns(InputWarning, match="no effect"):
        assert Gate.calibrate(index, val.x, labels=val.y, logits=val.z, mistake_cost=50, **options).id == usual.id


@pytest.mark.parametrize(
    ("cost", "cause"),
    [(0.5, "at least 1"), (np.nan, "at least 1"), ("2", "at least 1"), (1e12, "Lower `mistake_cost`")],
)
def test_an_impossible_cost_of_mistakes(cost, cause):
    with pytest.raises(InputError, match=cause):
        World().gate(mistake_cost=cost)


@pytest.mark.parametrize("size", [300, 1500])
def test_corrections_in_the_sharp_case(size):
    population = with_random_labels()
    assert population.failures(1, size, corrections=True, max_error=0.12) == (1, 0)
    assert population.failures(100, size, corrections=True)[0] <= allowed(100)


@pytest.mark.parametrize(
    "options",
    [
        {"corrections": True},
        {"coverage": 0.7},
        {"coverage": 0.7, "method": "density"},
        {"coverage": 0.9, "corrections": True},
        {"max_miss": {0: 0.08}},
        {"max_miss": {0: 0.08, 1: 0.1}, "corrections": True},
        {"max_miss": {0: 0.08}, "coverage": 0.7},
    ],
    ids=str,
)
def test_each_bound_on_a_known_population(options):
    certified, broken = Population(World(apart=2.5, skill=1.8), 3000).failures(60, 1100, **options)
    assert certified > 50
    assert broken <= allowed(60)


def test_the_bound_at_a_coverage_in_the_sharp_case():
    assert with_random_mistakes().failures(150, 120, coverage=0.5)[1] <= allowed(150)


def test_a_miss_limit_in_the_sharp_case():
    certified, broken = with_hidden_defects().failures(150, 400, max_error=0.2, max_miss={1: 0.1})
    assert certified > 100
    assert broken <= allowed(150)
