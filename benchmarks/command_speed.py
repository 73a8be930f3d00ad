"""How long the commands that run no model take on `tiny`, from start to exit."""

import tempfile
from pathlib import Path

from common import heading, machine, row, run, timed
from suites import CACHE, data_folder, split

for name in ("base", "val", "test"):
    split("tiny", name)
tiny = CACHE / "tiny"
print(machine())
heading("command", "seconds, median of 3")
with tempfile.TemporaryDirectory() as scratch:
    index, gate, table = (Path(scratch) / name for name in ("index", "gate.json", "table.csv"))
    run("index", tiny / "base.npz", "-o", index)
    for title, arguments in {
        "--help": ["--help"],
        "info INDEX": ["info", index],
        "index, 10,000 unchanged files": ["index", data_folder() / "tiny/base", "-o", tiny / "base.index"],
        "score, 2,500 embeddings": ["score", index, tiny / "test.npz", "-o", table],
        "calibrate, the same with logits": ["calibrate", index, tiny / "val.npz", "-o", gate],
        "predict, the same": ["predict", gate, tiny / "test.npz", "-o", table],
    }.items():
        row(title, f"{sorted(timed(run, *arguments)[0] for _ in range(3))[1]:.2f}")
