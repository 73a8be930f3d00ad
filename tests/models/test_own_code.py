"""The user's own function as a model, which runs only where the user names it; and scikit-learn classifiers."""

import json
import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest
from own_models import CODE, from_code
from servers import Served
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from worlds import COLORS, World, paint_folder, pixels_as_embeddings, read_csv

from embedding_density import Gate, Index, InputError, Text
from embedding_density.models.fingerprint import load_recorded

BOTH = ("--classifier", "model.py:load", "--embedder", "model.py:backbone")


@pytest.fixture
def job(cli):
    for seed, (name, each) in enumerate((("base", 20), ("val", 50), ("new", 20))):
        paint_folder(Path(name), each, seed)
    Path("names.txt").write_text("\n".join(COLORS))
    Path("model.py").write_text(f"{CODE}\nopen('ran', 'w').close()")
    assert cli("index", "base", "-o", "index", "--embedder", "model.py:backbone").code == 0
    calibrated = cli("calibrate", "index", "val", "-o", "gate.json", *BOTH, "--class-names", "names.txt")
    assert "preprocessing: Compose( Resize(size=(12, 12)" in calibrated.out, calibrated.err
    Path("ran").unlink()


def test_every_command_runs_it_if_it_is_named(job, cli):
    assert cli("predict", "gate.json", "new", "-o", "new.csv", *BOTH).code == 0
    assert np.mean([row["id"].startswith(row["prediction"]) for row in read_csv("new.csv")]) > 0.9
    assert json.loads(cli("evaluate", "gate.json", "new", "--json", *BOTH).out)["items"] == 60
    assert not json.loads(cli("drift", "gate.json", "new", "--json", *BOTH).out)["drifted"]
    assert cli("score", "index", "new", "-o", "scores.csv", *BOTH[2:]).code == 0
    with Served("gate.json", *BOTH) as server:
        answer = httpx.post(f"{server.url}/predict", files={"files": Path("new/red/2-000.png").read_bytes()})
        assert answer.json()[0]["prediction"] == "red"


def test_a_gate_or_an_index_alone_never_runs_it(job, cli):
    paint_folder(Path("base"), 1, 9)
    assert cli("predict", "gate.json", "new", "-o", "new.csv").refused(
        f"--classifier {Path('model.py').resolve()}:load"
    )
    assert cli("score", "index", "new", "-o", "scores.csv").refused("--embedder", "model.py:backbone")
    assert cli("index", "base", "-o", "index").refused("--embedder")
    assert "not exported" in cli("export", "gate.json", "-o", "shipped").err
    assert (cli("info", "gate.json").code, Path("ran").exists()) == (0, False)
    assert cli("predict", "shipped/gate.json", "new", "-o", "new.csv", *BOTH).code == 0


def test_another_model_under_the_same_name_is_noticed(job, cli):
    Path("model.py").write_text(f"{CODE}\nSEED = 1")
    assert cli("predict", "gate.json", "new", "-o", "new.csv", *BOTH).refused("have changed")


def test_it_may_import_its_neighbors(job, cli):
    Path("lib").mkdir()
    shutil.move("model.py", "lib/their_layers.py")
    Path("lib/model.py").write_text("from their_layers import load")
    assert cli("predict", "gate.json", "new", "-o", "new.csv", "--classifier", "lib/model.py:load").code == 0


def test_two_files_each_get_their_own_neighbor(cli):
    for width in (3, 5):
        Path(f"run{width}").mkdir()
        Path(f"run{width}/their_net.py").write_text(f"def load(): return lambda images: [[1] * {width}] * len(images)")
        Path(f"run{width}/own.py").write_text("from their_net import load")
    assert [len(load_recorded(f"run{width}/own.py:load", "embedder", "cpu").record.probe) for width in (3, 5)] == [3, 5]


