"""How long a command with a model takes on one image, beside a script that only loads that model and runs it once."""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import heading, machine, row, run, scaled, timed
from suites import CLASSIFIER, EMBEDDER, data_folder

from embedding_density import Gate, Index

TRANSFORMERS = f"""
import sys, transformers, PIL.Image
pixels = transformers.AutoImageProcessor.from_pretrained({EMBEDDER!r})(PIL.Image.open(sys.argv[1]), return_tensors="pt")
transformers.AutoModel.from_pretrained({EMBEDDER!r})(**pixels)
"""


def main(folder):
    print(machine())
    files = sorted(data_folder().glob("dogs/val/*/*"))
    index, labels = folder / "index", [file.parent.name for file in files]
    base = Index.build(files[::2], index, embedder=EMBEDDER, labels=labels[::2])
    Gate.calibrate(base, files[1::2], labels=labels[1::2], classifier=CLASSIFIER, coverage=0.8).save(folder / "gate")
    peer = [sys.executable, "-c", TRANSFORMERS, files[1]]
    jobs = {
        "transformers, with the embedder": lambda: subprocess.run(peer, check=True, capture_output=True),
        "`score`": lambda: run("score", index, files[1], "-o", folder / "scores.csv"),
        "`predict`, with ResNet-50 too": lambda: run("predict", folder / "gate", files[1], "-o", folder / "out.csv"),
    }
    rounds = [{name: timed(job)[0] for name, job in jobs.items()} for _ in range(scaled(2, 1))]
    heading("one image", "seconds")
    for name in jobs:
        row(name, f"{min(each[name] for each in rounds):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
