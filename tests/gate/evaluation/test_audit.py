import csv
import json

import numpy as np
import pandas
import polars
import pytest
from samples import write
from worlds import World, read_csv

from embedding_density import InputError, InputWarning


@pytest.fixture(scope="module")
def audited():
    world = World(skill=3.5)
    gate, new = world.gate(), world.draw(4000)
    return gate, new, gate.predict(new.x, logits=new.z, audit_rate=0.1)


def labels_for(decisions, wrong_share, limit=None):
    labels = np.full(len(decisions), None)
    rows = np.flatnonzero(decisions.audit)[:limit]
    labels[rows] = (decisions.prediction[rows] + (np.arange(len(rows)) < wrong_share * len(rows))) % 6
    return labels


def test_marks_are_a_reproducible_share_of_the_accepted(audited):
    gate, new, decisions = audited
    assert not (decisions.audit & ~decisions.accepted).any()
    assert decisions.audit.sum() / decisions.accepted.sum() == pytest.approx(0.1, abs=0.015)
    assert (gate.predict(new.x[:500], logits=new.z[:500], audit_rate=0.1).audit == decisions.audit[:500]).all()
    assert gate.predict(new.x, logits=new.z, audit_rate=0.3).audit[decisions.audit].all()
    assert not gate.predict(new.x, logits=new.z).audit.any()


@pytest.mark.parametrize(("wrong_share", "verdict"), [(0.005, "holds"), (0.2, "violated"), (0.04, "too few labels")])
def test_verdicts(audited, wrong_share, verdict):
    gate, _, decisions = audited
    result = gate.audit(decisions, labels=labels_for(decisions, wrong_share))
    assert (result.verdict, result.labeled) == (verdict, decisions.audit.sum())
    assert result.interval[0] < result.error < result.interval[1]


@pytest.mark.filterwarnings("ignore:There is no label")
def test_the_estimate_of_more_labels_is_enough(audited):
    gate, _, decisions = audited
    more = gate.audit(decisions, labels=labels_for(decisions, 0, 30)).more_labels
    assert gate.audit(decisions, labels=labels_for(decisions, 0, 30 + more)).verdict == "holds"
    assert gate.audit(decisions, labels=labels_for(decisions, 0, 30 + more // 2)).verdict == "too few labels"


def test_only_marked_rows_count(audited):
    gate, _, decisions = audited
    labels = labels_for(decisions, 0, 200)
    handpicked = np.flatnonzero(~decisions.audit)[:50]
    labels[handpicked] = (decisions.prediction[handpicked] + 1) % 6
    with (
        pytest.warns(InputWarning, match="no label on"),
        pytest.warns(InputWarning, match="50 rows with no audit mark"),
    ):
        result = gate.audit(decisions, labels=labels)
    assert (result.labeled, result.wrong, result.labeled_without_mark) == (200, 0, 50)


def test_a_table_that_came_back_from_a_spreadsheet(audited, tmp_path):
    gate, _, decisions = audited
    decisions.save(tmp_path / "decisions.csv")
    labels, rows = labels_for(decisions, 0.02), read_csv(tmp_path / "decisions.csv")
    for row, label in zip(rows, labels, strict=True):
        row |= {name: row[name].upper() for name in ("accepted", "audit")}
        row |= {"distance": row["distance"].replace(".", ","), "Label ": "" if label is None else f"{label}.0"}
    with open(tmp_path / "decisions.csv", "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows[::-1])
    assert gate.audit(tmp_path / "decisions.csv") == gate.audit(decisions, labels=labels)
    with pytest.raises(InputError, match="will not be replaced"):
        decisions.save(tmp_path / "decisions.csv")


def test_another_gates_rows_are_refused_and_no_certificate_gives_no_verdict(audited):
    _, new, decisions = audited
    other = World(skill=3.5).gate(coverage=0.8)
    with pytest.raises(InputError, match=f"rows of the gate '{decisions.gate[0]}'"):
        other.audit(decisions, labels=new.y)
    own = other.predict(new.x, logits=new.z, audit_rate=0.05)
    result = other.audit(own, labels=labels_for(own, 0.1))
    assert result.verdict is None
    assert result.interval[0] < 0.1 < result.interval[1]


@pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")
def test_several_tables_take_labels_by_id_in_any_form(audited, cli):
    gate, _, decisions = audited
    labels = labels_for(decisions, 0.02)
    expected, by_id = gate.audit(decisions, labels=labels), dict(zip(decisions.id, labels, strict=True))
    frame = pandas.DataFrame({"label": labels, "id": decisions.id}).dropna()[::-1]
    frame.astype({"id": float}).to_csv("labels.csv", index=False)
    halves = [decisions[:2500], decisions[1500:]]
    for half, name in zip(halves, ("a.csv", "b.parquet"), strict=True):
        half.save(name)
    for tables in (
        halves,
        ["a.csv", "b.parquet"],
        decisions.to_pandas(),
        [polars.read_parquet("b.parquet"), halves[0]],
    ):
        for given in ("labels.csv", frame, frame.set_index("id")["label"], by_id):
            assert gate.audit(tables, labels=given) == expected
    assert gate.audit(decisions.to_pandas().assign(label=labels)) == expected
    gate.save("gate.json")
    assert (
        json.loads(cli("audit", "gate.json", "a.csv", "b.parquet", "--labels", "labels.csv", "--json").out)["wrong"]
        == expected.wrong
    )
    assert cli("audit", "gate.json", "a.csv").refused("--labels")
    for rows, words in (([("x", 1)], "has the ids 'x'"), ([(7, 1), (7, 2)], "both as '1', '2'")):
        assert cli("audit", "gate.json", "a.csv", "--labels", write("bad.csv", rows, ["id", "label"])).refused(words)


@pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")
def test_an_id_that_two_runs_share_needs_its_digest(audited):
    gate, new, _ = audited
    runs = [new[part].predict(gate, audit_rate=0.5) for part in (slice(300), slice(300, 600))]
    frame = pandas.concat(run.to_pandas() for run in runs).assign(label=new.y[:600])
    with pytest.raises(InputError, match="different items have the ids"):
        gate.audit(runs, labels=frame[["id", "label"]][:300])
    result = gate.audit(runs, labels=frame[["id", "label", "digest"]])
    assert (result.labeled, result.wrong) == (frame.audit.sum(), (frame.audit & ~new.correct[:600]).sum())
