"""`--method density` against Algorithm 1, read literally."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from worlds import World

from embedding_density import Gate, Index, InputError, InputWarning


def literal_ncg(distances, correct, n):
    points = []
    for limit in sorted(set(distances[:, n - 1])):
        confident = [sum(distance <= limit for distance in row) >= n for row in distances.tolist()]
        points.append((np.mean(confident), correct[confident].mean()))
    grid = np.linspace(0.1, 1, 9001)
    integral = np.trapezoid(np.interp(grid, *zip(*points, strict=True)), grid)
    return (integral - 0.9 * correct.mean()) / (0.9 * (1 - correct.mean()))


@pytest.mark.filterwarnings("ignore:N\\*")
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_against_algorithm_1(metric):
    world, k_max, coverage = World(), 12, 0.7
    index, tuning, test = world.index(200, metric=metric), world.draw(80), world.draw(100)
    gate = Gate.calibrate(
        index, tuning.x, labels=tuning.y, logits=tuning.z, method="density", coverage=coverage, max_neighbors=k_max
    )

    def nearest(sample):
        return np.sort(cdist(sample.x, index.vectors.astype(float), metric))[:, :k_max]

    gains = [literal_ncg(nearest(tuning), tuning.correct, n) for n in range(1, k_max + 1)]
    best_n = int(np.argmax(gains)) + 1
    limits = sorted(nearest(tuning).ravel())
    best_l = next(limit for limit in limits if ((nearest(tuning) <= limit).sum(axis=1) >= best_n).mean() >= coverage)
    confident = (nearest(test) <= best_l).sum(axis=1) >= best_n

    assert gate.spec.ncg_by_neighbors == pytest.approx(gains, abs=1e-4)
    assert (gate.neighbors, -gate.threshold) == (best_n, pytest.approx(best_l, rel=1e-5))
    decisions = gate.predict(test.x, logits=test.z)
    assert decisions.accepted.tolist() == confident.tolist()
    assert decisions.confidence.tolist() == (-decisions.distance).tolist()
    assert set(decisions.reason) == {"accepted", "unfamiliar"}
    assert gate.predict(tuning.x, logits=tuning.z).accepted.mean() == coverage


def test_it_says_so_when_the_best_n_is_near_the_largest():
    world = World()
    index, val = world.index(), world.draw(300)
    far = index.search(val.x, 8).distances[:, -1]
    predictions = np.where(far > np.median(far), (val.y + world.random.integers(1, 6, 300)) % 6, val.y)
    with pytest.warns(InputWarning, match=r"N\* = 8 lies near the largest N tried"):
        Gate.calibrate(
            index, val.x, labels=val.y, predictions=predictions, method="density", coverage=0.5, max_neighbors=8
        )


def test_more_neighbors_than_base_items():
    world = World()
    with pytest.raises(InputError, match="only 20 items"):
        world.gate(index=Index.from_embeddings(world.draw(20).x), method="density", coverage=0.5, max_neighbors=21)
