"""examples/paper.toml on a miniature of its three data sets, with its own model names."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from huggingface_hub import constants
from PIL import Image, ImageOps
from timm.data import ImageNetInfo
from worlds import COLORS, paint, read_csv

from embedding_density.index import staging
from embedding_density.models import inference
from embedding_density.models.fingerprint import load_recorded
from embedding_density.study import run, selective
from embedding_density.study.datasets import read_set
from embedding_density.study.protocol import label_disjoint_subsets, tuning_mask
from embedding_density.study.settings import SetSettings

PAPER = Path(__file__).parents[2] / "examples" / "paper.toml"
SETTINGS = tomllib.loads(PAPER.read_text())
MODELS = {entry["model"]: role[:-1] for role in ("embedders", "classifiers") for entry in SETTINGS[role].values()}
# An analog clock, a digital clock and a banana. As folders of ImageNet-V2, 1000 classes sort otherwise.
NUMBERS = [409, 530, 954]


def save_random_weights(name, home, *, shallow):
    """Into the libraries' own caches, so that the name is loaded as a user's is."""
    torch.manual_seed(0)
    library, _, model = name.removeprefix("outputs:").partition("/")
    if library == "torchvision":
        url = torchvision.models.get_model_weights(model).DEFAULT.url
        (home / "hub/checkpoints").mkdir(parents=True, exist_ok=True)
        torch.save(
            settled(torchvision.models.get_model(model)).state_dict(), home / "hub/checkpoints" / url.rpartition("/")[2]
        )
        return
    repository = home / f"models--{library}--{model}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text("0" * 40)
    folder = repository / "snapshots" / ("0" * 40)
    if library == "timm":
        cut = (
            {}
            if not shallow or "mobile" in model
            else {"layers": [1] * 4, "channels": [8] * 4}
            if "resnet" in model
            else {"depth": 1, "embed_dim": 48 if "base" in model else 24}
        )
        timm.models.save_for_hf(
            settled(timm.create_model(model, **cut)), folder, model_args=cut, safe_serialization=True
        )
    else:
        width = {"dinov2-small": 384, "dinov2-base": 768}[model] // (16 if shallow else 1)
        transformers.Dinov2Model(
            transformers.Dinov2Config(hidden_size=width, num_hidden_layers=1 if shallow else 12, num_attention_heads=6)
        ).save_pretrained(folder)
        transformers.BitImageProcessor(size={"shortest_edge": 256}).save_pretrained(folder)


def settled(model):
    """Untrained batch norms would give every image the same output."""
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, 3, 64, 64)) if norms else None
    return model


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def data(tmp_path):
    root, random, wordnet_ids = tmp_path / "data", np.random.default_rng(0), ImageNetInfo().label_names()

    def picture(path, color, border=0):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        ImageOps.expand(paint(color, random), border, "red").save(root / path, "PNG")

    solution = ["ImageId,PredictionString"]
    for number, color in zip(NUMBERS, COLORS, strict=True):
        for copy in range(6):
            picture(f"imagenet/train/{wordnet_ids[number]}/{copy}.JPEG", color)
            picture(f"imagenetv2-matched-frequency-format-val/{number}/{copy}.jpeg", color)
        for copy in range(3):
            picture(f"imagenet/val/ILSVRC2012_val_{number}{copy}.JPEG", color)
            solution.append(f"ILSVRC2012_val_{number}{copy},{wordnet_ids[number]} 1 2 3 4 ")
    (root / "imagenet/LOC_val_solution.csv").write_text("\n".join(solution))
    for folder, color in (("alarm_clock", "blue"), ("alarm_clock", "green"), ("banana", "red"), ("squeegee", "grey")):
        for copy in range(3):
            picture(f"objectnet-1.0/images/{folder}/{color}{copy}.png", color, border=2)
    mappings = {
        "folder_to_objectnet_label.json": {"alarm_clock": "Alarm clock", "banana": "Banana", "squeegee": "Squeegee"},
        "objectnet_to_imagenet_1k.json": {"Alarm clock": "analog clock; digital clock", "Banana": "banana"},
        "pytorch_to_imagenet_2012_id.json": {"409": 2, "530": 0, "954": 1},
    }
    (root / "objectnet-1.0/mappings").mkdir()
    for name, content in mappings.items():
        (root / "objectnet-1.0/mappings" / name).write_text(json.dumps(content))
    (root / "objectnet-1.0/mappings/imagenet_to_label_2012_v2").write_text("digital clock\nbanana\nanalog clock\n")
    return root


@pytest.fixture
def own_study(tmp_path, small_embedder, color_classifier):
    """The paper's sets with quick models. The classifier tells the three classes by their colors."""
    # One of ImageNet's 1,000 outputs for each color, and the others never win.
    model = transformers.AutoModelForImageClassification.from_pretrained(color_classifier)
    head, wide = model.classifier[1], torch.nn.Linear(8, 1000).requires_grad_(False)
    wide.bias -= 100
    wide.weight[NUMBERS], wide.bias[NUMBERS] = head.weight.detach(), head.bias.detach()
    model.classifier[1], model.config.num_labels = wide, 1000
    model.save_pretrained(tmp_path / "wide")
    shutil.copy(f"{color_classifier}/preprocessor_config.json", tmp_path / "wide")
    text = PAPER.read_text().partition("[embedders]")[0].replace("seed = 0", "seed = 0\ntimed_images = 2")
    text += "[classifiers]\ncolors = { model = 'wide' }\n"
    (tmp_path / "study.toml").write_text(text + f"[embedders]\nsmall = {{ model = '{small_embedder}' }}\n")
    return tmp_path / "study.toml"


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith("facebook/")])
def test_each_of_the_papers_architectures_loads_by_name(home, name):
    save_random_weights(name, home, shallow=False)
    expected = 1000 if MODELS[name] == "classifier" or "mobile" in name else 384 if "small" in name else 768
    assert len(load_recorded(name, MODELS[name], "cpu").record.probe) == expected


