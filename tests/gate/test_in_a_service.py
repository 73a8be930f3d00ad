"""What a service needs: checked outputs, ids, a cheap monitor, and calls from several threads."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from own_models import from_code, logits_of
from PIL import Image
from scipy.special import softmax
from worlds import COLORS, World, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputError, InputWarning
from embedding_density.gate import predict
from embedding_density.gate.drift import backlog
from embedding_density.models.loaders import load_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    index = Index.build(paint_folder(folder / "base", 20, 0), folder / "index", embedder=pixels_as_embeddings)
    val = paint_folder(folder / "val", 50, 1)
    Gate.calibrate(index, val, classifier=from_code()["load"](), class_names=COLORS, max_error=0.1).save(
        folder / "gate.json"
    )
    return folder


@pytest.fixture
def owner(folder):
    """A loaded gate, some files, the owner's way to run the classifier, and the sizes of the gate's own batches."""
    code = from_code()
    gate = Gate.load(folder / "gate.json", classifier=code["load"](), embedder=pixels_as_embeddings)
    gate.warm_up()
    code["calls"].clear()
    module, transform = from_code()["load"]()
    return gate, sorted(folder.glob("val/*/*")), lambda images: logits_of(module, images, transform), code["calls"]


def test_the_owners_own_outputs_pass_and_cost_little(owner):
    gate, files, run, calls = owner
    logits = run(files)
    for file, row in zip(files, logits, strict=True):
        gate.predict([file], logits=torch.tensor(row[None]).bfloat16())
    assert 16 < sum(calls) < 30
    assert gate.predict(files, probabilities=softmax(logits, axis=1).round(3)).accepted.mean() > 0.8


@pytest.mark.parametrize("change", [lambda z: 2 * z, lambda z: z[:, ::-1], lambda z: np.roll(z, 50, axis=0)])
def test_other_outputs_are_refused_however_often_they_come(owner, change):
    gate, files, run, _ = owner
    for call in (gate.predict, gate.drift, gate.monitor().update, gate.predict):
        with pytest.raises(InputError, match=r"not those of the classifier.*Resize"):
            call(files, logits=change(run(files)))


def test_a_small_but_steady_difference_is_refused_over_single_calls(owner):
    gate, files, run, _ = owner
    calls = (gate.predict([file], logits=1.2 * run([file])) for file in files[:8])
    assert len(next(calls)) == 1
    with pytest.raises(InputError, match="not those of the classifier"):
        list(calls)
    assert len(gate.predict(files[:2], logits=run(files[:2]))) == 2


@pytest.mark.parametrize("kind", ["rotated", "transparent"])
def test_a_loader_that_ignores_rotation_or_transparency_is_caught_on_few_such_files(owner, tmp_path, kind):
    gate, files, run, _ = owner
    for row in (31, 77, 112):
        image, exif = Image.open(files[row]), Image.Exif()
        image.paste((255, 0, 255) if row < 100 else (0, 255, 0), (0, 0, 40, 20))
        exif[274] = 3
        if kind == "transparent":
            image.putalpha(Image.linear_gradient("L").resize((40, 40)))
        files[row] = tmp_path / f"{row}.png"
        image.save(files[row], **({"exif": exif} if kind == "rotated" else {}))
    with pytest.raises(InputError, match=r"(31|77|112)\.png.*EXIF"):
        gate.predict(files, logits=run(files))


def test_outputs_that_cannot_be_checked_are_taken_with_one_warning(folder, owner):
    _, files, run, _ = owner
    gate = Gate.load(folder / "gate.json", embedder=pixels_as_embeddings)
    with pytest.warns(InputWarning, match="not checked"):
        gate.predict(files, logits=run(files))
    with warnings.catch_warnings(action="error"):
        assert len(gate.predict(files, logits=run(files))) == 150


def test_ids(owner):
    gate, files, _, _ = owner
    assert gate.predict(files[0].read_bytes(), ids="request-7").id.tolist() == ["request-7"]
    assert gate.predict(files[:2], ids=[7, 8], groups=r"\d").group.tolist() == ["7", "8"]
    with pytest.raises(InputError, match="more than once"):
        gate.predict(files[:2], ids=["a", "a"])


def test_a_monitor_takes_decisions_as_it_takes_their_items_and_runs_no_model(owner, folder):
    gate, _, _, calls = owner
    files = [*sorted(paint_folder(folder / "new", 20, 2).glob("*/*")), folder / "gone.png"]
    decisions = gate.predict(files)
    with pytest.warns(InputWarning, match="unreadable"):
        expected = [gate.monitor().update(part).to_dict() for part in (files, files[20:])]
    calls.clear()
    assert [gate.monitor().update(part).to_dict() for part in (decisions, decisions[20:])] == expected
    assert calls == []


def test_single_decisions_wait_until_there_are_many_or_someone_looks(monkeypatch):
    monkeypatch.setattr(backlog, "_MAX_WAITING_SECONDS", 1e6)
    world = World()
    gate, new = world.gate(), world.draw(200) + world.unseen(100)
    monitor, decisions = gate.monitor(), gate.predict(new.x, logits=new.z)
    results = [monitor.update(decisions[row : row + 1]) for row in range(200)]
    assert [(each.stream_items, each.waiting) for each in results[127:130]] == [(1, 127), (129, 0), (129, 1)]
    assert (monitor.items, monitor.drifted) == (200, False)
    for row in range(200, 300):
        monitor.update(decisions[row : row + 1])
    assert monitor.status()["drifted"]


def test_waiting_decisions_reach_the_state_file_when_the_process_ends(tmp_path):
    world = World()
    world.gate().save(tmp_path / "gate.json")
    world.draw(10).save(tmp_path / "new.npz")
    script = """if True:
        from embedding_density import Gate
        gate = Gate.load("gate.json")
        monitor, decisions = gate.monitor(state="state"), gate.predict("new.npz")
        for row in range(10):
            monitor.update(decisions[[row]])
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert Gate.load(tmp_path / "gate.json").monitor(state=tmp_path / "state").items == 10


