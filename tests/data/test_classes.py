import numpy as np
import pytest
from worlds import World

from embedding_density import Gate, Index, InputError, InputWarning
from embedding_density.data.classes import read_class_names


def calibrate(names, columns=None, width=None, world=None, **options):
    """A gate whose labels are `names`, and whose classifier has them at `columns`."""
    world = world or World(len(names), skill=4)
    names, base, val = np.array(names), world.draw(400), world.draw(300)
    logits = np.full((300, width or len(names)), -30.0)
    logits[:, columns or range(len(names))] = val.z
    index = Index.from_embeddings(base.x, labels=names[base.y])
    gate = Gate.calibrate(index, val.x, labels=names[val.y], logits=logits, coverage=0.8, **options)
    return gate, gate.predict(val.x, logits=logits).prediction, names[val.y]


@pytest.mark.parametrize(
    "names",
    [
        ["n01440764", "n02099601", "n02102040"],
        ["0", "207", "217"],
        [0, 207, 217],
        ["Tinca tinca", "Golden_Retriever", "english-springer"],
        ["n01440764_tench", "n02099601-golden_retriever", "n02102040 springer"],
    ],
)
def test_imagenet_labels_in_any_spelling(names):
    _, predictions, labels = calibrate(names, [0, 207, 217], 1000)
    assert (predictions == labels).mean() > 0.95


def test_other_classes_are_spelled_in_the_same_style_unless_left_out():
    outputs = np.zeros((1, 1000))
    outputs[0, [1, 207]] = 9, 5
    for only_base_classes, expected in ((False, "n01443537"), (True, "n02099601")):
        gate = calibrate(["n01440764", "n02099601"], [0, 207], 1000, only_base_classes=only_base_classes)[0]
        assert gate.predict(np.ones((1, 32)), logits=outputs).prediction.tolist() == [expected]


def test_two_cranes_are_settled_by_class_names():
    with pytest.raises(InputError, match=r"'crane' could mean output 134 or output 517.*`class_names"):
        calibrate(["tench", "crane"], [0, 134], 1000)
    names = ["tench" if number == 0 else "crane" if number == 134 else f"c{number}" for number in range(1000)]
    assert calibrate(["tench", "crane"], [0, 134], 1000, class_names=names)[0].calibration.accuracy > 0.95


def test_imagefolder_order_is_refused_until_named():
    names = [str(number) for number in range(12)]
    columns = [sorted(names).index(name) for name in names]
    with pytest.raises(InputError, match=r"another order.*ImageFolder.*`class_names"):
        calibrate(names, columns)
    assert calibrate(names, columns, class_names=sorted(names))[0].calibration.accuracy > 0.95


def test_any_other_wrong_order_is_refused_but_a_weak_classifier_is_not():
    with pytest.raises(InputError, match="another order"):
        calibrate(list(range(6)), [0, 1, 3, 2, 4, 5])
    assert calibrate(list(range(100)), world=World(100, skill=1))[0].calibration.accuracy < 0.2


def test_labels_that_match_nothing():
    with pytest.raises(InputError, match=r"None of the labels \('cat', 'dog'\).*`class_names"):
        calibrate(["cat", "dog"])
    with pytest.warns(InputWarning, match="labels 'emu', so they count as errors"):
        gate, _, labels = calibrate(["cat", "dog", "emu"], class_names=["cat", "dog", "ostrich"])
    assert gate.calibration.accuracy == pytest.approx((labels != "emu").mean(), abs=0.02)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "\ufeffcat\r\n007 \r\n\r\n"),
        ("names.json", '["cat", "007"]'),
        ("config.json", '{"id2label": {"1": "007", "0": "cat"}}'),
        ("class_to_idx.json", '{"007": 1, "cat": 0}'),
        ("names.csv", "index;name\n1;007\n0;cat\n"),
        ("names.csv", "cat\n007\n"),
    ],
)
def test_class_name_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_class_names(tmp_path / name) == ["cat", "007"]