def test_the_papers_study_runs_whole(cli, data, home):
    for name in MODELS:
        save_random_weights(name, home, shallow=True)
    outcome = cli("study", PAPER, "-o", "out", "--data", data)
    assert outcome.code == 0, outcome.err
    results = json.loads(Path("out/results.json").read_text())
    assert results["items"] == {"base": 18, "validation": 9, "internal": 18, "external": 9}
    assert (results["seed"], results["versions"]["torch"].partition("+")[0]) == (0, torch.__version__.partition("+")[0])
    for name in [*(f"table{n}" for n in range(1, 9)), "matched_dimension", "figure1", "figure2", "figure4"]:
        assert len(read_csv(f"out/{name}.csv")) == len(results[name]) > 0
    # Sets, metrics, classifiers, embedders with their combination, methods.
    assert len(results["table4"]) == 2 * 2 * 6 * 7 * 3
    assert {row["method"] for row in results["table5"]} == {
        *("density, cosine", "density, euclidean", "Energy", "ODIN", "softmax", "default gate"),
        *("Mahalanobis, one Gaussian", "Mahalanobis, class-conditional", "Mahalanobis++"),
    }
    page = Path("out/report.html").read_text()
    assert page.count("<h2>") == 14
    places = [page.index(words) for words in ("On the test sets", "Figure 1", "Table 1", "Versions")]
    assert places == sorted(places)


def test_labels_of_all_three_layouts_reach_the_classifiers_classes(cli, data, own_study):
    assert cli("study", own_study, "-o", "out").code == 0
    results = json.loads(Path("out/results.json").read_text())
    assert {(row["set"], row["items"], row["accuracy"]) for row in results["table4"]} == {
        ("internal", 4, 1),
        ("external", 9, 1),
    }


