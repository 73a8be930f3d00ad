import numpy as np
import pytest
from worlds import World, paint_folder, read_csv

from embedding_density import Gate, Index, InputError


@pytest.fixture
def halves():
    """Two embedders that each see half of what there is to see."""
    world = World(dimensions=40, skill=1.8)
    base, val, test = (world.draw(size) for size in (1500, 500, 3000))
    indexes = [Index.from_embeddings(part, labels=base.y) for part in np.split(base.x, 2, axis=1)]
    return indexes, val, test


@pytest.mark.filterwarnings("ignore:N\\*")
def test_the_greedy_ensemble_read_literally(halves):
    indexes, val, test = halves
    options = {"labels": val.y, "logits": val.z, "method": "density"}
    gate = Gate.calibrate(indexes[0], np.split(val.x, 2, axis=1), also_index=indexes[1], coverage=0.7, **options)
    assert gate.calibration.coverage == pytest.approx(0.7, abs=0.003)
    left = np.arange(3000)
    for index, tuning, new in zip(indexes, np.split(val.x, 2, axis=1), np.split(test.x, 2, axis=1), strict=True):
        member = Gate.calibrate(index, tuning, coverage=1 - gate.threshold, **options)
        left = left[~member.predict(new[left], logits=test.z[left]).accepted]
    rejected = np.flatnonzero(~gate.predict(np.split(test.x, 2, axis=1), logits=test.z).accepted)
    # The members' limits are interpolated between calibration items, not taken at one.
    assert len(np.setxor1d(left, rejected)) < 0.005 * 3000


def test_fused_gains_from_a_second_view_and_survives_saving(halves, tmp_path):
    indexes, val, test = halves
    Gate.calibrate(indexes[0], np.split(val.x, 2, axis=1), labels=val.y, logits=val.z, also_index=indexes[1:]).save(
        tmp_path / "gate.json"
    )
    both, one = Gate.load(tmp_path / "gate.json"), Gate.calibrate(indexes[0], val.x[:, :20], labels=val.y, logits=val.z)
    np.savez(
        tmp_path / "test.npz", embeddings=test.x[:, :20], embeddings_2=test.x[:, 20:], labels=test.y, logits=test.z
    )
    assert both.evaluate(tmp_path / "test.npz").ncg > one.evaluate(tmp_path / "test.npz").ncg + 0.01
    with pytest.raises(InputError, match="has 2 indexes"):
        both.predict(test.x[:, :20], logits=test.z)


@pytest.mark.parametrize("method", ["density", "fused"])
def test_from_images(cli, tmp_path, small_embedder, color_classifier, method):
    for name, embedder in (("first", small_embedder), ("second", f"outputs:{color_classifier}")):
        assert cli("index", paint_folder(tmp_path / "train", 20, 0), "-o", name, "--embedder", embedder).code == 0
    options = ["--also-index", "second", "--classifier", color_classifier, "--method", method, "--coverage", 0.8]
    assert cli("calibrate", "first", paint_folder(tmp_path / "val", 20, 1), "-o", "gate.json", *options).code == 0
    (tmp_path / "second").rename("moved")
    assert cli("predict", "gate.json", "val", "-o", "decisions.csv").refused("--index")
    cli("predict", "gate.json", "val", "-o", "decisions.csv", "--index", "first", "--index", "moved")
    assert np.mean([row["accepted"] == "true" for row in read_csv("decisions.csv")]) == pytest.approx(0.8, abs=0.06)
