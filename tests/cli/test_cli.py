import ast
import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as parquet
import pytest
import typer
from worlds import World, paint_folder, read_csv

import embedding_density
from embedding_density import Gate
from embedding_density.cli.commands import app
from embedding_density.cli.console import with_flags

HEAVY = ["torch", "torchvision", "transformers", "timm", "sentence_transformers", "onnxruntime", "ray", "chromadb"]


@pytest.fixture
def arrays(cli):
    """An index and a gate from .npz files, in the working folder."""
    world = World(apart=5)
    for name, size in (("base", 800), ("val", 400), ("new", 300)):
        world.draw(size).save(f"{name}.npz")
    assert cli("index", "base.npz", "-o", "index").code == 0
    assert cli("calibrate", "index", "val.npz", "-o", "gate.json").code == 0
    return world


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_from_folders_to_decisions(cli, tmp_path, small_embedder, color_classifier):
    job = tmp_path / "job"
    for name, each, seed in (("train", 40, 0), ("val", 40, 1), ("new", 5, 2)):
        paint_folder(job / name, each, seed)
    (job / "new/red/broken.png").write_bytes(b"\x89PNG")
    assert "120 added" in cli("index", job / "train", "-o", job / "index", "--embedder", small_embedder).out
    facts = json.loads(cli("info", job / "index", "--json").out)
    assert [facts[name] for name in ("items", "dimensions", "classes", "embedder")] == [120, 32, 3, small_embedder]

    calibrated = cli("calibrate", job / "index", job / "val", "-o", job / "gate.json", "--classifier", color_classifier)
    for words in ("fused (taken)", "softmax", "margin", "density", "predicted class", "drawn like the calibration set"):
        assert words in calibrated.out

    job = job.rename(tmp_path / "moved")
    predicted = cli("predict", job / "gate.json", job / "new", "-o", "decisions.csv", "--report", "report.html")
    assert (predicted.code, "red/broken.png" in predicted.err) == (0, True)
    rows = read_csv("decisions.csv")
    assert " ".join(rows[0]) == (
        "id prediction accepted reason confidence distance familiarity vote suggested_label "
        "nearest neighbors audit gate problem original_prediction candidates sampled digest sketch path"
    )
    assert [row["id"] for row in rows] == sorted(str(path.relative_to(job / "new")) for path in job.glob("new/*/*"))
    assert [rows[-1][name] for name in ("accepted", "reason", "confidence")] == ["false", "unreadable", ""]
    assert all(row["id"].startswith(row["prediction"]) for row in rows if row["accepted"] == "true")
    assert sum(row["accepted"] == "true" for row in rows) >= 10
    assert json.loads(rows[0]["neighbors"])[0]["id"] == rows[0]["nearest"]
    assert Path("report.html").read_text().count('"problem":') == 1  # the broken image

    cli("index", job / "new", "-o", "new.index", "--embedder", small_embedder)
    cli("predict", job / "gate.json", "new.index", "-o", "again.csv")
    assert [row["reason"] for row in read_csv("again.csv")] == [row["reason"] for row in rows[:-1]]
    assert cli(
        "predict", job / "gate.json", job / "new", "-o", "x.csv", "--classifier", "timm/resnet18.a1_in1k"
    ).refused("other outputs")


def test_a_predictions_table_need_not_cover_unreadable_images(cli, tmp_path, small_embedder):
    cli("index", paint_folder(tmp_path / "train", 20, 0), "-o", "index", "--embedder", small_embedder)
    files = sorted(paint_folder(Path("val"), 10, 1).glob("*/*"))
    write_csv("outputs.csv", [{"path": path, "prediction": path.parent.name.upper()} for path in files[1:]])
    arguments = ("calibrate", "index", "val", "-o", "gate.json", "--predictions", "outputs.csv", "--coverage", 0.9)
    assert cli(*arguments).refused("no prediction for 1 item", "blue/1-000.png")
    files[0].write_bytes(b"")
    assert "right on 100.0% of 29" in cli(*arguments).out


def test_score_columns_are_matched_by_name(cli, arrays):
    new = np.load("new.npz")
    write_csv(
        "outputs.csv",
        [{"id": row, **{f"logit_{n}": z[n] for n in (5, 3, 1, 0, 2, 4)}} for row, z in enumerate(new["logits"])],
    )
    cli("predict", "gate.json", "new.npz", "-o", "own.csv")
    cli("predict", "gate.json", "new.npz", "-o", "table.csv", "--predictions", "outputs.csv")
    for own, from_table in zip(read_csv("own.csv"), read_csv("table.csv"), strict=True):
        assert float(own.pop("confidence")) == pytest.approx(float(from_table.pop("confidence")))
        assert own == from_table


def test_score_in_every_table_format(cli, arrays):
    for name in ("scores.csv", "scores.tsv", "scores.jsonl", "scores.parquet"):
        for _ in range(2):
            assert cli("score", "index", "new.npz", "-o", name, "--neighbors", 3).code == 0
    rows = parquet.read_table("scores.parquet").to_pylist()
    assert list(rows[0]) == ["id", "distance", "density", "familiarity", "nearest", "neighbors", "problem"]
    assert rows == [json.loads(line) for line in Path("scores.jsonl").read_text().splitlines()]
    assert rows[0]["distance"] == rows[0]["neighbors"][2]["distance"]


def test_json_has_null_for_what_is_undefined(cli, arrays):
    new = arrays.draw(100)
    result = json.loads(cli("evaluate", "gate.json", new[new.correct].save("right.npz"), "--json").out)
    assert [result[name] for name in ("accuracy", "error", "ncg", "aurc", "augrc")] == [1, 0, None, 0, 0]
    facts = json.loads(cli("info", "gate.json", "--json").out)
    assert (facts["items"], facts["embedder"], facts["max_error"]) == (800, None, 0.05)
    assert "perfect ranking" in cli("evaluate", "gate.json", "new.npz").out


