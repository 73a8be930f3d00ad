import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from embedding_density import InputError, metrics
from embedding_density.metrics.intervals import anytime_interval, interval


def test_aurc_and_augrc_match_fd_shifts():
    confidence, correct = [0.9, 0.8, 0.8, 0.8, 0.5, 0.3, 0.3, 0.1], [1, 1, 0, 1, 1, 0, 1, 0]
    assert metrics.aurc(confidence, correct) == pytest.approx(0.1770089286)
    assert metrics.augrc(confidence, correct) == pytest.approx(0.125)


def test_ncg_worked_on_paper():
    # Accuracy is 1 up to coverage 0.5, then falls to 0.5: 0.4 + 0.375, less 0.45, over 0.45.
    assert metrics.ncg([2, 1], [1, 0]) == pytest.approx(0.325 / 0.45)
    assert metrics.ncg([1, 2], [1, 0]) == pytest.approx(-0.325 / 0.45)


def test_ncg_starts_at_a_tenth():
    # Of twenty, the first is wrong: the error is 1/k at coverage k/20, and counts from k = 2.
    area = sum((1 / k + 1 / (k + 1)) / 2 for k in range(2, 20)) / 20
    assert metrics.ncg(-np.arange(20), np.arange(20) > 0) == pytest.approx(1 - area / (0.9 * 0.05))


def test_ties_gain_nothing_and_no_mistakes_leave_ncg_undefined():
    assert metrics.ncg([1, 1, 1], [1, 1, 0]) == pytest.approx(0)
    assert math.isnan(metrics.ncg([1, 2], [1, 1]))


@pytest.mark.parametrize("accuracy", [0.05, 0.687, 0.95])
def test_a_perfect_ranking_reaches_the_ceiling(accuracy):
    correct = np.arange(20_000) < accuracy * 20_000
    assert metrics.ncg(-np.arange(20_000), correct) == pytest.approx(metrics.ncg_ceiling(accuracy), abs=1e-4)
    assert metrics.excess_aurc(-np.arange(20_000), correct) == pytest.approx(0)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=30), st.randoms())
def test_order_and_scale_do_not_matter(pairs, random):
    shuffled = random.sample(pairs, len(pairs))
    for measure in (metrics.ncg, metrics.aurc, metrics.augrc):
        other = measure([math.exp(score) for score, _ in shuffled], [right for _, right in shuffled])
        assert measure(*zip(*pairs, strict=True)) == pytest.approx(other, nan_ok=True)


@pytest.mark.parametrize(
    ("confidence", "correct"), [([], []), ([1, 2], [1]), ([1, np.nan], [1, 0]), ([1, 2], [3, 0]), (["a"], [1])]
)
def test_bad_input(confidence, correct):
    with pytest.raises(InputError):
        metrics.aurc(confidence, correct)


@pytest.mark.parametrize("hits", [0, 7, 40])
def test_interval_is_clopper_pearson(hits):
    assert interval(hits, 40) == pytest.approx(tuple(binomtest(hits, 40).proportion_ci()))


def test_the_anytime_interval_survives_looking_again_where_the_plain_one_fails():
    counts = np.cumsum(np.random.default_rng(0).random((300, 3000)) < 0.05, axis=1)
    looks = range(20, 3000, 20)

    def ever_misses(bounds):
        missed = np.zeros(len(counts), bool)
        for total in looks:
            for hits in np.unique(counts[:, total - 1]):
                low, high = bounds(int(hits), total)
                missed |= (counts[:, total - 1] == hits) & (not low <= 0.05 <= high)
        return missed.mean()

    assert ever_misses(lambda hits, total: anytime_interval(hits, total, 0.95, 0.05)) <= 0.05
    assert ever_misses(interval) > 0.2


SCORES = st.lists(st.sampled_from([-math.inf, 0, 1, 2, math.inf]), min_size=1, max_size=30).map(np.array)


@settings(deadline=None)  # the first call imports scikit-learn
@given(SCORES, SCORES)
def test_ood_metrics_follow_their_definitions_with_tied_and_infinite_scores(ordinary, outside):
    def precision(positives, negatives):
        return np.mean([(positives >= at).sum() / (np.append(positives, negatives) >= at).sum() for at in positives])

    def fpr95(positives, negatives):
        return min((negatives >= at).mean() for at in positives if (positives >= at).mean() >= 0.95)

    found = metrics.ood(ordinary, outside)
    assert found.auroc == pytest.approx(np.mean((outside[:, None] > ordinary) + (outside[:, None] == ordinary) / 2))
    assert (found.aupr_out, found.fpr95) == pytest.approx((precision(outside, ordinary), fpr95(outside, ordinary)))
    assert (found.aupr_in, found.fpr95_in) == pytest.approx(
        (precision(-ordinary, -outside), fpr95(-ordinary, -outside))
    )
