"""The README's and the manual's examples, run as written, with quick models under the names that they use."""

import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from fastapi.testclient import TestClient
from samples import write
from servers import Reviewed, Served
from shards import as_hugging_face, as_webdataset, in_three
from sklearn.linear_model import LogisticRegression
from torchvision import transforms
from torchvision.datasets import ImageFolder
from worlds import World, paint_folder, read_csv

import embedding_density
from embedding_density import Gate, Index, metrics, progress
from embedding_density.models import fingerprint

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)


def images(small_embedder, color_classifier):
    folders = (
        "train",
        "val",
        "new",
        "test",
        "today",
        "demo/train",
        "demo/val",
        "demo/new",
    )
    for seed, name in enumerate(folders):
        paint_folder(Path(name), 50 if "val" in name or name == "today" else 20, seed)
    models = dict.fromkeys(("MODEL", "path/or/hub-id", "timm/resnet50.a1_in1k", "demo/classifier"), color_classifier)
    for name, folder in (models | {"facebook/dinov2-small": small_embedder}).items():
        shutil.copytree(folder, name)
    for name in ("photo.jpg", "other.jpg"):
        shutil.copy("new/red/2-000.png", name)
    in_three(Path("train"), as_webdataset, Path("shards/train-{:03}.tar"))
    in_three(Path("train"), as_hugging_face, Path("hub/train-{}.parquet"))
    world = World()
    samples = {"": world.draw(900), "_val": world.draw(600), "_new": world.draw(600), "_other": world.unseen(50)}
    return {f"{name}{part}": array for part, sample in samples.items() for name, array in vars(sample).items()}


def texts():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.pipeline import make_pipeline

    random, words = np.random.default_rng(0), re.findall(r"[a-z]{4,}", (ROOT / "LICENSE").read_text().lower())
    parts = {
        part: [
            (f"{topic} {' '.join(random.choice(words, 3))}", topic)
            for topic, _ in product(("card", "flight"), range(60))
        ]
        for part in ("train", "val", "new")
    }
    names = {
        f"{part}_{kind}": [row[at] for row in rows]
        for part, rows in parts.items()
        for at, kind in enumerate(("texts", "labels"))
    }
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(names["train_texts"], names["train_labels"])
    for part, rows in parts.items():
        write(f"tickets-{part}.csv", rows)
        scores = enumerate(model.predict_proba(names[f"{part}_texts"]))
        write(f"tickets-{part}-scores.csv", [(at, *row) for at, row in scores], ["id", "prob_card", "prob_flight"])
    return names | {"model": model}


def trained_checkpoint(page):
    """What the page starts from: its config, and a ResNet-18 that has learned the colors, saved by its own line."""
    Path("run").mkdir()
    Path("run/preprocessor_config.json").write_text(re.search(r"```json\n(.*?)```", page.read_text(), re.S)[1])
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    steps = transforms.Resize(110), transforms.CenterCrop(96), transforms.ToTensor(), normalize
    dataset = ImageFolder("train", transforms.Compose(steps))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        head = LogisticRegression(C=100).fit(model(torch.stack([image for image, _ in dataset])), dataset.targets)
    model.reset_classifier(3)
    model.fc.load_state_dict({"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)})
    exec(re.search(r"```text\n(.*?)```", page.read_text(), re.S)[1], {"torch": torch} | locals())


def call_the_service(app):
    client, photo = TestClient(app), Path("photo.jpg").read_bytes()
    answers = [client.post("/classify", files={"image": content}).json() for content in (photo, b"no image")]
    assert [(answer["label"], answer["needs_review"]) for answer in answers] == [("red", False), (None, True)]
    assert client.get("/drift").json()["stream_items"] == 1


@pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, cli, request, monkeypatch, small_embedder, color_classifier):
    monkeypatch.setitem(fingerprint.DEFAULT_EMBEDDERS, "image", small_embedder)
    monkeypatch.setattr(progress, "_is_shown", True)  # restores the setting after an example's show_progress(False)
    names = texts() if page.name == "text.md" else images(small_embedder, color_classifier)
    if page.name == "server.md":
        if not shutil.which("curl"):
            pytest.skip("curl is not installed")
        Gate.calibrate(Index.build("train", "train.index"), "val", classifier="MODEL").save("gate.json")
    if page.name == "review.md":
        paint_folder(paint_folder(Path("today"), 120, 20), 12, 21, ["black"])
    if page.name == "deploy.md":
        trained_checkpoint(page)
    if page.name == "scale.md":
        request.getfixturevalue("with_ray")
        for name in ("train", "new"):
            request.getfixturevalue("s3").upload(name, f"data/{name}")
    with ExitStack() as running:
        for language, code in examples(page):
            if language == "python":
                exec(code, names)
            for program, *words in filter(
                None, (shlex.split(line, True) for line in code.splitlines() if language == "sh")
            ):
                if words[0] == "serve":
                    server = running.enter_context(Served(*words[1:]))
                elif words[0] == "review" and "--label-studio" not in words:
                    with Reviewed(*words[1:]) as review:
                        review.label_all()
                elif program == "curl":
                    words = [word.replace("http://127.0.0.1:8000", server.url) for word in words]
                    assert b'"gate"' in subprocess.check_output(["curl", "--noproxy", "*", "-sf", *words])
                else:
                    if words[0] == "audit" and "--labels" not in words:
                        rows = read_csv(words[2])
                        write(words[2], [[*row.values(), row["id"].split("/")[0]] for row in rows], [*rows[0], "label"])
                    outcome = cli(*words)
                    assert (program, outcome.code) == ("embedding-density", 0), outcome.err
    if page.name == "deploy.md":
        call_the_service(names["app"])


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    assert page.read_text().startswith("# ")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_source_files_that_the_architecture_page_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert [file for file in named if not (ROOT / "src/embedding_density" / file).exists()] == []


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/make_reference.py"))["render"]()
    is_current = (ROOT / "docs/reference.md").read_text(encoding="utf-8") == generated
    assert is_current, "docs/reference.md is out of date. Run: python docs/make_reference.py"


def test_the_reference_has_every_export_and_inherited_methods():
    headings = re.findall(r"^##+ (.*)", (ROOT / "docs/reference.md").read_text(encoding="utf-8"), re.M)
    exports = [*embedding_density.__all__, *(f"metrics.{name}" for name in metrics.__all__)]
    assert {*exports, "Gate.calibrate", "Decisions.to_pandas"} <= set(headings)