def test_objectnets_border_never_reaches_a_model(cli, data, own_study):
    cli("study", own_study, "-o", "out")
    before = Path("out/table5.csv").read_text()
    for file in data.glob("objectnet-1.0/images/*/*"):
        ImageOps.expand(ImageOps.crop(Image.open(file), 2), 2, "white").save(file)
    cli("study", own_study, "-o", "again")
    assert Path("again/table5.csv").read_text() == before


def test_objectnets_own_mapping_files(real_data, data):
    found = read_set(
        SetSettings(path="objectnet-1.0", layout="objectnet", labels=str(real_data / "objectnet-mappings")), data, 0
    )
    assert (len(found.meanings), found.classes_of("alarm_clock"), found.classes_of("banana")) == (
        113,
        ["409", "530"],
        ["954"],
    )


def test_a_killed_study_resumes_and_a_new_model_adds_only_its_own_work(
    cli, data, own_study, color_classifier, monkeypatch
):
    seen, run_models, features = [], inference.run_models, selective._embedder_view
    monkeypatch.setattr(
        inference, "run_models", lambda *arguments: seen.append(len(arguments[2])) or run_models(*arguments)
    )
    monkeypatch.setattr(staging, "COMMIT_ROWS", 2)

    def die(*arguments):
        features(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(selective, "_embedder_view", die)
        assert cli("study", own_study, "-o", "out").code == 130
    assert sum(seen) == 18 + 9 + 18 + 9
    cli("study", own_study, "-o", "out")
    # Once for the embedder, once for the classifier, and the rest is ODIN's: each image for one or two settings.
    assert 2 * 54 + 36 <= sum(seen) <= 2 * 54 + 36 + 7
    first, seen[:] = Path("out/table5.csv").read_text(), []
    own_study.write_text(own_study.read_text() + f"other = {{ model = 'outputs:{color_classifier}' }}\n")
    estimate = cli("study", own_study, "-o", "out", "--dry-run").out
    assert [line.split()[:3] for line in estimate.splitlines()[1:3]] == [
        ["embedder", "small", "0"],
        ["embedder", "other", "45"],
    ]
    cli("study", own_study, "-o", "out")
    assert (sum(seen), Path("out/table5.csv").read_text()) == (45, first)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("max_neighbors", "max_neighbours", ["Did you mean max_neighbors?"]),
        ('layout = "objectnet"', 'layout = "objectnut"', ["sets.external.layout", "objectnet"]),
        ('"imagenet/val"', '"imagenet/vol"', ["sets.validation.path", "does not exist"]),
        ("small = { model = '", "small = { model = '/nowhere", ["embedders.small.model", "no model folder"]),
        ("small = { model", "small = { modle", ["embedders.small.modle", "Did you mean model?"]),
        ("seed = 0", "seed = ", ["not valid TOML"]),
    ],
)
def test_mistakes_are_reported_with_their_line_before_any_work(cli, data, own_study, monkeypatch, right, wrong, words):
    monkeypatch.setattr(run, "run_study", None)
    text = own_study.read_text()
    own_study.write_text(text.replace(right, wrong))
    assert cli("study", own_study, "-o", "out").refused(f"line {text[: text.index(right)].count(chr(10)) + 1},", *words)
    assert not Path("out").exists()


def test_the_splits():
    labels = np.random.default_rng(0).integers(0, 30, 1000).astype(str)
    tuning = tuning_mask("internal", 1000, seed=0)
    subsets = label_disjoint_subsets(labels, ~tuning, seed=0)
    assert (tuning.sum(), sorted(np.concatenate(subsets))) == (750, np.flatnonzero(~tuning).tolist())
    assert [len(set(labels[rows])) for rows in subsets] == [10, 10, 10]
    assert (tuning == tuning_mask("internal", 1000, seed=0)).all()
    assert (tuning != tuning_mask("internal", 1000, seed=1)).any()
