"""What `calibrate` and `evaluate` must say before any flattering figure."""

import json
from pathlib import Path

import numpy as np
import pytest
from worlds import World

from embedding_density import Gate, Index, InputWarning


@pytest.fixture(scope="module")
def calibrated():
    world = World(skill=3.5)
    base, val = world.draw(600), world.draw(600)
    index = Index.from_embeddings(base.x, labels=base.y)
    return world, base, val, Gate.calibrate(index, val.x, labels=val.y, logits=val.z)


def test_a_rare_class_that_passes_as_another_is_named_first(cli):
    world = World(classes=2, apart=1, skill=2, shares=[0.985, 0.015])
    for name in ("base", "val", "test"):
        sample = world.draw(3000)
        sample.z[:, 1] -= 4
        sample.save(f"{name}.npz")
    cli("index", "base.npz", "-o", "index")
    for command in (("calibrate", "index", "val.npz", "-o", "gate.json"), ("evaluate", "gate.json", "test.npz")):
        assert cli(*command).out.startswith("The true class '1' is often accepted as another, mostly as '0'")
    worst = json.loads(cli("evaluate", "gate.json", "test.npz", "--json").out)["true_classes"][0]
    decisions = Gate.load("gate.json").predict("test.npz")
    assert worst["missed"] == (decisions.accepted & (decisions.prediction == 0) & (sample.y == 1)).sum()
    assert (worst["name"], worst["items"], worst["often_missed"]) == ("1", sample.y.sum(), True)


@pytest.mark.parametrize(
    ("size", "mislabeled", "verdict", "words"),
    [
        (2000, 0, "holds", "The certificate holds"),
        (2000, 600, "violated", "The certificate is violated"),
        (30, 0, "too few labels", "Too few labels"),
    ],
)
def test_evaluate_gives_a_verdict_everywhere(calibrated, cli, size, mislabeled, verdict, words):
    world, _, _, gate = calibrated
    gate.save("gate.json")
    test = world.draw(size)
    test.y[:mislabeled] = (test.y[:mislabeled] + 1) % 6
    test.save("test.npz")
    said = cli("evaluate", "gate.json", "test.npz", "--report", "page.html").out
    assert words in said
    assert "of the accepted items are wrong" not in said
    assert words in Path("page.html").read_text()
    assert json.loads(cli("evaluate", "gate.json", "test.npz", "--json").out)["verdict"] == verdict


def test_items_that_are_not_held_out_are_named_and_confirm_nothing(calibrated):
    world, base, val, gate = calibrated
    for sample, name, counts in ((base, "base", (600, 0)), (val, "calibration", (0, 600))):
        sample = sample + world.draw(20)
        with pytest.warns(InputWarning, match=f"600 of the 620 items are also in the {name} set"):
            result = gate.evaluate(sample.x, labels=sample.y, logits=sample.z)
        assert (result.verdict, result.in_base_set, result.in_calibration_set) == ("not held out", *counts)


def test_repeats_widen_the_interval_and_leave_the_error(calibrated):
    world, _, _, gate = calibrated
    once = world.draw(400)
    once.y[:12] = (once.y[:12] + 1) % 6
    first, repeated = (gate.evaluate(s.x, labels=s.y, logits=s.z) for s in (once, once[np.arange(2000) % 400]))
    assert (repeated.items, repeated.groups, repeated.error) == (2000, 400, pytest.approx(first.error))
    assert repeated.error_interval == pytest.approx(first.error_interval)
