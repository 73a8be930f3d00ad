import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image
from shards import as_hugging_face, as_webdataset, in_three
from worlds import COLORS, World, mean_colors, paint, paint_folder, pixels_as_embeddings, read_csv

from embedding_density import Gate, Index, InputError, InputWarning
from embedding_density.data.sources.read import read_source
from embedding_density.review.label_studio import write_tasks
from embedding_density.review.session import Conflict, Review
from embedding_density.scores.sketch import diverse_order, make_sketches

CLASSES = {"class_names": ["red", "green", "blue"], "coverage": 0.8}
pytestmark = pytest.mark.filterwarnings("ignore::embedding_density.InputWarning")


@pytest.fixture
def review(gate, job, tmp_path):
    return Review(gate, [job / "decisions.csv"], tmp_path / "labels.csv")


def cards(review, positions=None):
    return [review.card(at) for at in (range(len(review.queue)) if positions is None else positions)]


def color(card):
    return card["id"].partition("/")[0]


def label(review, some, truth=color):
    for card in some:
        review.set_label(card["key"], truth(card), card["label"])


def test_audit_rows_come_first_and_cannot_be_told_from_the_rejected_among_them(review, job):
    rows = {row["id"]: row for row in read_csv(job / "decisions.csv")}
    blind, others = cards(review)[: review.queue.blind], cards(review)[review.queue.blind :]
    assert {card["id"] for card in blind + others} == {
        name for name, row in rows.items() if row["audit"] == "true" or row["accepted"] == "false"
    }
    is_audited = [rows[card["id"]]["audit"] == "true" for card in blind]
    assert sum(is_audited) == sum(row["audit"] == "true" for row in rows.values()) <= 2 / 3 * len(blind)
    assert np.abs(np.diff(is_audited)).sum() > 8
    assert len({json.dumps(card | {"id": "", "key": ""}) for card in blind}) == 1
    assert review.find(of_class="red").min() >= len(blind) <= review.find(reason="unfamiliar").min()
    for card in others[:-1]:
        assert card["choices"][0]["name"] == json.loads(rows[card["id"]]["candidates"])[0]
        assert ("cut-off" in card["why"], len(card["neighbors"])) == (True, 5)
    assert others[-1]["why"] == "It cannot be read: not an image in a known format."


def test_with_few_sampled_rejections_others_are_mixed_in(gate, job, tmp_path):
    decisions = gate.predict(job / "new", audit_rate=0.25)
    decisions[decisions.accepted | ~decisions.sampled].save(tmp_path / "cut.parquet")
    review = Review(gate, [tmp_path / "cut.parquet"], tmp_path / "labels.csv")
    assert review.queue.blind == int(1.5 * decisions.audit.sum())


def test_each_unfamiliar_cluster_comes_once_before_any_comes_twice(gate, job, tmp_path):
    gate.predict([*job.glob("new/black/*"), *job.glob("new/white/*"), *job.glob("new/pink/*")]).save(
        tmp_path / "far.jsonl"
    )
    with pytest.warns(InputWarning, match="no random sample"):
        review = Review(gate, [tmp_path / "far.jsonl"], tmp_path / "labels.csv")
    assert {Path(card["id"]).parent.name for card in cards(review, range(3))} == {"black", "white", "pink"}


def test_a_tiny_cluster_is_found_among_more_items_than_are_linked():
    random, cluster = np.random.default_rng(0), np.repeat(np.arange(6), [6000, 3000, 500, 30, 2, 1])
    order = diverse_order(
        make_sketches(random.normal(size=(6, 64))[cluster] + random.normal(0, 0.4, (len(cluster), 64)))
    )
    assert (sorted(cluster[order[:6]]), sorted(order)) == ([*range(6)], [*range(len(cluster))])


