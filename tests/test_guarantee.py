"""The certificate as a claim. benchmarks/guarantee.py runs the long form."""

import re

import numpy as np
import pytest
from scipy.stats import binom
from worlds import World

from embedding_density import Gate, InputError
from embedding_density.gate.guarantee import certify

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


def allowed(draws):
    """The most failures that a true rate of 5% gives, but for one run in a hundred."""
    return binom.ppf(0.99, draws, 0.05)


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


def test_a_good_ranking_is_certified_nearly_to_its_limit():
    scores = np.linspace(1, 0, 5000)
    correct = np.random.default_rng(0).random(5000) > np.where(scores > 0.4, 0.01, 0.5)
    assert 0.34 < certify(scores, correct, 0.05, 0.05) < 0.38  # the true limit is 0.347


@pytest.mark.parametrize(("size", "draws"), [(100, 100), (400, 100), (1500, 60)])
def test_the_whole_procedure_in_the_sharp_case(size, draws):
    """Every item is wrong with chance 5.1%, so any gate at all is broken."""
    world, certified = World(), 0
    index = world.index(300)
    for _ in range(draws):
        val = world.draw(size)
        predicted = val.z.argmax(axis=1)
        labels = np.where(world.random.random(size) < 0.051, (predicted + 1) % 6, predicted)
        try:
            certified += Gate.calibrate(index, val.x, labels=labels, logits=val.z) is not None
        except InputError:
            continue
    assert certified <= allowed(draws)


def test_the_whole_procedure_on_a_known_population():
    world = World(apart=2.5, skill=2)
    index, population = world.index(300), world.draw(10_000)
    accepted = [world.gate(400, index).predict(population.x, logits=population.z).accepted for _ in range(40)]
    assert sum((~population.correct[rows]).mean() > 0.05 for rows in accepted) <= allowed(40)
    assert np.mean(accepted) > 0.6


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
    supported = float(re.search(r"--max-error (0\.\d+)", str(refusal.value))[1])
    assert Gate.calibrate(index, val.x, labels=val.y, logits=val.z, max_error=supported).calibration.coverage > 0


def test_frames_of_few_scenes_certify_nothing():
    world = World(skill=6)
    frames = world.draw(40)[np.repeat(np.arange(40), 10)]
    frames.x += world.random.normal(0, 0.1, frames.x.shape)
    with pytest.raises(InputError, match="40 labeled items cannot certify"):
        Gate.calibrate(world.index(), frames.x, labels=frames.y, logits=frames.z)


def test_a_higher_confidence_level_accepts_less():
    world = World(apart=2.5, skill=2)
    index, val = world.index(), world.draw(900)
    coverages = [
        Gate.calibrate(index, val.x, labels=val.y, logits=val.z, confidence_level=level).calibration.coverage
        for level in (0.7, 0.95, 0.999)
    ]
    assert coverages[0] > coverages[1] > coverages[2]
