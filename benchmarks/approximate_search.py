"""Approximate search: its decisions on real embeddings, and a whole decision's time beside one query of faiss flat.

Usage: approximate_search.py [SUITE|ROWS]... A number makes a synthetic base set of that many rows. faiss runs in a
process of its own, since its OpenMP library can clash with torch's.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import heading, machine, row, scaled, timed

DIMENSIONS, CLASSES, ITEMS, K = 768, scaled(1000, 5), scaled(2000, 300), 30
SEARCHES = ("exact", "approximate")
UNFAMILIAR = {"tiny": ["unseen", "textures", "noisy"], "fashion": ["textures", "noisy"], "clinc": ["unseen"]}


def compare(title, index, gates, items):
    true, found = (index.search(items.embeddings, K, search=search).rows for search in SEARCHES)
    recall = np.mean([np.isin(*pair).mean() for pair in zip(true, found, strict=True)])
    exact, approximate = (items.predict(gate).accepted for gate in gates)
    pin = gates[1].spec.index.approximate
    row(title, f"{pin.probes} of {pin.partitions}", recall, f"{(exact == approximate).mean():.2%}", exact.mean())


def real(suite):
    from suites import base_index, split

    index = base_index(suite)
    gates = [split(suite, "val").calibrate(index, search=search) for search in SEARCHES]
    for name in ("test", *UNFAMILIAR.get(suite, ())):
        compare(f"{suite}/{name}", index, gates, split(suite, name))


def draw(random, centers, labels):
    """Classes overlap, and each varies most along a few directions, as real embeddings do."""
    from suites import Split

    spectrum = (1.6 * np.arange(1, DIMENSIONS + 1) ** -0.5).astype(np.float32)
    embeddings = np.empty((len(labels), DIMENSIONS), np.float16)
    for start in range(0, len(labels), 8192):
        part = labels[start : start + 8192]
        embeddings[start : start + 8192] = spectrum * (
            centers[part] + random.standard_normal((len(part), DIMENSIONS), np.float32)
        )
    if len(labels) > ITEMS:
        return Split(embeddings, labels)
    logits = random.standard_normal((len(labels), CLASSES), np.float32)
    logits[np.arange(len(labels)), labels % CLASSES] += random.normal(5, 2, len(labels)) * (labels < CLASSES)
    return Split(embeddings.astype(np.float32), labels, 2 * logits)


def synthetic(rows, folder):
    """Compare the decisions, and give the rows of the table of times."""
    from embedding_density import Gate, Index

    random = np.random.default_rng(0)
    centers = random.standard_normal((2 * CLASSES, DIMENSIONS), np.float32)
    base = draw(random, centers, np.arange(rows) * CLASSES // rows)
    val, test, unseen = (draw(random, centers, random.integers(0, CLASSES, ITEMS) + at) for at in (0, 0, CLASSES))
    index = Index.from_embeddings(base.embeddings, labels=base.labels, path=folder / "index")
    building = timed(index.search, val.embeddings[0], search="approximate")[0]
    gates = [val.calibrate(index, search=search) for search in SEARCHES]
    compare(f"{rows:,} synthetic", index, gates, test)
    compare("their unseen classes", index, gates, unseen)
    np.save(folder / "base.npy", index.vectors)
    peer = float(subprocess.check_output([sys.executable, __file__, "faiss", folder / "base.npy"]))
    times = [(f"faiss flat, one query in {rows:,}", f"{peer * 1000:.1f}", "", "")]
    for (search, gate), (name, items) in itertools.product(
        zip(SEARCHES, gates, strict=True), {"": test, ", unseen classes": unseen}.items()
    ):
        gate.save(folder / "gate.json")
        loaded = Gate.load(folder / "gate.json")
        loaded.warm_up()
        seconds = np.median([timed(items[at : at + 1].predict, loaded)[0] for at in range(scaled(50, 2))])
        in_batches = timed(items[:250].predict, loaded)[0] / 250
        cells = f"{seconds * 1000:.1f}", f"{peer / seconds:.1f}x", f"{in_batches * 1000:.2f}"
        times.append((f"a decision, {search}{name}", *cells))
    return [*times, ("building the approximate search", f"{building * 1000:,.0f}", "", "")]


def time_faiss(file):
    import faiss

    base, flat = np.load(file).astype(np.float32), faiss.IndexFlatIP(DIMENSIONS)
    flat.add(base)
    print(np.median([timed(flat.search, base[at : at + 1], K)[0] for at in range(11)]))


def main(jobs):
    print(machine())
    heading("queries", "partitions probed", f"recall at {K}", "same decisions", "accepted")
    times = []
    for job in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            times += synthetic(int(job), Path(scratch)) if job.isdigit() else real(job) or []
    heading("", "ms", "against faiss", "ms each, in a batch")
    for cells in times:
        row(*cells)


if __name__ == "__main__":
    if sys.argv[1:2] == ["faiss"]:
        time_faiss(sys.argv[2])
    else:
        main(sys.argv[1:] or scaled([*UNFAMILIAR, "1000000"], ["tiny", "500"]))
