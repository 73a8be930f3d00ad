"""Time and peak memory at 10,000 and 100,000 images. The model is trivial, so that all else shows."""

import io
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import heading, machine, memory, row, scaled, timed
from PIL import Image

from embedding_density import Gate, Index, write_report

CLASSES, SIDE = 10, 4


def embedder(images):
    return np.stack([np.asarray(image.resize((SIDE, SIDE)), np.float32).ravel() - 128 for image in images])


def patterns():
    return np.random.default_rng(0).normal(0, 20, (CLASSES, SIDE, SIDE, 3))


def classifier(images):
    return embedder(images) @ patterns().reshape(CLASSES, -1).T / 2000


def write_images(folder, size):
    random, means = np.random.default_rng(size), patterns()
    for number in range(size):
        label, encoded = number % CLASSES, io.BytesIO()
        Image.fromarray(random.normal(128 + means[label], 30).clip(0, 255).astype(np.uint8)).save(encoded, "PNG")
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / str(label) / f"{number}.png").write_bytes(encoded.getvalue())
    return folder


def peak():
    return f"{memory() / 1e6:.0f}"


def measure(step, folder):
    """In a process of its own. The models and the report's libraries are loaded before the clock starts."""
    index = Index.open(folder.parent / "base.index", embedder=embedder)
    gate = Gate.load(folder.parent / "gate.json", index=index, classifier=classifier)
    gate.predict(folder.parent / "val" / "0")
    if step == "index":
        seconds = timed(Index.build, folder, f"{folder}.index", embedder=embedder)[0]
        stored = sum(file.stat().st_size for file in Path(f"{folder}.index").glob("data/*"))
        return row("index", folder.name, f"{seconds:.1f}", peak(), f"{stored / 1e6:.1f}")
    seconds, decisions = timed(gate.predict, folder)
    row("predict, to CSV", folder.name, f"{seconds + timed(decisions.save, f'{folder}.csv')[0]:.1f}", peak(), "")
    row("and its report", folder.name, f"{timed(write_report, gate, decisions, f'{folder}.html')[0]:.1f}", peak(), "")


def main(scratch):
    print(machine())
    index = Index.build(write_images(scratch / "base", scaled(2000, 300)), scratch / "base.index", embedder=embedder)
    Gate.calibrate(index, write_images(scratch / "val", scaled(500, 200)), classifier=classifier).save(
        scratch / "gate.json"
    )
    heading("step", "images", "seconds", "peak MB", "MB on disk")
    for size in scaled((10_000, 100_000), (20,)):
        folder = write_images(scratch / f"{size:,}", size)
        for step in ("index", "predict"):
            subprocess.run([sys.executable, __file__, step, folder], check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) == 3:
        measure(sys.argv[1], Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
