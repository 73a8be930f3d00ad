import json
import shutil

import numpy as np
import pytest
from scipy.special import softmax
from worlds import FORMS, World

from embedding_density import Gate, Index, InputError, InputWarning, metrics
from embedding_density.gate.calibration import calibrate
from embedding_density.scores.vote import vote


@pytest.fixture
def world():
    return World(skill=2.2)


def same(first, second):
    return first.to_arrow().equals(second.to_arrow())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("base_labels", [True, False])
def test_auto_uses_whatever_there_is(world, form, base_labels):
    base, val, test = world.draw(1500), world.draw(400), world.draw(3000)
    index = Index.from_embeddings(base.x, labels=base.y if base_labels else None)
    gate = Gate.calibrate(index, val.x, labels=val.y, coverage=0.7, **FORMS[form](val.z))
    result = gate.evaluate(test.x, labels=test.y, **FORMS[form](test.z))
    assert result.coverage == pytest.approx(0.7, abs=0.07)
    if form == "predictions":
        assert result.softmax is None
        assert (gate.method, result.ncg > 0.8) == (("fused", True) if base_labels else ("density", False))
    else:
        assert result.ncg > result.softmax.ncg + (0.1 if base_labels else -0.02)


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({"apart": 0}, 1),
        ({"apart": 1}, 0.05),
        ({"apart": 1}, 20),
        ({"classes": 2, "skill": 1.5, "apart": 1}, 1),
        ({"classes": 300, "skill": 3.5}, 1),
        ({"shares": [0.8, 0.15, 0.03, 0.01, 0.005, 0.005], "apart": 2}, 1),
    ],
    ids=["useless embedder", "timid logits", "brash logits", "2 classes", "300 classes", "unequal classes"],
)
def test_auto_with_100_items_is_not_clearly_worse_than_softmax(settings, scale):
    world = World(**settings)
    index, val, test = world.index(), world.draw(100), world.draw(5000)
    gate = Gate.calibrate(index, val.x, labels=val.y, logits=scale * val.z, coverage=0.8)
    result = gate.evaluate(test.x, labels=test.y, logits=scale * test.z)
    assert result.ncg > result.softmax.ncg - 0.02


def test_auto_turns_to_density_where_only_distance_tells(world):
    index, val = Index.from_embeddings(world.draw(1500).x), world.draw(400)
    far = index.search(val.x, 10).distances[:, -1]
    predicted = val.z.argmax(axis=1)
    labels = np.where(far > np.quantile(far, 0.8), (predicted + 1) % 6, predicted)
    gate = Gate.calibrate(index, val.x, labels=labels, logits=val.z)
    assert gate.method == "density"
    assert gate.calibration.coverage > 0.7


def test_the_simple_methods_are_what_they_say(world):
    test = world.draw(50)
    top_two = np.sort(test.z)[:, -2:]
    for method, expected in (("softmax", softmax(test.z, axis=1).max(axis=1)), ("margin", np.diff(top_two)[:, 0])):
        assert world.gate(method=method, coverage=0.5).predict(test.x, logits=test.z).confidence == pytest.approx(
            expected
        )


def test_fused_confidence_is_the_chance_of_being_right():
    world = World(apart=2, skill=1.5)
    gate, test = world.gate(3000, coverage=0.5), world.draw(20_000)
    confidence = gate.predict(test.x, logits=test.z).confidence
    for low in (0, 0.2, 0.4, 0.6, 0.8):
        rows = (low <= confidence) & (confidence < low + 0.2)
        assert test.correct[rows].mean() == pytest.approx(confidence[rows].mean(), abs=0.05)


def test_probabilities_and_logits_give_the_same_gate_under_either_name(world):
    index, val = world.index(), world.draw(400)
    forms = [{"logits": val.z}, {"logits": softmax(val.z, axis=1)}, {"probabilities": softmax(val.z, axis=1)}]
    gates = [Gate.calibrate(index, val.x, labels=val.y, **form) for form in forms]
    expected = gates[0].predict(val.x, logits=val.z).confidence
    for gate in gates:
        for form in forms:
            assert gate.predict(val.x, **form).confidence == pytest.approx(expected, abs=1e-6)


def test_unfamiliar_items_are_refused_however_sure_the_classifier_is():
    world = World(apart=8)
    gate, new = world.gate(method="softmax"), world.draw(3000) + world.unseen(200)
    new.z[3000:, 0] = 50
    decisions = gate.predict(new.x, logits=new.z)
    assert ((decisions.reason == "unfamiliar") == (decisions.familiarity < 0.01)).all()
    assert (decisions.reason[3000:] == "unfamiliar").mean() > 0.95
    assert (decisions.reason[:3000] == "unfamiliar").mean() < 0.025
    assert (decisions.confidence[3000:] > 0.99).all()


