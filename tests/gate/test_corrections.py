import numpy as np
import pytest
from worlds import FORMS, World

from embedding_density import Gate, Index, InputError

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


@pytest.mark.parametrize("form", FORMS)
def test_corrections_halve_the_reviews_where_the_embedder_knows_more(form):
    world = World(apart=4, skill=1.8)
    index, val, new = world.index(600), world.draw(500), world.draw(2000)
    gates = (Gate.calibrate(index, val.x, labels=val.y, corrections=on, **FORMS[form](val.z)) for on in (False, True))
    plain, corrected = (gate.evaluate(new.x, labels=new.y, **FORMS[form](new.z)) for gate in gates)
    assert 1 - corrected.coverage < (1 - plain.coverage) / 2
    assert corrected.error < 0.05
    assert (plain.accuracy, plain.corrected_accuracy) == (corrected.accuracy, None)
    assert corrected.corrected_accuracy == (corrected.decisions.prediction == new.y).mean() > 0.95
    assert (corrected.decisions.original_prediction == plain.decisions.prediction).all()
    assert (plain.decisions.original_prediction == plain.decisions.prediction).all()
    assert (plain.softmax and plain.softmax.ncg) == (corrected.softmax and corrected.softmax.ncg)


@pytest.mark.parametrize("size", [300, 2000])
@pytest.mark.parametrize("shares", [None, [0.7, 0.2, 0.04, 0.03, 0.02, 0.01]])
def test_a_useless_embedder_changes_next_to_nothing(size, shares):
    world = World(apart=0, skill=2.6, shares=shares)
    val, new = world.draw(size), world.draw(3000)
    val.z, new.z = (each.z + np.log(shares or 1) for each in (val, new))  # as a classifier learns how common they are
    decisions = new.predict(val.calibrate(world.index(), corrections=True, coverage=0.7))
    assert (decisions.prediction != decisions.original_prediction).mean() < 0.01


def test_corrections_do_not_bury_a_rare_class():
    shares = [0.97, 0.03]
    world = World(classes=2, apart=2, skill=3, shares=shares)
    val, new = world.draw(600), world.draw(1000, 1)
    val.z, new.z = val.z + np.log(shares), new.z + np.log(shares)
    assert (new.predict(val.calibrate(world.index(3000), corrections=True)).prediction == 1).mean() > new.correct.mean()


@pytest.mark.parametrize("occurs", [True, False])
def test_a_class_that_the_base_set_lacks_is_overruled_only_if_it_never_occurs(occurs):
    world = World(apart=3, skill=3.5)
    index, val = world.index_of(world.draw(600, range(5))), world.draw(600, range(5 + occurs))
    kept = (world.draw(500, 5).predict(val.calibrate(index, corrections=True, coverage=0.7)).prediction == 5).mean()
    assert kept > 0.85 if occurs else kept < 0.3


def test_the_answer_is_what_is_stored_audited_and_always_reviewed(tmp_path):
    world = World(apart=5, skill=1.5)
    gate, new = world.gate(corrections=True, always_review=[0]), world.draw(1500)
    gate.save(tmp_path / "gate.json")
    decisions = new.predict(Gate.load(tmp_path / "gate.json"), audit_rate=1)
    assert decisions.to_arrow().equals(new.predict(gate, audit_rate=1).to_arrow())
    assert not decisions.accepted[decisions.prediction == 0].any()
    assert decisions.accepted[decisions.original_prediction == 0].any()
    assert gate.audit(decisions, labels=new.y).verdict == "holds"
    assert not gate.drift(new.x, logits=new.z).drifted


def test_corrections_need_base_labels():
    world = World()
    with pytest.raises(InputError, match="needs base labels"):
        world.gate(index=Index.from_embeddings(world.draw(300).x), corrections=True)
