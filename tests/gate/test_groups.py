"""Finding, naming and counting groups of dependent items."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import World, read_csv

from embedding_density import Gate, Index, InputError, NotCertified
from embedding_density.metrics.groups import Groups
from embedding_density.scores import find_groups


def found_in(world, sample):
    gate = Gate.calibrate(world.index(600), sample.x, labels=sample.y, logits=sample.z, coverage=0.8)
    assert gate.calibration.items == len(sample.x)
    return gate.spec.reference.groups


@pytest.mark.parametrize(
    ("dimensions", "sizes", "shared"),
    [(24, [3] * 150, 0.9), (96, [8] * 60, 0.55), (256, [25] * 30, 0.4), (96, [*range(1, 15)] * 6, 0.7)],
)
def test_subjects_are_found(dimensions, sizes, shared):
    world = World(dimensions=dimensions)
    sample, subjects = world.subjects(sizes, shared)
    codes = found_in(world, sample).codes
    assert (np.equal.outer(codes, codes) == np.equal.outer(subjects, subjects)).all(axis=1).mean() > 0.9


@pytest.mark.parametrize(("classes", "dimensions", "apart"), [(6, 4, 3), (6, 32, 3.5), (2, 64, 40), (60, 128, 25)])
def test_independent_items_are_not_joined_even_in_tight_classes(classes, dimensions, apart):
    world = World(classes, dimensions, apart)
    assert found_in(world, world.draw(500)).effective_size() > 450


def test_a_set_too_large_for_one_linkage_gives_the_same_groups(monkeypatch):
    monkeypatch.setattr(find_groups, "_BLOCK_SIZE", 300)
    world = World(dimensions=128)
    sample, _ = world.subjects([5] * 400, 0.7)
    assert found_in(world, sample[world.random.permutation(2000)]).count == pytest.approx(400, abs=12)


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1, max_size=40))
def test_an_effective_count_lies_between_the_groups_and_the_rows(rows):
    keys, hits = map(np.array, zip(*rows, strict=True))
    groups = Groups.from_keys(keys)
    assert groups.effective_size() == pytest.approx(len(keys) ** 2 / (groups.sizes**2).sum())
    found, size = groups.effective_counts(hits)
    assert found / size == pytest.approx(hits.mean())
    assert groups.effective_size() - 1e-9 <= size <= len(keys)
    assert Groups.independent(len(keys)).effective_counts(hits) == (hits.sum(), len(keys))


def test_one_more_copy_is_familiar_to_a_base_set_of_copies():
    kinds = np.random.default_rng(0).normal(size=(7, 32))
    for metric in ("cosine", "euclidean"):
        familiarity = Index.from_embeddings(np.repeat(kinds[:5], 100, 0), metric=metric).score(kinds).familiarity
        assert familiarity[5:].max() < 0.01 < 0.5 < familiarity[:5].min()


@pytest.fixture(scope="module")
def patients():
    """Nothing in the embeddings shows these groups."""
    world = World(skill=3.5)
    val = world.draw(600)
    return world.index(), val, [f"ward/p{row // 3}_{row % 3}.png" for row in range(600)], np.arange(600) // 3


def test_every_way_to_name_groups_gives_the_same_gate(patients, tmp_path):
    index, val, ids, numbers = patients
    plain = val.save(tmp_path / "plain.npz", ids=ids)
    table = pd.DataFrame({"id": ids, "Group": numbers} | {f"logit_{n}": val.z[:, n] for n in range(6)})[::-1]
    table.to_parquet(tmp_path / "outputs.parquet")
    forms = (numbers, [f"p{n}" for n in numbers], dict(zip(ids, numbers, strict=True)), r"p\d+", r"(ward)/p(\d+)_\d")
    gates = [Gate.calibrate(index, plain, groups=form) for form in forms]
    gates.append(Gate.calibrate(index, val.save(tmp_path / "named.npz", ids=ids, groups=numbers)))
    gates += [Gate.calibrate(index, plain, predictions=form) for form in (tmp_path / "outputs.parquet",)]
    for gate in gates:
        assert (gate.calibration.items, gate.calibration.groups, gate.calibration.groups_named) == (600, 200, True)
        assert gate.threshold == pytest.approx(gates[0].threshold)
    assert Gate.calibrate(index, plain).calibration.groups == 600


def test_named_groups_switch_guessing_off_and_a_blank_name_stands_alone(patients):
    index, val, _, _ = patients
    frames = val[np.arange(600) // 10]
    frames.x = frames.x + np.random.default_rng(0).normal(0, 0.01, frames.x.shape)
    for groups, expected in ((None, pytest.approx(60, abs=2)), (np.arange(600), 600), (["a", "a", *[None] * 598], 599)):
        gate = Gate.calibrate(index, frames.x, labels=frames.y, logits=frames.z, groups=groups, coverage=0.8)
        assert gate.calibration.groups == expected


@pytest.mark.parametrize(
    ("groups", "cause"),
    [([1, 2], "there are 600 items"), ("(", "no regular expression"), ("_0", "finds no group in 400 ids")],
)
def test_bad_groups(patients, tmp_path, groups, cause):
    index, val, ids, _ = patients
    with pytest.raises(InputError, match=cause):
        Gate.calibrate(index, val.save(tmp_path / "val.npz", ids=ids), groups=groups)


def test_fifty_named_groups_cannot_certify_five_percent(patients):
    index, val, _, _ = patients
    with pytest.raises(NotCertified, match="600 labeled items in 50 groups"):
        Gate.calibrate(index, val.x, labels=val.z.argmax(axis=1), logits=val.z, groups=np.arange(600) // 12)


def test_groups_in_every_command(cli, tmp_path):
    world = World(skill=3.5)
    world.draw(800).save("base.npz")
    for name in ("val", "new"):
        world.draw(600).save(f"{name}.npz", ids=[f"{name}{row // 3}/{row}" for row in range(600)])
    cli("index", "base.npz", "-o", "index")
    calibrated = cli("calibrate", "index", "val.npz", "-o", "gate.json", "--groups", ".*/", "--mistake-cost", 4)
    assert "The 600 items form 200 groups, as they were named" in calibrated.out
    assert "as much as 4 reviews" in calibrated.out

    def result(*arguments):
        return json.loads(cli(*arguments, "--json").out)

    named = ("gate.json", "new.npz", "--groups", ".*/")
    assert result("evaluate", *named)["groups"] == result("drift", *named)["counted"] == 200
    assert [result("drift", *named, "--state", "state")["counted"] for _ in range(2)] == [200, 0]
    cli("predict", *named, "-o", "decided.csv", "--audit-rate", 1)
    rows = pd.DataFrame(read_csv("decided.csv"))
    rows.assign(label=rows["prediction"]).to_csv("named.csv", index=False)
    rows.assign(label=rows["prediction"]).drop(columns="group").to_csv("bare.csv", index=False)
    by_column, by_id = result("audit", "gate.json", "named.csv"), result("audit", "gate.json", "bare.csv", *named[2:])
    assert by_column == by_id
    assert by_column["groups"] <= 200
    assert by_column["interval"][1] > 2 * result("audit", "gate.json", "bare.csv")["interval"][1]
