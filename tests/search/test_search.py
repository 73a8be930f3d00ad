import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from embedding_density import Index, InputError
from embedding_density.index.index import unwrap
from embedding_density.models.int8_kernel import largest_weight
from embedding_density.search import int8, matmul, numpy_exact, out_of_core
from embedding_density.search.distances import as_distances
from embedding_density.search.vectors import prepare

METRICS = ["cosine", "euclidean"]


@pytest.fixture(params=[torch.float32, torch.bfloat16, torch.float16, torch.int8], ids=str)
def precision(request, monkeypatch):
    """Every processor can run each precision, if slowly."""
    is_int8 = request.param == torch.int8
    monkeypatch.setattr(matmul, "fastest_dtype", lambda device: torch.float32 if is_int8 else request.param)
    monkeypatch.setattr(matmul, "INT8_ROWS_PER_NEIGHBOR", 0 if is_int8 else 1 << 40)
    monkeypatch.setattr(matmul, "_MIN_QUERIES_FOR_INT8", 0)
    return request.param


def brute_force(index, queries):
    return cdist(np.asarray(queries, np.float32).astype(np.float64), index.vectors.astype(np.float64), index.metric)


def assert_exact(index, queries, k):
    found, true = index.search(queries, k), brute_force(index, queries)
    nearest = np.sort(true, axis=1)[:, :k]
    tolerance = {"rtol": 2e-6, "atol": 2e-7 * np.sqrt(nearest.max()) + 1e-12}
    np.testing.assert_allclose(np.take_along_axis(true, found.rows, axis=1), nearest, **tolerance)
    np.testing.assert_allclose(found.distances, nearest, **tolerance)
    assert all(len(set(rows)) == k for rows in found.rows.tolist())


