"""The whole loop, by the commands: drift, review, add to the index, recalibrate."""

import json
from pathlib import Path

from servers import Reviewed
from worlds import paint_folder

MODELS = "import worlds\nembedder = lambda: worlds.pixels_as_embeddings\nclassifier = lambda: worlds.mean_colors\n"
EMBEDDER, CLASSIFIER = ("--embedder", "models.py:embedder"), ("--classifier", "models.py:classifier")
# A certificate may fail one time in twenty, and a test may not.
MARGIN = ("--mistake-cost", 8)


def after_the_drift(name, each, seed):
    """A new supplier's blue items look teal, which the classifier takes for green."""
    folder = paint_folder(paint_folder(Path(name), each, seed), each, seed + 100, ["teal"])
    for file in list(folder.glob("teal/*")):
        file.rename(folder / "blue" / file.name)
    return folder


def test_the_error_is_back_under_its_target(cli):
    def result(*arguments):
        return json.loads(cli(*arguments, "--json", *EMBEDDER, *CLASSIFIER).out)

    def calibrate(source, gate):
        done = cli(
            "calibrate", "index", source, "-o", gate, "--class-names", "classes.txt", *MARGIN, *EMBEDDER, *CLASSIFIER
        )
        assert done.code == 0, done.err

    Path("models.py").write_text(MODELS)
    Path("classes.txt").write_text("red\ngreen\nblue\n")
    assert cli("index", paint_folder(Path("train"), 80, 0), "-o", "index", *EMBEDDER).code == 0
    calibrate(paint_folder(Path("val"), 100, 1), "gate.json")
    today, later = after_the_drift("today", 250, 2), after_the_drift("later", 200, 3)
    assert result("drift", "gate.json", today)["drifted"]
    result("predict", "gate.json", today, "-o", "monday.csv", "--audit-rate", 0.35)
    with Reviewed("gate.json", "monday.csv", "--labels", "labels.csv") as review:
        review.label_all()
    assert cli("audit", "gate.json", "monday.csv", "--labels", "labels.csv").code == 3
    assert cli("index", "labels.csv", "-o", "index", "--add", *EMBEDDER).code == 0
    calibrate("labels.csv", "gate-2.json")
    before, after = (result("evaluate", gate, later) for gate in ("gate.json", "gate-2.json"))
    assert before["error"] > 0.1
    assert (after["error"] <= 0.05, after["coverage"] > 0.5) == (True, True)