def test_drift_exits_3_and_a_stream_stays_alarmed(cli, arrays):
    arrays.unseen(100).save("unseen.npz")
    clean = cli("drift", "gate.json", "new.npz", "--json")
    assert (clean.code, json.loads(clean.out)["drifted"]) == (0, False)
    drifted = cli("drift", "gate.json", "unseen.npz", "--report", "drift.html")
    assert (drifted.code, "Mean familiarity fell" in drifted.out) == (3, True)
    runs = [["new.npz"], ["unseen.npz"], ["new.npz"], ["new.npz", "--reset"]]
    assert [cli("drift", "gate.json", *run, "--state", "state", "--report", "drift.html").code for run in runs] == [
        0,
        3,
        3,
        0,
    ]


def test_audit_exits_3_on_a_violation(cli, arrays):
    cli("predict", "gate.json", "new.npz", "-o", "decisions.csv", "--audit-rate", 0.6)
    assert cli("audit", "gate.json", "decisions.csv").refused("no 'label' column")
    for shift, code, verdict in ((0, 0, "holds"), (1, 3, "violated")):
        rows = read_csv("decisions.csv")
        write_csv("labeled.csv", [row | {"label": (int(row["prediction"]) + shift) % 6} for row in rows])
        outcome = cli("audit", "gate.json", "labeled.csv", "--json")
        assert (outcome.code, json.loads(outcome.out)["verdict"]) == (code, verdict)
        assert verdict in cli("audit", "gate.json", "labeled.csv").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("index nowhere -o index", "does not exist"),
        ("index empty -o index", "no images"),
        ("index nan.npy -o index --add", "NaN"),
        ("index zero.npy -o index --add", "zeros"),
        ("index narrow.npy -o index --add", "3 dimensions"),
        ("index base.npz -o other --embedder ./nowhere", "no model folder"),
        ("index base.npz -o other --metric manhattan", "cosine or euclidean"),
        ("info empty", "not an index"),
        ("predict gate.json new.npz -o table.csv", "not a table of decisions"),
        ("score index new.npz -o table.csv --neighbors 801", "only 800 items"),
        ("score index new.npz -o table.xlsx", ".parquet"),
        ("score index new.npz -o mine.csv", "will not be replaced"),
        ("calibrate index narrow.npy -o gate.json", "3 dimensions"),
        ("calibrate index val.npz -o gate.json --max-error 0.001", "at least"),
        ("calibrate index val.npz -o val.npz", "will not be replaced"),
        ("predict gate.json new.npz -o out.csv --predictions mine.csv", "no prediction for 299 items"),
        ("predict gate.json new.npz -o out.csv --report mine.csv", "will not be replaced"),
        ("predict index new.npz -o out.csv", "not a gate"),
        ("drift gate.json new.npz --state mine.csv", "damaged"),
        ("drift gate.json empty", "no images"),
        ("demo -o index", "not an earlier demo"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(cli, arrays, tmp_path, arguments, cause):
    Path("empty").mkdir()
    Path("mine.csv").write_text("id,prediction\n0,1\n")
    for name, matrix in (("nan", np.full((2, 32), np.nan)), ("zero", np.zeros((2, 32))), ("narrow", np.ones((2, 3)))):
        np.save(name, matrix)
    cli("score", "index", "new.npz", "-o", "table.csv")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files()
    assert cli(*arguments.split()).refused(cause)
    assert files() == before


def test_a_keyword_in_a_message_becomes_a_flag_exactly_when_a_command_has_that_flag():
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for parameter in command.params for flag in parameter.opts}
    keywords = set()
    for file in Path(embedding_density.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                keywords.update(re.findall(r"`(\w+)[=`]", node.value))
    assert "max_error" in keywords
    for keyword in keywords:
        flag = f"--{keyword.replace('_', '-')}"
        assert with_flags(f"`{keyword}`") == (flag if flag in flags else f"`{keyword}`")


def test_control_characters_in_names_do_not_reach_the_terminal(cli):
    assert cli("info", "\x1b[2Jx").refused("\\x1b[2Jx")


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], ["numpy", "torch"]),
        (["info", "gate.json"], ["torch"]),
        (["info", "index"], HEAVY),
        (["score", "index", "new.npz", "-o", "scores.csv"], HEAVY),
        (["predict", "gate.json", "new.npz", "-o", "decisions.csv"], ["torch", "matplotlib"]),
    ],
)
def test_commands_import_only_what_they_need(arrays, arguments, unneeded):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "embedding_density", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & set(unneeded)


def test_the_demo(cli):
    outcome = cli("demo")
    assert (outcome.code, outcome.out.count("\n$ embedding-density ")) == (0, 3)
    rows = read_csv("demo/decisions.csv")
    accepted = {
        unknown: [row["accepted"] == "true" for row in rows if (row["id"] >= "7") == unknown]
        for unknown in (False, True)
    }
    assert np.mean(accepted[False]) > 0.55
    assert np.mean(accepted[True]) < 0.5
    assert f"it refused {accepted[True].count(False)}." in outcome.out
    assert "unlike the base set" in Path("demo/report.html").read_text()


def test_a_command_that_spares_torch_decides_bit_for_bit_as_python_does(arrays):
    command = [sys.executable, "-m", "embedding_density", "predict", "gate.json", "new.npz", "-o", "spared.csv"]
    subprocess.run(command, capture_output=True, check=True)
    Gate.load("gate.json").predict("new.npz").save("held.csv")
    assert read_csv("spared.csv") == read_csv("held.csv")


def test_version(cli):
    assert cli("--version").out == f"embedding-density {embedding_density.__version__}\n"
