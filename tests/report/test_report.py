import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from samples import MARKUP
from worlds import World, mean_colors, paint_folder, pixels_as_embeddings

from embedding_density import Gate, Index, InputWarning, write_report
from embedding_density.report.cards import CardMaker

pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


@pytest.fixture
def job(tmp_path):
    for name, each, seed in (("train", 30, 0), ("val", 50, 1), ("new", 25, 2)):
        (paint_folder(tmp_path / name, each, seed) / "red").rename(tmp_path / name / MARKUP)
    (tmp_path / "new/blue/2-000.png").rename(tmp_path / "new/green/mislabeled.png")
    (tmp_path / "new/blue" / f"{MARKUP}.png").write_text("broken")
    index = Index.build(tmp_path / "train", tmp_path / "index", embedder=pixels_as_embeddings)
    return Gate.calibrate(
        index, tmp_path / "val", classifier=mean_colors, class_names=[MARKUP, "green", "blue"], coverage=0.8
    )


@pytest.fixture
def report(open_page, tmp_path):
    def report(gate, result, width=1280):
        write_report(gate, result, tmp_path / "page.html")
        return open_page((tmp_path / "page.html").as_uri(), width)

    return report


def test_the_answer_leads_and_every_item_can_be_found_and_enlarged(report, job, tmp_path):
    decisions = job.predict(tmp_path / "new")
    page, rejected = report(job, decisions), decisions[decisions.reason == "uncertain"]
    assert page.inner_text("h1").startswith(f"{decisions.accepted.sum()} of 76 items accepted")
    assert page.locator(".card img").first.bounding_box()["y"] < 500
    for fact in (str(tmp_path / "new"), f"{datetime.now():%Y-%m}", "a model passed in Python"):
        assert fact in page.inner_text(".about")
    assert page.locator("h2").first.inner_text() == "The items"
    page.click(".more")
    assert set(page.locator(".card b").all_inner_texts()) == set(decisions.id)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.select_option("[name=class]", MARKUP)
    expect(page.locator(".card")).to_have_count((decisions.prediction == MARKUP).sum().item())
    page.select_option("[name=class]", "")
    page.select_option("[name=tag]", "uncertain")
    expect(page.locator(".card")).to_have_count(len(rejected))
    page.fill("[name=search]", rejected.id[0].upper())
    page.locator(".card button").press("Enter")
    assert "under the cut-off of" in page.inner_text("dialog .why")
    assert page.locator("dialog img").first.bounding_box()["height"] > 400
    page.keyboard.press("Escape")
    page.click(".plots img")
    assert page.locator("dialog img").bounding_box()["width"] > 800
    assert {"NCG", "AURC", "coverage", "familiarity"} <= set(page.locator(".terms dt").all_text_contents())


def test_an_evaluation_shows_its_mistakes_first_and_its_tables_fit_a_phone(report, job, tmp_path):
    with pytest.warns(InputWarning) as warned:
        page = report(job, job.evaluate(tmp_path / "new"), 375)
    assert {str(each.message) for each in warned} <= set(page.locator(".warning").all_inner_texts())
    assert "labeled green" in page.locator(".card").first.inner_text()
    assert max(page.locator("td").evaluate_all("cells => cells.map(cell => cell.offsetHeight)")) < 50
    assert page.locator(".scroll").evaluate_all("tables => tables.every(each => each.scrollWidth <= each.clientWidth)")


def test_a_drift_report_shows_the_items_of_the_class_that_gained(report, job, tmp_path):
    paint_folder(tmp_path / "new", 80, 5, ["green"])
    page = report(job, job.drift(tmp_path / "new"), 375)
    assert page.locator("h2").first.inner_text() == "Items of the classes that gained most"
    assert [name.partition("/")[0] for name in page.locator(".card b").all_inner_texts()] == ["green"] * 12
    assert "The test leaves out 1 unreadable image" in page.inner_text(".warning")
    assert "too little evidence" in page.inner_text("tr:has-text('could be chance')")
    assert min(page.locator(".prose td:last-child").evaluate_all("cells => cells.map(cell => cell.offsetWidth)")) > 300


def test_a_command_puts_its_warnings_in_the_report(cli):
    world = World()
    world.gate().save("gate.json")
    new = world.draw(15)
    new.x[0] = np.nan
    for command in (("predict", "-o", "out.csv"), ("evaluate",), ("drift",)):
        printed = cli(command[0], "gate.json", new.save("new.npz"), *command[1:], "--report", "page.html").err
        warnings = [line.removeprefix("warning: ") for line in printed.splitlines() if line.startswith("warning: ")]
        assert warnings
        assert all(each.replace("'", "&#39;") in Path("page.html").read_text() for each in warnings)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, ["is right is put at", "unlike the base set"]),
        ({"method": "softmax"}, ["The confidence in"]),
        ({"method": "density", "coverage": 0.8}, ["beyond the cut-off", "within the cut-off"]),
        ({"always_review": [2]}, ["send every '2' to a person"]),
        ({"max_miss": {1: 0.02}, "max_error": 0.1}, ["may well be '1'"]),
    ],
)
def test_each_decision_is_explained_by_the_rule_that_settled_it(options, words):
    world = World(apart=2, skill=2.2)
    gate = world.gate(1500, **options)
    rows = list((world.draw(1500) + world.unseen(50)).predict(gate))
    sentences = list(map(CardMaker(gate.spec).why, rows))
    assert all(any(part in sentence for sentence in sentences) for part in words)
    assert [row["accepted"] for row in rows] == [" reaches " in each or " within " in each for each in sentences]


def test_base_images_that_are_gone_are_named(job, tmp_path):
    shutil.rmtree(tmp_path / "train")
    write_report(job, job.predict(tmp_path / "new"), tmp_path / "page.html")
    assert "No such file or directory" in (tmp_path / "page.html").read_text()


def test_the_page_does_not_grow_with_the_rows_and_says_that_it_is_a_sample(tmp_path):
    world = World(apart=2)
    gate, sizes = world.gate(index=world.index(300), coverage=0.7), []
    for rows in (5000, 15_000):
        write_report(gate, world.draw(rows).evaluate(gate), tmp_path / "page.html")
        sizes.append((tmp_path / "page.html").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0] < 1_000_000
    assert "500 of the 4," in (tmp_path / "page.html").read_text()