def test_only_the_sample_that_was_worked_through_in_turn_is_random(review):
    sample = cards(review, map(review.position, review.queue.sample))
    label(review, [*sample[:2], sample[3], cards(review)[-2]])
    assert [row["selection"] for row in read_csv(review.file.path)] == ["random", "random", "picked", "doubtful"]
    label(review, [sample[2]], lambda card: "")
    assert [row["selection"] for row in read_csv(review.file.path)] == ["random"] * 3 + ["doubtful", "random"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_each_command_takes_the_rows_that_are_valid_for_it(gate, job, tmp_path, suffix):
    review = Review(gate, [job / "decisions.csv"], labels := tmp_path / f"labels.{suffix}")
    label(review, cards(review)[:-1], lambda card: "none of these" if color(card) == "black" else color(card))
    rows, sampled = read_source(labels), sum(row["sampled"] == "true" for row in read_csv(job / "decisions.csv"))
    index = Index.build(labels, tmp_path / "index", embedder=pixels_as_embeddings)
    kinds = zip(rows.ids, rows.labels, rows.carried["selection"].to_pylist(), strict=True)
    assert set(index.ids) == {name for name, its, how in kinds if how != "random" and its != "none of these"}
    with pytest.warns(InputWarning, match=f"Left out {len(rows) - sampled} labels"):
        result = gate.evaluate(labels)
    assert result.items == sampled
    assert Gate.calibrate(gate.index, labels, classifier=mean_colors, **CLASSES).calibration.items == sampled
    assert (
        Gate.calibrate(gate.index, [job / "val", labels], classifier=mean_colors, **CLASSES).calibration.items
        == sampled + 180
    )
    assert replace(gate.audit(job / "decisions.csv", labels=labels), labeled_without_mark=0) == review.audit()


def test_doubtful_labels_alone_give_no_certificate_and_skips_count_as_mistakes(review, gate, job, tmp_path):
    label(review, cards(review)[review.queue.blind : -1])
    with pytest.raises(InputError, match="false certificate"):
        gate.evaluate(review.file.path)
    label(review, cards(review, range(review.queue.blind)), lambda card: "" if color(card) == "red" else color(card))
    with pytest.warns(InputWarning, match="counts as a mistake"):
        result = gate.evaluate(review.file.path)
    assert result.error > 0.2 > review.audit().error


@pytest.mark.parametrize("are_named", [True, False])
def test_the_index_takes_no_frame_of_a_scene_that_is_in_the_sample(gate, job, tmp_path, are_named):
    random = np.random.default_rng(0)
    for scene in range(90):
        pixels = np.asarray(paint([*COLORS, "teal", "grey"][scene % 5], random))
        for frame in range(5):
            Image.fromarray((pixels + random.normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8)).save(
                tmp_path / f"{scene}-{frame}.png"
            )
    gate.predict(tmp_path, audit_rate=0.15, groups="^[0-9]+" if are_named else None).save(tmp_path / "frames.csv")
    review = Review(gate, [tmp_path / "frames.csv"], tmp_path / "labels.csv")
    label(review, cards(review), lambda card: "blue")
    index = Index.build(
        review.file.path, shutil.copytree(job / "index", tmp_path / "index"), add=True, embedder=pixels_as_embeddings
    )
    added = {name.split("::")[1].split("-")[0] for name in index.ids if "::" in name}
    sampled = {row["id"].split("-")[0] for row in read_csv(review.file.path) if row["selection"] == "random"}
    assert (len(added) > 10, added & sampled) == (True, set())


def test_sorted_or_renamed_labels_are_not_indexed_twice(gate, job, tmp_path):
    def add(source):
        return Index.build(source, tmp_path / "index", add=True, embedder=pixels_as_embeddings)

    for day in ("black", "white"):
        gate.predict(job / "new" / day).save(tmp_path / f"{day}.csv")
    shutil.copytree(job / "index", tmp_path / "index")
    review = Review(gate, [tmp_path / "black.csv", tmp_path / "white.csv"], tmp_path / "labels.csv")
    label(review, cards(review), lambda card: "grey")
    frame = pandas.read_csv(review.file.path)
    assert (frame["id"].is_unique, len(add(review.file.path))) == (True, 120 + 48)
    for name in ("labels.csv", "renamed.csv"):
        frame[::-1].drop(columns="digest").to_csv(tmp_path / name, index=False)
        assert len(add(tmp_path / name)) == 120 + 48
    with pytest.raises(InputError, match="false certificate"):
        gate.evaluate(tmp_path / "renamed.csv")


def test_a_table_of_only_rejected_rows_has_a_sample_only_if_it_is_said_to_be_uncut(gate, job, tmp_path):
    (far := gate.predict(job / "new/black", audit_rate=0.5)).save(tmp_path / "far.csv")
    assert (
        len(Review(gate, [tmp_path / "far.csv"], tmp_path / "labels.csv", are_uncut=True).queue.sample)
        == far.sampled.sum()
    )
    gate.predict(job / "val", audit_rate=0.5).save(tmp_path / "whole.csv")
    with pytest.warns(InputWarning, match="far.csv has only rejected rows"):
        review = Review(gate, [tmp_path / "far.csv", tmp_path / "whole.csv"], tmp_path / "labels.csv")
    assert (len(review.queue.sample) > 50, review.queue.sample.keys() & set(far.digest)) == (True, set())


@pytest.mark.parametrize("kept", ["rejected", "audit", "both", "all"])
def test_labels_typed_into_a_table_of_decisions_are_not_taken_for_a_sample(gate, job, kept):
    decisions = gate.predict(job / "new", audit_rate=0.25)
    rows = {"rejected": ~decisions.accepted, "audit": decisions.audit, "both": ~decisions.accepted | decisions.audit}
    frame = decisions[rows.get(kept, slice(None))].to_pandas()
    frame["label"] = frame["id"].str.partition("/")[0]
    if kept in ("rejected", "audit"):
        with pytest.raises(InputError, match="false certificate"):
            gate.evaluate(frame)
    else:
        assert gate.evaluate(frame).items == (len(decisions) - 1 if kept == "all" else decisions.sampled.sum())


def test_two_reviews_of_one_file_lose_nothing_and_keep_what_a_person_added(review, gate, job):
    first, second, third = cards(review, range(3))
    review.file.path.write_text(f"ID;Label;note\n{first['id']};red;=mine\nelsewhere;blue;\n")
    other = Review(gate, [job / "decisions.csv"], review.file.path)
    review.set_label(second["key"], " Green", None)
    other.set_label(third["key"], "=new", None)
    with pytest.raises(Conflict, match="'green'"):
        other.set_label(second["key"], "blue", None)
    found = [(row["id"], row["label"], row["note"]) for row in read_csv(review.file.path)]
    assert found == [
        (first["id"], "red", "'=mine"),
        ("elsewhere", "blue", ""),
        (second["id"], "green", ""),
        (third["id"], "'=new", ""),
    ]
    assert [card["label"] for card in cards(other, review.find("labeled"))] == ["red", "green", "=new"]


def test_a_replaced_image_is_neither_shown_nor_labeled_nor_indexed(gate, tmp_path):
    folder = paint_folder(tmp_path / "today", 4, 0, ["black"])
    gate.predict(folder).save(tmp_path / "monday.csv")
    review = Review(gate, [tmp_path / "monday.csv"], tmp_path / "labels.csv")
    label(review, cards(review, range(3)))
    for card in cards(review, [0, 3]):
        shutil.copy(paint_folder(tmp_path / "other", 1, 1) / "red/1-000.png", folder / card["id"])
    assert "has changed" in review.queue.content(3).problem
    with pytest.raises(InputError, match="gone or has changed"):
        label(review, cards(review, [3]))
    with pytest.warns(InputWarning, match="changed since it was labeled"):
        assert len(Index.build(review.file.path, tmp_path / "index", embedder=pixels_as_embeddings)) == 2


@pytest.mark.parametrize(("writer", "name"), [(as_webdataset, "{}.tar"), (as_hugging_face, "{}.parquet")])
def test_the_images_of_shards_are_copied_beside_the_labels(gate, tmp_path, writer, name):
    (paint_folder(tmp_path / "far", 6, 0, ["black"]) / "black").rename(tmp_path / "far/red")
    in_three(tmp_path / "far", writer, tmp_path / "shards" / name)
    gate.predict(tmp_path / "shards").save(tmp_path / "far.csv")
    review = Review(gate, [tmp_path / "far.csv"], tmp_path / "work/labels.csv")
    label(review, cards(review), lambda card: "black")
    shutil.rmtree(tmp_path / "shards")
    moved = shutil.move(tmp_path / "work", tmp_path / "moved")
    assert len(Index.build(Path(moved) / "labels.csv", tmp_path / "index", embedder=pixels_as_embeddings)) == 6


def letter_counts(texts):
    return np.array([[text.count(letter) + 0.1 for letter in "abcdefghijklmnopqrstuvwx"] for text in texts])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl"])
def test_texts_come_back_as_they_were_from_runs_with_the_same_ids(tmp_path, suffix):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list(letters), 30)) for letters in ["abcdefijklm", "nopqrstuvwx"] * 150]
    labels = ["x", "y"] * 150
    index = Index.build(texts[:100], tmp_path / "index", labels=labels[:100], embedder=letter_counts)
    gate = Gate.calibrate(index, texts[100:], labels=labels[100:], predictions=labels[100:])
    runs = {"monday": ["=hg()", ' "h", gh\n', "'-hh"], "tuesday": ["@ggg", "h" * 200_000, "=hg()"]}
    for _ in range(2):
        for name, odd in runs.items():
            gate.predict(odd, predictions=["x"] * 3).save(tmp_path / f"{name}.{suffix}")
    review = Review(gate, [tmp_path / f"{name}.{suffix}" for name in runs], tmp_path / f"labels.{suffix}")
    label(review, cards(review), lambda card: "z")
    items = read_source(review.file.path)
    assert (sorted(text.value for text in items.contents), len(set(items.ids))) == (
        sorted({*runs["monday"], *runs["tuesday"]}),
        5,
    )
    assert "z" in Index.build(review.file.path, tmp_path / "index", add=True, embedder=letter_counts).classes


