"""Corrections, miss limits, other operating points and estimates, as the commands give them."""

import json

import numpy as np
import pytest
from worlds import World, read_csv

NAMES = np.array(["a=b", "cat", "dog", "eel", "fox", "gnu"])


@pytest.fixture
def job(cli):
    world = World(apart=4, skill=1.8)
    for name, sample in {"base": world.draw(600), "val": world.draw(600), "new": world.draw(300)}.items():
        np.savez(name, embeddings=sample.x, labels=NAMES[sample.y], logits=sample.z)
    world.unseen(200).save("other.npz")
    with open("names.txt", "w") as file:
        file.write("\n".join(NAMES))
    cli("index", "base.npz", "-o", "index")
    return lambda *options: cli(
        "calibrate", "index", "val.npz", "-o", "gate.json", "--class-names", "names.txt", *options
    )


def test_calibrate_says_what_else_it_could_do_and_drift_what_it_costs(cli, job):
    printed = job().out
    for expected in (
        "--corrections would change",
        "5% (taken)",
        "cannot be certified",
        "with corrections",
        "more labels",
    ):
        assert expected in printed
    drift = cli("drift", "gate.json", "other.npz").out
    assert "of the accepted items are wrong" in drift
    assert "against the certified 5.0%. This is an estimate without labels, and no certificate." in drift
    assert json.loads(cli("drift", "gate.json", "other.npz", "--json").out)["estimated_accuracy"] < 0.3
    assert "It was set by coverage.\nWith 95% confidence, at most" in job("--coverage", 0.7).out
    assert 0 < json.loads(cli("info", "gate.json", "--json").out)["error_bound"] < 0.1


def test_corrections_with_a_miss_limit(cli, job):
    assert "at most 10% of the items that truly are 'a=b'" in job("--corrections", "--max-miss", "a=b=0.1").out
    summary = json.loads(cli("predict", "gate.json", "new.npz", "-o", "out.csv", "--json").out)
    rows = read_csv("out.csv")
    assert summary["corrected"] == sum(row["prediction"] != row["original_prediction"] for row in rows) > 50
    assert summary["estimated_accuracy_range"][0] < summary["estimated_accuracy"] < 0.8
    assert "that truly are 'a=b' were accepted as something else" in cli("evaluate", "gate.json", "new.npz").out
    assert "max_miss: a=b=0.1\ncorrections: True" in cli("info", "gate.json").out


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["cat"], "such as defect=0.05"),
        (["cat=5%"], "such as defect=0.05"),
        (["cat=5"], "write 5% as 0.05"),
        (["cow=0.1"], "--max-miss names 'cow'"),
        (["cat=0.1", "cat=0.2"], "twice"),
        (["cat=0.01"], "takes at least 368"),
    ],
)
def test_an_impossible_miss_limit(job, values, cause):
    assert job(*(f"--max-miss={value}" for value in values)).refused(cause)
