import json

import numpy as np
import pytest
import timm
import torch
from pytorch_ood import detector
from pytorch_ood.metrics import OODMetrics
from sklearn.metrics import average_precision_score, roc_auc_score
from worlds import COLORS, World, paint

from embedding_density import Index, InputError, metrics
from embedding_density.models.fingerprint import load_recorded
from embedding_density.scores.logits import negative_energy
from embedding_density.scores.mahalanobis import fit_gaussians
from embedding_density.study.baselines import odin, with_features


def test_worked_on_paper():
    found = metrics.ood([1, 2, 3, 4], [2.5, 5])
    assert (found.auroc, found.fpr95, found.fpr95_in, found.best_accuracy) == pytest.approx(
        (6 / 8, 2 / 4, 1 / 2, 5 / 6)
    )
    assert (found.aupr_out, found.aupr_in) == pytest.approx(((1 + 2 / 4) / 2, (1 + 1 + 3 / 4 + 4 / 5) / 4))


def test_metrics_with_ties_agree_with_scikit_learn_and_pytorch_ood():
    random = np.random.default_rng(0)
    ordinary, outside = random.normal(size=300).round(1), random.normal(1, size=100).round(1)
    scores, is_out, found = np.append(ordinary, outside), np.arange(400) >= 300, metrics.ood(ordinary, outside)
    assert found.auroc == pytest.approx(roc_auc_score(is_out, scores))
    assert found.aupr_out == pytest.approx(average_precision_score(is_out, scores))
    assert found.aupr_in == pytest.approx(average_precision_score(~is_out, -scores))
    theirs = OODMetrics()
    theirs.update(torch.tensor(scores), torch.tensor(-is_out.astype(int)))
    assert found.fpr95 == pytest.approx(theirs.compute()["FPR95TPR"])
    with pytest.raises(InputError):
        metrics.ood([], [1])


@pytest.mark.parametrize("temperature", [0.5, 1, 5])
def test_energy_agrees_with_pytorch_ood(temperature):
    logits = World().draw(50).z
    assert -negative_energy(logits, temperature) == pytest.approx(
        detector.EnergyBased.score(torch.tensor(logits), temperature).numpy()
    )


@pytest.mark.parametrize("form", ["one Gaussian", "class-conditional", "normalized"])
def test_mahalanobis_agrees_with_pytorch_ood(form):
    world = World()
    base, new = world.draw(2000), world.unseen(50)
    labels = 0 * base.y if form == "one Gaussian" else base.y
    known, new = (x / np.linalg.norm(x, axis=1, keepdims=True) if form == "normalized" else x for x in (base.x, new.x))
    theirs = (
        detector.Mahalanobis(None)
        .fit_features(torch.tensor(known), torch.tensor(labels))
        .predict_features(torch.tensor(new))
    )
    # Theirs is half the square, with a covariance that is neither shrunk nor divided by the count.
    assert fit_gaussians(known, labels, shrinkage=0).distance(new) ** 2 / 2 / 2000 == pytest.approx(
        theirs.numpy(), rel=3e-3
    )


def test_knn_agrees_with_pytorch_ood():
    world = World()
    base, new = world.draw(500), world.unseen(50)
    theirs = (
        detector.KNN(None, k=10)
        .fit_features(torch.tensor(base.x), torch.tensor(base.y))
        .predict_features(torch.tensor(new.x))
    )
    # Theirs is the Euclidean distance between unit vectors.
    assert np.sqrt(2 * Index.from_embeddings(base.x).score(new.x).distance) == pytest.approx(theirs.numpy(), abs=2e-4)


def test_odin_and_features_agree_with_pytorch_ood_and_timm():
    ours, theirs = (
        load_recorded("timm/resnet18.a1_in1k", "classifier", "cpu").model,
        timm.create_model("resnet18.a1_in1k", True).eval(),
    )
    inputs = [ours.prepare(paint(color, np.random.default_rng(0))) for color in COLORS[:2]]
    pixels, settings = torch.stack(inputs), [(1.0, 0.0), (1.0, 0.002), (100.0, 0.001)]
    chances = 1 / (1 + np.exp(-odin(ours, settings, range(1000)).run(inputs)))
    for column, (temperature, epsilon) in enumerate(settings):
        expected = -detector.ODIN(theirs, eps=epsilon, temperature=temperature).predict(pixels).detach().numpy()
        assert chances[:, column] == pytest.approx(expected, rel=2e-3)
    assert (chances[:, 1] > 1.05 * chances[:, 0]).all()
    features = theirs.forward_head(theirs.forward_features(pixels), pre_logits=True).detach()
    np.testing.assert_allclose(with_features(ours).run(inputs)[:, 1000:], features, atol=1e-4)


def test_evaluate_with_ood(cli):
    world = World()
    world.gate().save("gate.json")
    world.draw(600).save("test.npz")
    np.save("bare.npy", np.load(world.unseen(300).save("unseen.npz"))["embeddings"])
    found = json.loads(cli("evaluate", "gate.json", "test.npz", "--ood", "unseen.npz", "--json").out)["ood"]
    assert (found["in_items"], found["out_items"]) == (600, 300)
    assert found["auroc"] > max(baseline["auroc"] for baseline in found["baselines"].values()) > 0.85
    bare = json.loads(cli("evaluate", "gate.json", "test.npz", "--ood", "bare.npy", "--json").out)["ood"]
    assert (bare["rejected"], list(bare["baselines"])) == (None, ["familiarity", "mahalanobis"])
    assert "AUROC" in cli("evaluate", "gate.json", "test.npz", "--ood", "unseen.npz", "--report", "page.html").out
    assert json.loads(cli("evaluate", "gate.json", "test.npz", "--json").out)["ood"] is None