def annotate(task, choice, **more):
    result = {"from_name": "label", "to_name": "item", "type": "choices", "value": {"choices": [choice]}}
    return task | {"annotations": [*task.get("annotations", ()), {"result": [result], "was_cancelled": False, **more}]}


def test_label_studio_gets_blind_tasks_and_its_export_is_a_labels_file(review, gate, job, tmp_path):
    assert write_tasks(review, tmp_path / "out") == len(review.queue) - 1
    tasks = json.loads((tmp_path / "out/tasks.json").read_text())
    assert [("predictions" in task) for task in tasks] == [at >= review.queue.blind for at in range(len(tasks))]
    assert all((tmp_path / "out" / task["data"]["image"].partition("?d=")[2]).is_file() for task in tasks)
    assert '<Choice value="none of these" />' in (tmp_path / "out/config.xml").read_text()
    done = [annotate(task, color(task["data"])) for task in tasks if task["data"].get("rank") != 30]
    (export := tmp_path / "export.json").write_text(json.dumps(done))
    in_turn = sum(task["data"]["digest"] in review.queue.sample for task in tasks[:30])
    assert gate.evaluate(export).items == in_turn
    assert gate.audit(job / "decisions.csv", labels=export).labeled >= review.audit().marked_without_label - 1
    assert len(Index.build(export, tmp_path / "index", embedder=pixels_as_embeddings)) == len(done) - in_turn
    export.write_text(json.dumps([annotate(done[0], "other")]))
    with pytest.raises(InputError, match="ground truth"):
        read_source(export)
    export.write_text(json.dumps([annotate(done[0], "other", ground_truth=True)]))
    assert read_source(export).labels == ["other"]
    export.write_text(json.dumps([done[0]["data"] | {"label": "red"}]))
    with pytest.raises(InputError, match="not JSON-MIN"):
        read_source(export)