def test_decisions_that_a_monitor_cannot_take(monkeypatch):
    world = World()
    (gate, other), new = (world.gate() for _ in range(2)), world.draw(50)
    decisions = gate.predict(new.x, logits=new.z)
    with pytest.raises(InputError, match="of the gate"):
        other.monitor().update(decisions)
    with pytest.raises(InputError, match="outputs already"):
        gate.monitor().update(decisions, logits=new.z)
    monitor = gate.monitor()
    monitor.update(decisions)
    with pytest.raises(InputError, match="not reset"):
        monitor.update(gate.predict(new.x * np.nan, logits=new.z), reset=True)
    assert monitor.items == 50
    monkeypatch.setattr(predict, "MAX_KEPT_FEATURES", 49)
    with pytest.raises(InputError, match="items themselves"):
        gate.monitor().update(gate.predict(new.x, logits=new.z))


def test_several_threads_share_a_gate_that_has_loaded_nothing(tmp_path, small_embedder, color_classifier, monkeypatch):
    index = Index.build(paint_folder(tmp_path / "base", 20, 0), tmp_path / "index", embedder=small_embedder)
    first = Gate.calibrate(index, paint_folder(tmp_path / "val", 50, 1), classifier=color_classifier)
    first.save(tmp_path / "gate.json")
    files = sorted(paint_folder(tmp_path / "new", 80, 2).glob("*/*"))
    parts, loads, load = (
        [files[start::24][: 1 + start % 10] for start in range(24)] + [files] * 4,
        [],
        load_model.load_model,
    )
    monkeypatch.setattr(load_model, "load_model", lambda *given: loads.append(given[1]) or load(*given))
    gate, cores = Gate.load(tmp_path / "gate.json"), torch.get_num_threads()
    monitor = gate.monitor()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(gate.predict, parts))
        list(pool.map(monitor.update, results))
    for part, decisions in zip(parts, results, strict=True):
        expected = first.predict(part)
        assert (decisions.id.tolist(), decisions.prediction.tolist()) == (
            expected.id.tolist(),
            list(expected.prediction),
        )
        np.testing.assert_allclose(decisions.distance, expected.distance, atol=5e-3)
    with ThreadPoolExecutor(1) as pool:
        assert (sorted(loads), pool.submit(torch.get_num_threads).result()) == (["classifier", "embedder"], cores)
    assert 200 < monitor.items <= 240
