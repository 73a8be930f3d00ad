import shutil

import numpy as np
import pytest
from worlds import World, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, write_report

MARKUP = "<img src=x onerror=alert(1)>"


def classify(images):
    noise = [np.asarray(image)[0, 0] / 40 for image in images]
    return np.array([np.asarray(image).mean(axis=(0, 1)) / 40 for image in images]) + noise


@pytest.fixture
def job(tmp_path):
    for name, each, seed in (("train", 30, 0), ("val", 50, 1), ("new", 20, 2)):
        (paint_folder(tmp_path / name, each, seed) / "red").rename(tmp_path / name / MARKUP)
    (tmp_path / "new/blue/2-000.png").rename(tmp_path / "new/green/mislabeled.png")
    (tmp_path / "new/blue" / f"{MARKUP}.png").write_text("broken")
    index = Index.build(tmp_path / "train", tmp_path / "index", embedder=pixels_as_embeddings)
    return Gate.calibrate(
        index, tmp_path / "val", classifier=classify, class_names=[MARKUP, "green", "blue"], coverage=0.8
    )


@pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")
@pytest.mark.parametrize(
    ("action", "headings"),
    [
        (
            "predict",
            ["Accepted, nearest", "Rejected, nearest", "Farthest from", "Unreadable items", "Each predicted class"],
        ),
        ("evaluate", ["Ranking the mistakes", "Accepted mistakes", "Reliability", "NCG against N", "Each true class"]),
        ("drift", ["What was watched", "The most unfamiliar items"]),
    ],
)
def test_pages_work_offline_and_keep_text_as_text(browser, job, tmp_path, action, headings):
    write_report(job, getattr(job, action)(tmp_path / "new"), tmp_path / "page.html")
    page, requests = browser.new_page(offline=True, viewport={"width": 420, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "page.html").as_uri())
    text = page.inner_text("body")
    for expected in (*headings, "What the gate was calibrated to", "What other targets would give", MARKUP):
        assert expected in text
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator(".card img").count() >= 30
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 420


def test_base_images_that_are_gone_are_named(job, tmp_path):
    shutil.rmtree(tmp_path / "train")
    write_report(job, job.predict(tmp_path / "new"), tmp_path / "page.html")
    assert ".png: No such file or directory" in (tmp_path / "page.html").read_text()


def test_the_page_does_not_grow_with_the_rows(tmp_path):
    world = World(apart=2)
    gate, sizes = world.gate(index=world.index(300)), []
    for rows in (3000, 15_000):
        new = world.draw(rows)
        write_report(gate, gate.evaluate(new.x, labels=new.y, logits=new.z), tmp_path / "page.html")
        sizes.append((tmp_path / "page.html").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0] < 500_000