def test_bad_input_is_refused_and_changes_nothing(cli, job, gate):
    Path("notes.csv").write_text("id,note\n1,mine\n")
    table = shutil.copy(job / "decisions.csv", "copy.csv")
    world = World()
    (other := world.gate()).save("other.json")
    world.draw(50).predict(other).save("vectors.csv")
    gate.predict(shutil.copytree(job / "new", "gone")).save("gone.csv")
    shutil.rmtree("gone")
    for arguments, words in (
        ((job / "gate.json", table, "--labels", "notes.csv"), "no table of labels"),
        ((job / "gate.json", job / "decisions.csv", "--labels", table), "no table of labels"),
        ((job / "gate.json", table, "--labels", table), "named twice"),
        ((job / "gate.json", table, "--labels", "labels.xlsx"), "End it in"),
        ((job / "gate.json", "gone.csv", "--labels", "labels.csv"), "None of the images"),
        (("other.json", table, "--labels", "labels.csv"), "rows of the gate"),
        (("other.json", "vectors.csv", "--labels", "labels.csv"), "no 'path' or 'text' column"),
    ):
        assert cli("review", *arguments).refused(words)
    assert (Path("notes.csv").read_text(), Path("labels.csv").exists()) == ("id,note\n1,mine\n", False)


def test_a_path_or_text_column_that_a_person_added_is_never_overwritten(gate, job, tmp_path):
    world, table = World(), tmp_path / "decisions.csv"
    for decisions, column in ((gate.predict(job / "new/red"), "text"), (world.draw(9).predict(world.gate()), "path")):
        table.unlink(missing_ok=True)
        for _ in range(2):
            decisions.save(table)
        decisions.to_pandas().assign(**{column: "mine"}).to_csv(table, index=False)
        with pytest.raises(InputError, match="will not be replaced"):
            decisions.save(table)
