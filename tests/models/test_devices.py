"""GPUs: the same answers as a CPU gives, and one thread at a time on the device."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from worlds import World, paint_folder

from embedding_density import Gate, Index
from embedding_density.models import device as devices
from embedding_density.models.fingerprint import load_recorded
from embedding_density.search.exact import ExactSearch
from embedding_density.study.baselines import odin


@pytest.fixture(params=["cuda", "mps"])
def gpu(request):
    if not getattr(torch, request.param).is_available():
        pytest.skip(f"there is no {request.param} device")
    return request.param


@pytest.mark.gpu
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_search_on_a_gpu_gives_the_cpus_answers(gpu, metric):
    base, queries = World().draw(20_000).x, World().draw(300).x + 0.1
    found, expected = (Index.from_embeddings(base, metric=metric, device=each).search(queries) for each in (gpu, "cpu"))
    assert ((found.rows == expected.rows).all(), (found.distances == expected.distances).all()) == (True, True)


@pytest.mark.gpu
def test_a_gate_on_a_gpu_from_several_threads(gpu, tmp_path, small_embedder, color_classifier):
    base, val = (paint_folder(tmp_path / name, 40, seed) for seed, name in enumerate(("base", "val")))
    index = Index.build(base, tmp_path / "index", embedder=small_embedder, device="cpu")
    gate = Gate.calibrate(index, val, classifier=color_classifier)
    gate.save(tmp_path / "gate.json")
    expected, on_gpu = gate.predict(val), Gate.load(tmp_path / "gate.json", device=gpu)
    with ThreadPoolExecutor(4) as pool:
        for decisions in pool.map(on_gpu.predict, [val] * 4):
            assert (decisions.prediction == expected.prediction).all()
            np.testing.assert_allclose(decisions.distance, expected.distance, atol=0.01)


class Fragile(torch.nn.Module):
    """Notes how many threads use the device at once, and holds only three items."""

    users, most = 0, 0

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(12, 3)

    @classmethod
    def use(cls):
        cls.users += 1
        cls.most = max(cls.most, cls.users)
        time.sleep(0.002)
        cls.users -= 1

    def forward(self, pixels):
        if len(pixels) > 3:
            raise RuntimeError("MPS backend out of memory")
        self.use()
        return self.head(pixels.flatten(1))


@pytest.mark.parametrize("is_locked", [True, False])
def test_models_odin_and_the_search_take_turns(monkeypatch, is_locked):
    """With the CPU standing in for the device."""
    if is_locked:
        monkeypatch.setitem(devices._LOCKS, "cpu", threading.RLock())
    scan = ExactSearch._scan
    monkeypatch.setattr(ExactSearch, "_scan", lambda *given, **named: Fragile.use() or scan(*given, **named))
    monkeypatch.setattr(Fragile, "most", 0)
    first, second = (load_recorded((Fragile(), lambda _: torch.ones(3, 2, 2)), "classifier", "cpu").model for _ in "ab")
    function = load_recorded(lambda items: Fragile.use() or np.ones((len(items), 2)), "classifier", "cpu").model
    inputs, index = torch.rand(8, 3, 2, 2), World().index(100)
    jobs = [lambda model=model: model.run(inputs) for model in (first, odin(second, [(1000, 0.01)], [0, 1]), function)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: job(), [*jobs, lambda: index.search(index.vectors[:8]).rows] * 10))
    assert {len(result) for result in results} == {8}
    assert (Fragile.most == 1) == is_locked
