"""The review: how many kinds of unfamiliar item its first ones cover, and how fast it answers on a large table."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import heading, machine, row, scaled, timed
from from_tests import Reviewed, World
from suites import base_index, split

from embedding_density.data.tables.write import write_table
from embedding_density.scores.sketch import diverse_order

ROWS, EARLIER_LABELS = scaled(100_000, 300), scaled(5000, 10)


def kinds_covered():
    """A gate for dogs meets Tiny ImageNet's classes, each with two thirds as many items as the one before."""
    gate, other = split("dogs", "val").calibrate(base_index("dogs"), coverage=0.8), split("tiny", "base")
    heading("20 unseen classes of unlike sizes", "classes among the first 10", "20", "40")
    found = {"the review's order": [], "a random order": []}
    for seed in range(scaled(20, 1)):
        random = np.random.default_rng(seed)
        classes = random.permutation(np.unique(other.labels))[:20]
        rows = np.concatenate(
            [np.flatnonzero(other.labels == each)[: 2 + int(98 * (2 / 3) ** at)] for at, each in enumerate(classes)]
        )
        decisions = gate.predict(other.embeddings[rows], logits=np.zeros((len(rows), gate.spec.classes.width)))
        is_far = decisions.reason == "unfamiliar"
        labels = other.labels[rows][is_far]
        for orders, order in zip(
            found.values(), (diverse_order(decisions.sketch[is_far]), random.permutation(len(labels))), strict=True
        ):
            orders.append([len(set(labels[order[:first]])) for first in (10, 20, 40)])
    for name, counts in found.items():
        row(name, *(f"{mean:.1f}" for mean in np.mean(counts, axis=0)))


def speed(folder):
    world = World(100, 384, apart=7, skill=4)
    gate = world.gate(scaled(2000, 300), world.index(scaled(10_000, 1000)), coverage=0.02)
    gate.save(folder / "gate.json")
    new = world.draw(ROWS)
    new.x[::2] *= np.linspace(0, 2, 384)
    table = new.predict(gate, audit_rate=0.1).to_arrow()
    write_table(
        table.append_column("text", pa.array(f"request number {at}" for at in range(ROWS))), folder / "table.csv"
    )
    heading(f"{ROWS:,} rows in a CSV file", "ms")

    def start():
        server = Reviewed(folder / "gate.json", folder / "table.csv", "--labels", folder / "labels.csv")
        return server, server.http.get("/progress").json()

    seconds, (server, progress) = timed(start)
    row(f"start, with {progress['total']:,} to review", f"{seconds * 1000:,.0f}")
    with server:

        def label():
            return server.label(next(waiting), "0").raise_for_status()

        def add_labels():
            write_table(
                table.slice(0, EARLIER_LABELS)
                .select(["id", "digest"])
                .append_column("label", pa.array(["0"] * EARLIER_LABELS)),
                folder / "labels.csv",
            )

        steps = {
            "a page of the grid": lambda: server.cards(limit=60, offset=ROWS // 2),
            "a search with filters": lambda: server.cards(
                limit=60, search="number 1", reason="unfamiliar", status="open"
            ),
            "the progress and the verdict": lambda: server.http.get("/progress"),
            "a label, on disk": label,
            f"the same after {EARLIER_LABELS:,} labels": label,
        }
        for name, step in steps.items():
            if "after" in name:
                add_labels()
            waiting = iter(server.cards(status="open"))
            row(name, f"{np.median([timed(step)[0] for _ in range(scaled(21, 1))]) * 1000:.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    kinds_covered()
    with tempfile.TemporaryDirectory() as scratch:
        speed(Path(scratch))
