import re

import pytest
from playwright.sync_api import expect
from samples import MARKUP
from servers import TOKEN, Reviewed, listening_addresses
from worlds import read_csv


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def reviewed(job, labels):
    with Reviewed(job / "gate.json", job / "decisions.csv", "--labels", labels) as server:
        yield server


def shown(page):
    return page.locator("#summary b")


def test_by_keyboard_each_label_is_on_disk_when_the_page_moves_on(reviewed, labels, open_page):
    page, ids = open_page(reviewed.url), [card["id"] for card in reviewed.cards()]
    expect(shown(page)).to_have_text(ids[0])
    steps = [
        ("1", "blue"),
        ("-", "none of these"),
        ("ArrowRight", ""),
        ("r e e Enter", "green"),
        ("z z Enter Escape 3", "red"),
    ]
    for at, (keys, label) in enumerate(steps):
        for key in keys.split():
            page.keyboard.press(key)
        expect(shown(page)).to_have_text(ids[at + 1])
        assert [(row["id"], row["label"]) for row in read_csv(labels)][at:] == [(ids[at], label)]
    page.keyboard.type(f"/{MARKUP}")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#last")).to_contain_text(MARKUP)
    page.reload()
    expect(shown(page)).to_have_text(ids[6])
    for at, key in ((5, "ArrowLeft"), (4, "Control+z")):
        page.keyboard.press(key)
        expect(shown(page)).to_have_text(ids[at])
    expect(page.locator("#count")).to_contain_text(f"3 of {len(ids)} labeled, 1 skipped")
    reviewed.process.kill()
    page.keyboard.press("2")
    expect(page.locator("#problem")).to_contain_text("The server does not answer")
    assert (shown(page).inner_text(), [row["id"] for row in read_csv(labels)]) == (ids[4], ids[:4])


def test_by_mouse_on_a_phone_with_a_second_tab(reviewed, labels, open_page):
    page, other, ids = open_page(reviewed.url, 375), open_page(reviewed.url), [card["id"] for card in reviewed.cards()]
    expect(shown(other)).to_have_text(ids[0])
    page.click("#choices button:has-text('red')")
    expect(shown(page)).to_have_text(ids[1])
    other.keyboard.press("1")
    expect(other.locator("#problem")).to_contain_text("Another tab has labeled this item 'red'")
    assert [row["label"] for row in read_csv(labels)] == ["red"]
    page.click("#show-grid")
    expect(page.locator("#range")).to_have_text(f"1 to 60 of {len(ids)}")
    page.select_option("[name=reason]", "unfamiliar")
    page.fill("[name=search]", "PINK/")
    pink = reviewed.cards(reason="unfamiliar", search="pink/")
    expect(page.locator("#grid img")).to_have_count(len(pink))
    page.click("#grid button")
    expect(page.locator(".why")).to_have_text(re.compile(r"familiarity of [\d.]+ is under the cut-off of [\d.]+"))
    page.click("#nearest button")
    assert page.locator("dialog img").bounding_box()["width"] > 300
    page.click("dialog button")
    page.click("#none")
    expect(shown(page)).to_have_text(pink[1]["id"])
    assert page.evaluate("document.activeElement === document.body")
    assert read_csv(labels)[1]["id"] == pink[0]["id"]


def test_the_verdict_moves_in_steps_and_a_token_guards_all_but_the_page(job, labels, open_page, cli):
    with Reviewed(job / "gate.json", job / "decisions.csv", "--labels", labels, token=TOKEN) as server:
        assert listening_addresses(server.process.pid) == {"127.0.0.1"}
        assert {server.http.get(path).status_code for path in ("/items", "/setup", "/preview", "/progress")} == {401}
        assert server.http.post("/label").status_code == 401
        server.http.headers["authorization"] = f"Bearer {TOKEN}"
        verdicts = []
        for card in server.cards(limit=10):
            server.label(card, "red")
            verdicts.append(server.http.get("/progress").json()["audit"])
        assert (len(set(verdicts[:9])), "wrong" in verdicts[9]) == (1, True)
        server.label_all(lambda card: "" if card["reason"] == "unreadable" else card["id"].partition("/")[0])
        page = open_page(server.url)
        page.fill("#token", TOKEN)
        page.keyboard.press("Enter")
        measured = re.match(
            r"(\d+ of \d+)", cli("audit", job / "gate.json", job / "decisions.csv", "--labels", labels).out
        )
        expect(page.locator("#audit")).to_contain_text(f"{measured[1]} wrong")
        page.click("#show-skipped")
        expect(shown(page)).to_have_text("broken.png")


def test_other_pages_and_bad_requests_change_nothing(reviewed, labels):
    (card,) = reviewed.cards(limit=1)
    change = {"key": card["key"], "label": "red"}
    for headers in ({"origin": "http://example.com"}, {"host": "example.com"}, {"sec-fetch-site": "cross-site"}):
        assert reviewed.http.post("/label", json=change, headers=headers).status_code == 403
    for body in ([], {"key": "other", "label": "red"}, change | {"label": "a\nb"}, change | {"label": "nan"}):
        assert reviewed.http.post("/label", json=body).status_code == 422
    assert reviewed.http.get("/items?limit=100000").status_code == 422
    assert reviewed.http.get("/preview", params={"base": str(labels)}).json() == {}
    assert not labels.exists()
    labels.mkdir()
    assert "labels.csv" in reviewed.label(card, "red").json()["detail"]
