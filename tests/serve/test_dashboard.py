"""The server's page, and its log."""

import json
import shutil
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from playwright.sync_api import expect
from samples import MARKUP
from servers import TOKEN, Served
from worlds import World, paint, paint_splits

from embedding_density import Gate, Index, InputError
from embedding_density.data.contents import Text
from embedding_density.data.tables.decision_log import DecisionLog, read_log
from embedding_density.review.session import Review


@pytest.fixture(scope="module")
def job(tmp_path_factory, small_embedder, color_classifier):
    folder = paint_splits(tmp_path_factory.mktemp("dashboard"), train=30, val=40, new=12)
    index = Index.build(folder / "train", folder / "index", embedder=small_embedder)
    gate = Gate.calibrate(index, folder / "val", classifier=color_classifier, coverage=0.6, always_review=["red"])
    gate.save(folder / "gate.json")
    return folder


@pytest.fixture(scope="module")
def server(job):
    with Served(job / "gate.json", "--max-megabytes", 1, "--log", job / "log", "--audit-rate", 0.5) as served:
        yield served


def drop(page, *paths):
    """Drop files and folders on the page, as a file manager does."""
    session, data = (
        page.context.new_cdp_session(page),
        {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1},
    )
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 100, "y": 100, "data": data})


def test_what_is_tried_comes_in_parts_with_previews_and_leaves_no_trace(server, job, open_page, tmp_path):
    folder, random = shutil.copytree(job / "new", tmp_path / "photos"), np.random.default_rng(0)
    for file in folder.glob("*/*"):
        file.write_bytes(file.read_bytes().ljust(300_000))
    (folder / "notes.txt").write_text("no image")
    pillow_heif.from_pillow(paint("green", random).resize((4032, 3024))).save(
        tmp_path / "phone.heic", quality=20, enc_params={"preset": "ultrafast"}
    )
    paint("blue", random).save(tmp_path / f"{MARKUP}.tiff")
    (tmp_path / "huge.png").write_bytes(bytes(2_000_000))
    logged, page = read_log(job / "log", Gate.load(job / "gate.json").id), open_page(server.url, 375)
    before = server.http.get("/drift").json()
    expect(page.locator("#drop")).to_be_visible()
    drop(page, tmp_path / "phone.heic", tmp_path / f"{MARKUP}.tiff", tmp_path / "huge.png", folder)
    expect(page.locator("#progress")).to_contain_text("of 39 items accepted")
    assert page.locator(".card b").all_inner_texts()[:4] == [
        "phone.heic",
        f"{MARKUP}.tiff",
        "huge.png",
        "photos/blue/2-000.png",
    ]
    assert page.locator(".card img").count() == 4 * 38
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    reasons = page.locator(".why").all_inner_texts()
    assert ("up to 1 MB" in reasons[2], "send every 'red' to a person" in reasons[-1]) == (True, True)
    page.click(".card button")
    assert page.locator("dialog img").first.evaluate("image => image.naturalWidth") == 1200
    assert server.http.get("/drift").json() == before
    assert len(read_log(job / "log", before["gate"])) == len(logged)


@pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")
def test_live_traffic_is_reviewed_and_audited_from_the_log(server, job, cli):
    files, gate = sorted(job.glob("new/*/*")), Gate.load(job / "gate.json")
    rows = [server.http.post("/predict", files={"files": ("image.png", file.read_bytes())}).json()[0] for file in files]
    kept = {
        file.read_bytes(): file.parent.name
        for file, row in zip(files, rows, strict=True)
        if row["audit"] or not row["accepted"]
    }
    assert {file.read_bytes() for file in job.glob("log/*/*")} == kept.keys()
    (segment,) = job.glob("log/*.jsonl")
    assert [json.loads(line)["digest"] for line in segment.read_text().splitlines()] == [row["digest"] for row in rows]
    review = Review(gate, [shutil.copytree(job / "log", "moved")], Path("labels.csv"))
    for at, key in enumerate(review.queue.keys):
        review.set_label(key, kept[Path(review.queue.content(at)).read_bytes()], None)
    audit = json.loads(cli("audit", job / "gate.json", job / "log", "--labels", "labels.csv", "--json").out)
    assert (audit["labeled"], audit["wrong"]) == (sum(row["audit"] for row in rows), 0)
    shutil.rmtree("moved")
    assert gate.evaluate("labels.csv").items == sum(row["sampled"] for row in rows)
    assert cli("serve", job / "gate.json", "--port", 0, "--log", job / "train").refused("--log")


def test_the_log_keeps_the_newest_within_its_size_and_outlasts_a_kill(tmp_path):
    def size():
        return sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())

    random, log = np.random.default_rng(0), DecisionLog(tmp_path, 1_000_000)
    with pytest.raises(InputError, match="Another server"):
        DecisionLog(tmp_path, 1_000_000)
    for number in range(300):
        content = (
            Text("\0" * 50_000)
            if number % 50 == 0
            else bytes(int(random.choice([100, 20_000, 450_000, 2_000_000], p=[0.5, 0.46, 0.02, 0.02])))
        )
        log.append([{"id": f"../{number}.png", "accepted": False, "audit": False, "gate": "g"}], [content])
        assert size() <= 1_000_000
    with max(tmp_path.glob("*.jsonl")).open("a") as file:
        file.write('{"id": "torn", "accepted": false, "gate": "g", ')
    ids = [name for table in read_log(tmp_path, "g") for name in table.keys("id")]
    assert (ids, read_log(tmp_path, "other")) == ([f"../{number}.png" for number in range(300 - len(ids), 300)], [])
    assert size() > 400_000
    del log
    DecisionLog(tmp_path, 200_000)
    assert size() <= 200_000


def test_the_page_shows_health_drift_and_problems_behind_a_token(open_page, tmp_path):
    def send(sample):
        return served.http.post("/predict", json={"embeddings": sample.x.tolist(), "logits": sample.z.tolist()})

    world, state = World(), tmp_path / "kept/state"
    (gate := world.gate()).save(tmp_path / "gate.json")
    with Served(tmp_path / "gate.json", "--state", state, "--log", tmp_path / "log", token=TOKEN) as served:
        assert (gate.id in served.http.get("/").text, served.http.get("/status").status_code) == (False, 401)
        served.http.headers["authorization"] = f"Bearer {TOKEN}"
        send(world.draw(200))
        page = open_page(served.url, 375)
        for token, where, words in (
            ("wröng", "#token-problem", "does not accept"),
            (TOKEN, "#health", "found no drift"),
        ):
            page.fill("#token", token)
            page.keyboard.press("Enter")
            expect(page.locator(where)).to_contain_text(words)
        assert (gate.certificate.statement in page.inner_text("#rule"), page.inner_text("#stats b")) == (True, "200")
        send(world.unseen(200))
        page.reload()
        expect(page.locator("#health")).to_have_text("The data has drifted.")
        assert "familiarity fell" in page.inner_text("#drift")
        assert "estimated error is above" in page.inner_text("#problems")
        page.click("#reset")
        expect(page.locator("#health")).to_contain_text("found no drift")
        for folder in (state.parent, tmp_path / "log"):
            shutil.rmtree(folder)
            folder.write_text("in the way")
        assert send(world.draw(10)).is_success
        served.http.post("/predict", json={MARKUP: 1})
        page.reload()
        for words in ("monitor is missing items", "log is missing items", "1 request failed", MARKUP):
            expect(page.locator("#problems")).to_contain_text(words)
    expect(page.locator("#problems")).to_contain_text("It may have been stopped")
