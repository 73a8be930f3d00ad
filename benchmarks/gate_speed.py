"""What the gate costs beyond the search, from embeddings and logits."""

import tempfile
import warnings
from pathlib import Path

from common import heading, machine, row, scaled, timed
from from_tests import World

from embedding_density import Gate, write_report
from embedding_density.scores.knn_distance import ncg_by_neighbors

warnings.simplefilter("ignore")
ITEMS = scaled(10_000, 300)


def best(function, *arguments, **options):
    return min(timed(function, *arguments, **options)[0] for _ in range(3))


print(machine())
heading(
    "base set",
    "classes",
    "search, k = 100",
    "calibrate, beyond it",
    "predict",
    "monitor, items a second",
    "drift test of 200",
)
for base, dimensions, classes in scaled([(10_000, 384, 100), (10_000, 384, 2), (50_000, 768, 1000)], [(300, 32, 2)]):
    world = World(classes, dimensions, apart=8, skill=3.5)
    index, val, new = world.index(base), world.draw(ITEMS), world.draw(ITEMS)
    val.z, new.z = val.z.astype("float32"), new.z.astype("float32")
    gate = Gate.calibrate(index, val.x, labels=val.y, logits=val.z)
    search = best(index.search, val.x, 100)
    calibrate = best(Gate.calibrate, index, val.x, labels=val.y, logits=val.z)
    predict = best(gate.predict, new.x, logits=new.z)
    watch = min(timed(gate.monitor().update, new.x, logits=new.z)[0] for _ in range(3))
    rates = f"{ITEMS / watch:,.0f} ({ITEMS / (watch - best(index.search, new.x, 30)):,.0f} without the search)"
    drift = best(gate.drift, new.x[:200], logits=new.z[:200])
    row(
        f"{base:,} x {dimensions}",
        classes,
        f"{search:.2f} s",
        f"{calibrate - search:.2f} s",
        f"{predict:.2f} s",
        rates,
        f"{drift:.2f} s",
    )

heading("monitor.update(decisions), 384 dimensions", "ms an item", "with a state file")
world = World(100, 384, apart=8, skill=3.5)
gate, new = world.gate(1000, world.index(scaled(10_000, 1000)), coverage=0.8), world.draw(scaled(3000, 100))
decisions = gate.predict(new.x, logits=new.z)
for size in (1, 32, 1000):
    parts, costs = [decisions[start : start + size] for start in range(0, len(decisions), size)], []
    with tempfile.TemporaryDirectory() as scratch:
        for monitor in (gate.monitor(), gate.monitor(state=Path(scratch, "state"))):
            seconds = timed(list, map(monitor.update, parts))[0] + timed(monitor.status)[0]
            costs.append(f"{1000 * seconds / len(decisions):.2f}")
    row(f"{size:,} at a time", *costs)

world = World(100, 384, apart=8)
index, val = world.index(scaled(10_000, 1000)), world.draw(scaled(7500, 100))
distances = index.search(val.x, 1000).distances
heading("tuning N from 1 to 1,000 on 7,500 items", "seconds")
row("after their search", f"{best(ncg_by_neighbors, distances, val.correct):.2f}")

world = World(10, 32)
gate, new = world.gate(2000), world.draw(scaled(1_000_000, 100))
heading("1,000,000 rows, 32 dimensions", "seconds", "MB")
seconds, evaluation = timed(gate.evaluate, new.x, labels=new.y, logits=new.z)
row("evaluate", f"{seconds:.1f}", "")
with tempfile.TemporaryDirectory() as scratch:
    for name in ("report.html", "decisions.parquet", "decisions.csv"):
        path = Path(scratch) / name
        write = (
            (lambda path: write_report(gate, evaluation, path)) if name == "report.html" else evaluation.decisions.save
        )
        row(name, f"{timed(write, path)[0]:.1f}", f"{path.stat().st_size / 1e6:.1f}")
