"""The paper's rule on `tiny` through the commands."""

import json
import tempfile
from pathlib import Path

from common import heading, row, run
from suites import CACHE, CLASSIFIER, EMBEDDER, data_folder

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