def test_with_under_100_items_what_lies_beyond_them_all_is_unfamiliar():
    world = World(apart=8)
    with pytest.warns(InputWarning, match="costs about 2.0% of ordinary items"):
        gate = world.gate(49, coverage=1)
    new = world.unseen(50)
    decisions = gate.predict(new.x, logits=new.z)
    assert ((decisions.reason == "unfamiliar") == (decisions.familiarity == 1 / 50)).all()
    assert not decisions.accepted.any()


def test_neighbors_suggest_the_right_class():
    world = World(apart=8, skill=1.5)
    gate, test = world.gate(), world.draw(300)
    decisions = gate.predict(test.x, logits=test.z)
    assert (decisions.prediction == test.z.argmax(axis=1)).all()
    assert decisions.suggested_label.tolist() == np.where(test.correct, None, test.y).tolist()
    assert ((decisions.vote > 0.5) == test.correct).all()
    assert [neighbors[0]["label"] for neighbors in decisions.neighbors] == test.y.tolist()


def test_the_vote_worked_on_paper():
    # The temperature is a tenth of the last distance, so the weights are 1, 1/e and e^-9; one voter has no label.
    result = vote(np.array([[1.0, 1.5, 2.0, 10.0]]), np.array([[7, -1, 3, 7]]))
    share = (1 + np.exp(-9)) / (1 + np.exp(-1) + np.exp(-9))
    assert result.fraction(np.array([7])) == pytest.approx([share])
    assert np.ravel(result.top_class()) == pytest.approx([7, share])


def test_a_bad_class_is_named_and_can_always_be_reviewed():
    world = World(skill=4, shares=[0.05, *[0.19] * 5])
    index, val = world.index(), world.draw(3000)
    val.y[(val.z.argmax(axis=1) == 0) & (world.random.random(3000) < 0.35)] = 1
    gate = Gate.calibrate(index, val.x, labels=val.y, logits=val.z)
    assert [result.name for result in gate.calibration.classes if result.far_above_target] == ["0"]
    with pytest.raises(InputError, match="cannot be certified"):
        Gate.calibrate(index, val.x, labels=val.y, logits=val.z, max_error=0.015, method="softmax")
    gate = Gate.calibrate(
        index, val.x, labels=val.y, logits=val.z, max_error=0.015, method="softmax", always_review=[0]
    )
    decisions = gate.predict(val.x, logits=val.z)
    assert set(decisions.reason[decisions.prediction == 0]) <= {"uncertain", "unfamiliar"}
    assert decisions.accepted.mean() > 0.9


def test_base_items_and_their_resaved_copies_are_left_out(world):
    base, val = world.draw(1000), world.draw(300)
    index, resaved = Index.from_embeddings(base.x, labels=base.y), base[50:100]
    resaved.x = resaved.x + world.random.normal(0, 0.05, resaved.x.shape)
    leaky = val + base[:50] + resaved
    with pytest.warns(InputWarning, match="100 items, each of which is also in the base set"):
        gate = Gate.calibrate(index, leaky.x, labels=leaky.y, logits=leaky.z)
    assert gate.threshold == pytest.approx(Gate.calibrate(index, val.x, labels=val.y, logits=val.z).threshold)
    with pytest.raises(InputError, match=r"Every item .* is also in the base set"):
        Gate.calibrate(index, base.x, labels=base.y, logits=base.z)


def test_evaluate_agrees_with_the_plain_functions(world):
    gate, test = world.gate(), world.draw(500)
    decisions, result = (gate.predict(test.x, logits=test.z), gate.evaluate(test.x, labels=test.y, logits=test.z))
    assert (result.accuracy, result.coverage) == (test.correct.mean(), decisions.accepted.mean())
    assert result.error == (~test.correct)[decisions.accepted].mean()
    assert result.ncg == metrics.ncg(decisions.confidence, test.correct)
    assert result.softmax.aurc == pytest.approx(metrics.aurc(softmax(test.z, axis=1).max(axis=1), test.correct))
    assert result.perfect.ncg == pytest.approx(metrics.ncg_ceiling(result.accuracy), abs=1e-3)
    assert sum(each.accepted for each in result.classes) == decisions.accepted.sum()


def test_a_saved_gate_moves_with_its_index_and_decides_the_same(world, tmp_path):
    gate, new = world.gate(), world.draw(100)
    gate.save(tmp_path / "here/gate.json")
    gate.save(tmp_path / "here/gate.json")
    loaded = Gate.load((tmp_path / "here").rename(tmp_path / "there") / "gate.json")
    assert same(loaded.predict(new.x, logits=new.z), gate.predict(new.x, logits=new.z))
    moved = loaded.index.path.rename(tmp_path / "apart.index")
    with pytest.raises(InputError, match="`index"):
        Gate.load(tmp_path / "there/gate.json")
    assert Gate.load(tmp_path / "there/gate.json", index=moved).id == gate.id