def test_features_are_those_of_the_layer_that_runs_last(cli):
    Path("own.py").write_text(
        CODE.replace("        noise =", "        self.auxiliary = torch.nn.Linear(5, 3)\n        noise =")
    )
    assert len(load_recorded("features:own.py:load", "embedder", "cpu").record.probe) == 27


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("own.py", "", "as in own.py:load"),
        ("own.py:load", "def build(): pass", "no function 'load', only 'build'"),
        ("own.py:load", "def load(images): pass", "no arguments"),
        ("own.py:load", "def load(): pass", "is a NoneType"),
        ("own.py:load", "\ndef load(): 1 / 0", "ZeroDivisionError in line 2"),
        ("own.py:load", "raise SystemExit(2)", "SystemExit in line 1"),
        ("gone.py:load", "", "gone.py does not exist"),
    ],
)
def test_a_file_that_gives_no_model(cli, name, code, cause):
    Path("own.py").write_text(code)
    assert cli("index", paint_folder(Path("base"), 1, 0), "-o", "index", "--embedder", name).refused(cause)


@pytest.mark.parametrize("embedder", ["backbone", "load"])
def test_one_network_as_both_models_runs_once_for_each_image(tmp_path, embedder):
    code, val = from_code(), paint_folder(tmp_path / "val", 50, 1)
    index = Index.build(paint_folder(tmp_path / "base", 20, 0), tmp_path / "index", embedder=code[embedder]())
    gate = Gate.calibrate(index, val, classifier=code["load"](), class_names=COLORS, max_error=0.1)
    code["calls"].clear()
    decisions = gate.predict(val)
    assert sum(code["calls"]) == 150
    np.testing.assert_allclose(decisions.distance, index.score(val).distance, atol=1e-5)


def test_a_named_network_as_both_models_needs_no_embedder(job, cli, color_classifier):
    for embedder, classifier in (
        ("features:model.py:load", "model.py:load"),
        (shutil.copytree(color_classifier, "copy"), color_classifier),
    ):
        index = Index.build("base", f"{Path(classifier).stem}.index", embedder=embedder)
        shutil.rmtree("copy") if embedder == "copy" else None
        gate = Gate.calibrate(index.path, "val", classifier=classifier, class_names=COLORS, max_error=0.1)
        np.testing.assert_allclose(gate.predict("new").distance, index.score("new").distance, atol=5e-3)


def test_a_scikit_learn_pipeline_for_texts(tmp_path):
    random = np.random.default_rng(0)
    labels = random.choice(["flight", "card"], 400).tolist()
    texts = [f"{label} {'x' * random.integers(2, 99)} {'y' * random.integers(2, 99)}" for label in labels]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts[:200], labels[:200])
    counts = lambda batch: [[text.count(letter) for letter in "fcxy"] for text in batch]  # noqa: E731
    index = Index.build(list(map(Text, texts[:200])), tmp_path / "index", labels=labels[:200], embedder=counts)
    gate = Gate.calibrate(index, texts[200:], labels=labels[200:], classifier=model, coverage=0.9)
    assert gate.predict(texts).prediction.tolist() == model.predict(texts).tolist()


def test_a_scikit_learn_classifier_of_embeddings(tmp_path):
    world = World(apart=5)
    base, val = world.draw(500), world.draw(500)
    model, other = (LogisticRegression().fit(each.x, 10 * each.y) for each in (base, val))
    Gate.calibrate(Index.from_embeddings(base.x, labels=10 * base.y), val.x, labels=10 * val.y, classifier=model).save(
        tmp_path / "gate.json"
    )
    assert (Gate.load(tmp_path / "gate.json", classifier=model).predict(val.x).prediction == model.predict(val.x)).all()
    with pytest.raises(InputError, match="original classifier"):
        Gate.load(tmp_path / "gate.json", classifier=other).predict(val.x)
    index = Index.build(paint_folder(tmp_path / "base", 20, 0), tmp_path / "index", embedder=pixels_as_embeddings)
    probe = LogisticRegression().fit(index.vectors, index.labels)
    gate = Gate.calibrate(index, paint_folder(tmp_path / "val", 50, 1), classifier=probe)
    assert (gate.calibration.accuracy > 0.9, sorted(gate.spec.classes.spelled)) == (True, COLORS)
    assert len(gate.predict(tmp_path / "val", probabilities=probe.predict_proba(index.embed(tmp_path / "val")))) == 150
