import re

import numpy as np
import pytest
from worlds import World

from embedding_density import Gate, Index, InputError, NotCertified

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


def coverage(val, index, **options):
    try:
        return val.calibrate(index, **options).calibration.coverage
    except NotCertified:
        return 0.0


@pytest.mark.parametrize(
    ("size", "options"), [(250, {"coverage": 0.5}), (1100, {"max_error": 0.07, "corrections": True})], ids=str
)
def test_the_table_says_what_each_run_would_give(size, options):
    world = World(apart=2.5, skill=1.8)
    index, val = world.index(400), world.draw(size)
    points = val.calibrate(index, **options).operating_points
    assert {point.max_error for point in points} == {0.01, 0.02, 0.05, 0.1, options.get("max_error", 0.05)}
    for point in points[:3]:
        runs = ({}, {"method": "softmax"}, {"corrections": True})
        expected = [coverage(val, index, max_error=point.max_error, **run) for run in runs]
        assert [point.coverage, point.softmax, point.corrections] == expected
    assert (points[0].coverage == 0) == (size == 250)


def test_more_labels_bring_about_what_the_table_says():
    world = World(apart=3, skill=2)
    index, gaps = world.index(400), []
    for _ in range(5):
        point = world.gate(150, index, coverage=0.5).operating_points[1]
        assert (point.max_error, point.coverage) == (0.02, 0)
        gaps.append(coverage(world.draw(150 + point.more_labels), index, max_error=0.02) - point.coverage_with_more)
    assert abs(np.median(gaps)) < 0.15


def test_no_labels_are_asked_for_where_the_classifier_is_too_weak():
    point = World(apart=0, skill=0.5).gate(coverage=0.5).operating_points[0]
    assert (point.coverage, point.more_labels) == (0, None)


def test_a_coverage_states_its_error():
    world = World(apart=2.5, skill=1.8)
    gate = world.gate(2000, coverage=0.8)
    assert gate.certificate is None
    assert gate.calibration.error < gate.error_bound < gate.calibration.error + 0.025
    assert gate.calibration.coverage == 0.8


def test_a_refusal_points_to_corrections_that_would_certify():
    with pytest.raises(NotCertified, match=r"With `corrections=True`, it can be certified for (9|100)"):
        World(apart=7, skill=0.9).gate(160, max_error=0.03)


def defects():
    """A rare class, and two common ones that are confused with each other."""
    world = World(classes=3, apart=1.7, skill=2, shares=[0.47, 0.47, 0.06])
    return world.index(), world.draw(4000), world.draw(20_000)


def test_a_miss_limit_costs_less_than_a_higher_threshold():
    index, val, new = defects()
    plain, limited = val.calibrate(index), val.calibrate(index, max_miss={2: 0.03})
    before, after = new.predict(plain), new.predict(limited)
    missed = ~new.correct & (new.y == 2)
    assert (after.accepted & missed).sum() <= 0.03 * (new.y == 2).sum() < (before.accepted & missed).sum()
    as_safe = np.sort(before.confidence[missed])[::-1][(after.accepted & missed).sum()]
    assert after.accepted.mean() > (before.confidence > as_safe).mean() + 0.03
    assert limited.certificate.max_miss == {"2": 0.03}
    assert "at most 3% of the items that truly are '2'" in limited.certificate.statement


def test_evaluate_judges_the_miss_limit_too():
    index, val, new = defects()
    gate, new = val.calibrate(index, max_error=0.1, max_miss={"2": 0.2}), new[:3000]
    assert new.evaluate(gate).verdict == "holds"
    new.y[np.flatnonzero(new.y == 0)[:100]] = 2
    result = new.evaluate(gate)
    assert (result.verdict, result.error < 0.1) == ("violated", True)


def test_too_few_of_a_class_are_refused_with_the_number_that_suffices():
    world = World(skill=4)
    index, others = world.index(400), world.draw(1200, [1, 2, 3, 4, 5])
    with pytest.raises(NotCertified, match=r"30 labeled items of the class '0'.*ask for the 0.12") as refusal:
        (others + world.draw(30, 0)).calibrate(index, max_miss={0: 0.05})
    needed = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    assert (others + world.draw(30, 0)).calibrate(index, max_miss={0: 0.12}).calibration.coverage > 0.9
    assert (others + world.draw(needed, 0)).calibrate(index, max_miss={0: 0.05}).calibration.coverage > 0.9
    groups = [*range(1200), *np.repeat(np.arange(2000, 2020), 5)]
    with pytest.raises(NotCertified, match="in 20 groups count as 20 independent"):
        (others + world.draw(100, 0)).calibrate(index, max_miss={0: 0.05}, groups=groups)


@pytest.mark.parametrize(
    ("max_miss", "cause"),
    [({"cat": 0.1}, "names 'cat'"), ({0: 5}, "write 5% as"), (0.1, "for each class"), ({0: 0.1, "0.0": 0.2}, "twice")],
)
def test_an_impossible_miss_limit(max_miss, cause):
    with pytest.raises(InputError, match=cause):
        World().gate(max_miss=max_miss)


def test_the_paper_s_rule_with_a_miss_limit_needs_its_scores():
    world = World(apart=5, skill=4)
    base, val, new = world.draw(400), world.draw(400), world.draw(10)
    gate = val.calibrate(Index.from_embeddings(base.x), method="density", max_miss={0: 0.2})
    with pytest.raises(InputError, match="same kind of outputs"):
        gate.predict(new.x, predictions=new.y)
    bare = Gate.calibrate(Index.from_embeddings(base.x), val.x, labels=val.y, predictions=val.z.argmax(axis=1))
    assert {(point.softmax, point.corrections) for point in bare.operating_points} == {(None, None)}
