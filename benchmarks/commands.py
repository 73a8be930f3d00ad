"""The paper's rule on `tiny` through the commands, and how long the quick commands take."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import heading, machine, row, timed
from suites import CACHE, CLASSIFIER, EMBEDDER, data_folder


def run(*arguments):
    return subprocess.check_output([Path(sys.executable).with_name("embedding-density"), *map(str, arguments)])


print(machine())
indexes = {name: CACHE / "tiny" / f"{name}.index" for name in ("base", "val", "test")}
for name, index in indexes.items():
    run("index", data_folder() / "tiny" / name, "-o", index, "--embedder", EMBEDDER)
with tempfile.TemporaryDirectory() as scratch:
    gate = Path(scratch) / "gate.json"
    options = ["--classifier", CLASSIFIER, "--only-base-classes", "--method", "density", "--coverage", 0.8]
    run("calibrate", indexes["base"], indexes["val"], "-o", gate, *options)
    result = json.loads(run("evaluate", gate, indexes["test"], "--json"))
    heading("N*", "accuracy", "NCG", "softmax's NCG", "perfect NCG", "coverage", "error")
    best = json.loads(run("info", gate, "--json"))["neighbors"]
    row(
        best,
        result["accuracy"],
        result["ncg"],
        result["softmax"]["ncg"],
        result["perfect"]["ncg"],
        result["coverage"],
        result["error"],
    )
    heading("command", "seconds, median of 5")
    for title, arguments in {
        "--help": ["--help"],
        "info INDEX": ["info", indexes["base"]],
        "info GATE": ["info", gate],
        "index, nothing changed (10,000 files)": ["index", data_folder() / "tiny/base", "-o", indexes["base"]],
        "score, 2,500 embedded items": ["score", indexes["base"], indexes["test"], "-o", gate.with_name("scores.csv")],
    }.items():
        row(title, f"{sorted(timed(run, *arguments)[0] for _ in range(5))[2]:.2f}")