def test_growing_or_rebuilding_the_index_never_changes_decisions(world, tmp_path):
    gate, new, path = (world.gate(index=world.index(path=tmp_path / "index")), world.draw(100), tmp_path / "index")
    gate.save(tmp_path / "gate.json")
    before = gate.predict(new.x, logits=new.z)
    grown = Index.build(new.save(tmp_path / "more.npz"), path, add=True)
    assert len(grown) == 1600
    for index in (None, grown):
        assert same(Gate.load(tmp_path / "gate.json", index=index).predict(new.x, logits=new.z), before)
    shutil.rmtree(path)
    world.index(path=path)
    with pytest.raises(InputError, match="rebuilt"):
        Gate.load(tmp_path / "gate.json")


def test_files_that_are_no_gate(world, tmp_path):
    gate, path = world.gate(), tmp_path / "gate.json"
    gate.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Gate.load(path)
    path.write_text('{"mine": true}')
    with pytest.raises(InputError, match="not a gate"):
        Gate.load(path)
    with pytest.raises(InputError, match="will not be replaced"):
        gate.save(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "must be auto"),
        ({"coverage": 80}, "between 0 and 1"),
        ({"max_error": 0}, "between 0 and 1"),
        ({"coverage": 0.5, "max_error": 0.1}, "not both"),
        ({"always_review": ["emu"]}, "'emu'"),
        ({"labels": None}, "no labels"),
        ({"logits": None}, "needs the classifier's predictions"),
        ({"logits": np.ones((5, 6))}, "shape"),
        ({"logits": np.full((100, 6), np.nan)}, "NaN"),
        ({"class_names": ["a"]}, "1 class names for 6 outputs"),
        ({"logits": None, "predictions": [0] * 100, "method": "margin"}, "needs logits"),
    ],
)
def test_bad_calibration_input(world, options, cause):
    val = world.draw(100)
    with pytest.raises(InputError, match=cause):
        Gate.calibrate(world.index(200), val.x, **{"labels": val.y, "logits": val.z} | options)


def test_bad_prediction_input(world):
    gate, new = world.gate(), world.draw(10)
    for outputs, cause in (
        ({}, "needs the classifier's"),
        ({"logits": new.z[:, :4]}, "4 outputs"),
        ({"predictions": new.y}, "same kind"),
    ):
        with pytest.raises(InputError, match=cause):
            gate.predict(new.x, **outputs)


def test_another_frame_of_a_base_scene_is_left_out(world):
    scenes, fresh = world.draw(300), world.draw(200)
    frames = [scenes.x + world.random.normal(0, 0.02, scenes.x.shape) for _ in range(3)]
    index, scenes.x = Index.from_embeddings(np.vstack(frames[:2]), labels=np.tile(scenes.y, 2)), frames[2]
    val = scenes + fresh
    with pytest.warns(InputWarning, match="300 items, each of which is also in the base set"):
        Gate.calibrate(index, val.x, labels=val.y, logits=val.z, coverage=0.8)


@pytest.mark.parametrize(("dimensions", "apart"), [(2, 3.5), (4, 3.5), (32, 60)])
def test_ordinary_items_are_kept_in_few_dimensions_and_in_tight_classes(dimensions, apart):
    world = World(classes=20, dimensions=dimensions, apart=apart)
    assert world.gate(400, world.index(400), coverage=0.8).calibration.items >= 395


def test_a_rounded_confidence_ties_with_itself_in_either_type(world):
    val = world.draw(400)
    given = {
        "predictions": val.z.argmax(axis=1),
        "confidence": softmax(val.z, axis=1).max(axis=1).round(2).clip(max=0.95),
    }
    gate = Gate.calibrate(world.index(), val.x, labels=val.y, method="softmax", coverage=0.3, **given)
    assert gate.predict(val.x, **given | {"confidence": given["confidence"].astype(np.float32)}).accepted.mean() > 0.3


def test_a_huge_calibration_set_is_sampled_unless_the_error_needs_it(monkeypatch):
    monkeypatch.setattr(calibrate, "MAX_GROUPED", 500)
    world = World(apart=6, skill=4)
    index, val = world.index(), world.draw(3000)
    val = val[np.argsort(val.y)]
    with pytest.warns(InputWarning, match="3,000 items have a label, and a random 500"):
        gate = Gate.calibrate(index, val.x, labels=val.y, logits=val.z, coverage=0.8)
    assert (gate.calibration.items, len(gate.calibration.classes)) == (500, 6)
    assert gate.calibration.accuracy == pytest.approx(val.correct.mean(), abs=0.02)
    assert Gate.calibrate(index, val.x, labels=val.y, logits=val.z, max_error=0.05).calibration.items > 2900


def test_a_failed_certificate_points_to_the_classes_that_the_base_set_lacks():
    world = World(apart=6, skill=4)
    index, val = world.index(), world.draw(80)
    logits = np.column_stack([val.z, np.where(np.arange(80) % 3, -50, 50)])
    with pytest.raises(InputError, match=r"In 27 mistakes.*`only_base_classes"):
        Gate.calibrate(index, val.x, labels=val.y, logits=logits)
    assert Gate.calibrate(index, val.x, labels=val.y, logits=logits, only_base_classes=True).certificate