def layouts(name, random):
    noise = random.normal(size=(10_040, 24))
    if name == "tight":
        return 5 * random.normal(size=24) + 0.02 * noise
    if name == "sorted by class":
        return np.sort(random.integers(0, 4, len(noise)))[:, None] * 4 * random.normal(size=24) + noise + 1
    if name == "several tight clusters":
        return random.normal(size=(4, 24))[random.integers(0, 4, len(noise))] + 0.01 * noise
    return noise + (1000 if name == "far from the origin" else 0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("layout", ["spread", "tight", "sorted by class", "far from the origin"])
def test_agrees_with_float64_brute_force(metric, layout, precision):
    random = np.random.default_rng(0)
    points = layouts(layout, random)
    is_query = np.arange(len(points)) % 251 == 0
    index = Index.from_embeddings(points[~is_query], metric=metric)
    for k in (1, 20, 700):
        assert_exact(index, points[is_query], k)
    assert_exact(index, points[:1], 20)


@pytest.mark.parametrize("metric", METRICS)
def test_ties_go_to_the_earlier_row(metric, precision):
    distinct = np.random.default_rng(0).normal(size=(3, 16))
    index = Index.from_embeddings(np.tile(distinct, (5000, 1)), metric=metric)
    assert index.search(distinct, 50).rows.tolist() == [list(range(first, 150, 3)) for first in range(3)]


@pytest.mark.parametrize("metric", METRICS)
def test_an_answer_does_not_depend_on_the_batch(metric, precision):
    random = np.random.default_rng(0)
    index, queries = (
        Index.from_embeddings(random.normal(size=(600, 48)), metric=metric),
        random.normal(size=(1100, 48)),
    )
    together = index.search(queries, 7)
    for row in (0, 1050):
        alone = index.search(queries[row], 7)
        assert alone.rows[0].tolist() == together.rows[row].tolist()
        assert alone.distances[0].tolist() == together.distances[row].tolist()


@given(st.integers(1, 70), st.integers(1, 5), st.sampled_from(METRICS), st.integers(0, 99))
def test_small_sets_full_of_ties(size, dimensions, metric, seed):
    random = np.random.default_rng(seed)
    base, queries = (random.choice([-1.0, 1.0, 2.0], (rows, dimensions)) for rows in (size, 3))
    index = Index.from_embeddings(base, metric=metric)
    assert_exact(index, queries, int(random.integers(1, size + 1)))


def test_three_points_worked_on_paper():
    found = Index.from_embeddings([[1, 0], [0, 2], [-3, 0]], ids=["east", "north", "west"]).search([[4, 3]], k=3)
    assert found.ids.tolist() == [["east", "north", "west"]]
    assert found.distances[0] == pytest.approx([0.2, 0.4, 1.8])


def test_the_callers_arrays_are_left_alone():
    base = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    kept = base.copy()
    for metric in METRICS:
        index = Index.from_embeddings(base, metric=metric)
        first = index.search(base, 3).distances
        assert (index.search(base, 3).distances == first).all()
    assert (base == kept).all()


@pytest.mark.parametrize(
    ("queries", "k", "cause"),
    [
        ([[1, 2, 3]], 1, "3 dimensions"),
        ([[1, np.nan]], 1, "NaN"),
        ([[0, 0]], 1, "zeros"),
        ([[1, 2]], 3, "only 2 items"),
        ([[1, 2]], 0, "at least 1"),
    ],
)
def test_bad_input(queries, k, cause):
    with pytest.raises(InputError, match=cause):
        Index.from_embeddings(np.eye(2)).search(queries, k)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("layout", ["spread", "tight", "sorted by class", "far from the origin"])
def test_out_of_core_search_gives_the_same_answers(metric, layout, precision, tmp_path, monkeypatch):
    points = layouts(layout, np.random.default_rng(0))[::2]
    points[-300:] = points[:300]  # ties across slabs
    held, queries = Index.from_embeddings(points, metric=metric, path=tmp_path / "index"), points[::97]
    expected = {k: held.search(queries, k) for k in (1, 30, 1200)}
    monkeypatch.setattr(out_of_core, "SLAB_BYTES", 48_000)
    monkeypatch.setenv("EMBEDDING_DENSITY_MEMORY_GB", "0.001")
    index, quantized, codes = Index.open(tmp_path / "index"), [], int8.Codes
    monkeypatch.setattr(int8, "Codes", lambda slab: quantized.append(slab) or codes(slab))
    for k, found in expected.items():
        by_slab = index.search(queries, k)
        assert (by_slab.rows == found.rows).all()
        assert (by_slab.distances == found.distances).all()
    assert "vectors" not in vars(unwrap(index))
    assert (len(quantized) > 3) == (precision == torch.int8 and largest_weight() > 0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "layout", ["spread", "tight", "sorted by class", "far from the origin", "several tight clusters"]
)
def test_the_search_without_torch_gives_the_same_answers(metric, layout):
    points = layouts(layout, np.random.default_rng(0))
    points[-300:] = points[:300]
    index, queries = Index.from_embeddings(points[100:], metric=metric), points[:1000:4]
    for k in (1, 30, 1200):
        found = index.search(queries, k)
        distances, rows = as_distances(
            numpy_exact.nearest(index.vectors, metric, prepare(queries, metric, []), k), metric
        )
        assert (rows == found.rows).all()
        assert (distances == found.distances).all()


@pytest.mark.parametrize("kind", ["normal", "signs", "sparse", "one huge dimension"])
def test_int8_products_stay_within_their_bound(kind):
    if not largest_weight():
        pytest.skip("this processor has no int8 kernel")
    values = torch.randn(3100, 384, generator=torch.Generator().manual_seed(0))
    values = {"signs": values.sign(), "sparse": (values - 1.5).relu()}.get(kind, values)
    values[:, 0] *= 300 if kind == "one huge dimension" else 1
    multiply, bound = int8.Codes(values[100:]).against(values[:200], None, 3000)
    errors = (multiply(int8.Codes(values[100:]).codes) - values[100:].double() @ values[:200].double().T).abs()
    assert 0.03 < (errors / bound).max() < 0.7
