"""Files as each format's first release stored them. They are never written again: every release must open them."""

import json
import shutil

import lance
import numpy as np
import pytest
from samples import STORED
from worlds import pixels_as_embeddings, read_csv

from embedding_density import Gate, Index, InputError, write_report
from embedding_density.index.index import unwrap


@pytest.fixture(params=STORED, ids=[folder.name for folder in STORED])
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


@pytest.mark.parametrize("method", ["fused", "density"])
def test_a_stored_gate_decides_the_same(stored, method):
    Gate.load(stored / f"{method}.json").predict(stored / "new.npz", audit_rate=0.5).save(stored / "now.csv")
    for now, then in zip(read_csv(stored / "now.csv"), read_csv(stored / f"{method}.csv"), strict=True):
        for name in ("id", "prediction", "accepted", "reason", "suggested_label", "nearest", "audit", "gate"):
            assert now[name] == then[name]
        for name in ("confidence", "distance", "familiarity", "vote"):
            assert float(now[name]) == pytest.approx(float(then[name]), abs=1e-5)


def test_a_stored_monitor_remembers_its_items_and_goes_on(stored):
    gate, new = Gate.load(stored / "fused.json"), np.load(stored / "new.npz")["embeddings"]
    monitor = gate.monitor(state=stored / "monitor.state")
    assert (monitor.items, monitor.drifted) == (20, False)
    assert [monitor.update(again).counted for again in (new, new * 1.001)] == [0, 0]
    assert monitor.update(np.random.default_rng(0).normal(size=(200, 8))).drifted
    assert gate.monitor(state=stored / "monitor.state").drifted


@pytest.mark.filterwarnings("ignore:No class of the classifier")
def test_a_stored_gate_evaluates_and_reports(stored):
    gate = Gate.load(stored / "fused.json")
    write_report(gate, gate.predict(stored / "new.npz"), stored / "page.html")
    assert gate.certificate.statement in (stored / "page.html").read_text()
    assert (gate.calibration.items, gate.evaluate(stored / "new.npz").verdict) == (150, "too few labels")


def test_a_stored_index_of_images_knows_its_embedder_and_its_files(stored):
    index = Index.build(stored / "images", stored / "images.index", embedder=pixels_as_embeddings)
    assert (len(index), index.changes.added, index.classes) == (3, 0, ["blue", "green", "red"])
    assert index.score(stored / "images", neighbors=1).distance.max() < 1e-6


def test_a_stored_index_of_texts_knows_its_embedder_and_its_texts(stored):
    index = Index.open(stored / "texts.index")
    assert [text.value for text in unwrap(index).contents([1, 2])] == ["où est ma commande ?", "two\nlines"]
    assert index.score(["two\nlines", "block my card, " * 100], neighbors=1).distance.tolist() == pytest.approx(
        [0, 0], abs=0.002
    )


def test_a_newer_index_gets_a_clear_message(stored):
    dataset = lance.dataset(stored / "base.index")
    manifest = json.loads(dataset.schema.metadata[b"embedding-density"]) | {"format": 99}
    dataset.update_schema_metadata({"embedding-density": json.dumps(manifest)})
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Index.open(stored / "base.index")


def test_a_stored_gate_estimates_and_its_stored_table_may_be_replaced(stored):
    decisions = Gate.load(stored / "fused.json").predict(stored / "new.npz")
    assert decisions.estimated_accuracy == pytest.approx(decisions.confidence.mean(), abs=0.15)
    decisions.save(stored / "fused.csv")
    assert read_csv(stored / "fused.csv")[0]["original_prediction"] == str(decisions.prediction[0])
