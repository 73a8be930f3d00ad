"""Every feature through Python, the command line and HTTP, with peak memory. Linux only.

Usage: everything.py [WORKLOAD | python | command | http]... Without those, all of them: about 35 minutes.
Python and HTTP have their models and their index loaded. A command's time includes starting it and loading those.
"""

import functools
import io
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
from common import forget_peak, heading, machine, memory, row, timed
from from_tests import Served
from workloads import EVERY_FEATURE, WORKLOADS

from embedding_density import Gate, Index, InputError, write_report
from embedding_density.data.sources.read import read_source
from embedding_density.models.fingerprint import DEFAULT_EMBEDDERS, load_recorded

INTERFACES = ("python", "command", "http")
# Within a request's limits.
PHOTOS_A_REQUEST, ITEMS_A_REQUEST = 25, 500


class Job:
    """One workload's gate. Each method gives the features that its interface has, for one source."""

    def __init__(self, workload, folder):
        self.workload, self.folder = workload, folder
        items = read_source(workload.base)
        name = workload.embedder or (DEFAULT_EMBEDDERS["text"] if items.modality == "text" else None)
        self.embedder = name and load_recorded(name, "embedder", None)
        self.classifier = workload.classifier and load_recorded(workload.classifier, "classifier", None)
        self.index = Index.build(items, folder / "index", embedder=self.embedder)
        self.gate = Gate.calibrate(self.index, workload.val, classifier=self.classifier, coverage=0.8)
        self.gate.save(folder / "gate.json")

    def python(self, source, out):
        gate, decided = self.gate, functools.cache(lambda: self.gate.predict(source, audit_rate=0.5))
        steps = {
            "index": lambda: Index.build(source, out / "index", embedder=self.embedder),
            "score": lambda: self.index.score(source),
            "calibrate": lambda: Gate.calibrate(self.index, source, classifier=self.classifier, coverage=0.8),
            "predict": decided,
            "report": lambda: write_report(gate, decided(), out / "report.html"),
            "evaluate": lambda: gate.evaluate(source),
            "drift": lambda: gate.drift(source),
            "monitor": lambda: gate.monitor().update(source),
            "audit": lambda: gate.audit(decided(), labels=decided().prediction),
            "info": lambda: Index.open(out / "index").info(),
        }
        if source.suffix == ".npz":
            queries, base = np.load(source)["embeddings"], functools.cache(lambda: Index.open(out / "index"))
            depths = (1, 1000) if len(queries) <= 10_000 else ()  # a million rows of a thousand take 12 GB
            steps |= {f"search, k = {k:,}": functools.partial(self.index.search, queries, k) for k in depths}
            few = queries[:100].copy()
            steps["100 queries in them"] = lambda: base().search(few, 1)
        return {name: functools.partial(in_process, "self", step) for name, step in steps.items()}

    def command(self, source, out):
        index, gate, workload = self.folder / "index", self.folder / "gate.json", self.workload
        embedder = ["--embedder", workload.embedder] if workload.embedder else []
        classifier = ["--classifier", workload.classifier] if workload.classifier else []

        def audit():
            table = parquet.read_table(out / "audited.parquet")
            parquet.write_table(table.append_column("label", table["prediction"].cast(pa.string())), out / "l.parquet")
            return as_command("audit", gate, out / "l.parquet")

        commands = {
            "index": ("index", source, "-o", out / "index", *embedder),
            "score": ("score", index, source, "-o", out / "scores.csv"),
            "calibrate": ("calibrate", index, source, "-o", out / "gate.json", "--coverage", 0.8, *classifier),
            "predict": ("predict", gate, source, "-o", out / "decisions.csv"),
            "report": (
                "predict",
                gate,
                source,
                "-o",
                out / "audited.parquet",
                "--audit-rate",
                0.5,
                "--report",
                out / "r.html",
            ),
            "evaluate": ("evaluate", gate, source),
            "drift": ("drift", gate, source),
            "monitor": ("drift", gate, source, "--state", out / "state"),
            "info": ("info", out / "index"),
        }
        return {name: functools.partial(as_command, *words) for name, words in commands.items()} | {"audit": audit}

    def http(self, source, out):
        items, http = read_source(source), self.server.http
        size = (
            PHOTOS_A_REQUEST if items.modality == "image" and len(items) <= 100 and items.contents else ITEMS_A_REQUEST
        )
        parts = [slice(start, start + size) for start in range(0, len(items), size)]

        def sending(as_fields):
            requests = [http.build_request("POST", "/predict", **as_fields(items, part)) for part in parts]
            return lambda: all(http.send(request).raise_for_status() for request in requests)

        steps = {"predict": sending(as_request), "monitor": lambda: http.get("/drift").raise_for_status()}
        if items.contents is None and len(items) <= 10_000:
            steps["predict, in JSON"] = sending(as_json_request)
        return {name: functools.partial(in_process, self.server.process.pid, step) for name, step in steps.items()}


def as_request(items, part):
    if items.contents is None:
        return {"files": {"embeddings": as_npy(items.embeddings[part]), "logits": as_npy(items.logits[part])}}
    if items.modality == "text":
        return {"json": {"texts": [text.value for text in items.contents[part]]}}
    return {"files": [("files", ("image", Path(file).read_bytes())) for file in items.contents[part]]}


def as_json_request(items, part):
    return {"json": {"embeddings": items.embeddings[part].tolist(), "logits": items.logits[part].tolist()}}


def as_npy(matrix):
    file = io.BytesIO()
    np.save(file, matrix)
    return file.getvalue()


def in_process(process, step):
    forget_peak(process)
    try:
        return timed(step)[0], memory("VmHWM", process)
    except InputError:
        return None


# A process's recorded peak begins at its parent's size, so a small one starts the command.
_LAUNCHER = (
    "import resource, subprocess, sys; "
    "code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL); "
    "print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def as_command(*words):
    command = [
        sys.executable,
        "-S",
        "-c",
        _LAUNCHER,
        sys.executable,
        "-m",
        "embedding_density",
        *map(str, words),
    ]
    seconds, printed = timed(subprocess.check_output, command)
    code, peak = map(int, printed.split())
    assert code in (0, 2, 3), words
    return None if code == 2 else (seconds, peak)


def measure(name, interfaces, folder):
    job = Job(WORKLOADS[name](folder), folder)
    cells = {}
    with Served(folder / "gate.json") as job.server:
        for interface in interfaces:
            for size, source in job.workload.new.items():
                out = folder / f"{interface}-{size}"
                out.mkdir()
                for feature, step in getattr(job, interface)(source, out).items():
                    if feature in job.workload.features or feature not in EVERY_FEATURE:
                        result = step()
                        cell = f"{result[0]:.3g} s, {result[1] / 1e9:.1f}" if result else "refused"
                        print(f"{name}: {feature}, {interface}, {size:,}: {cell}", file=sys.stderr)
                        cells.setdefault((feature, interface), {})[size] = cell
    print(f"\n{WORKLOADS[name].__doc__} Seconds, and peak GB.")
    heading(name, "through", *(f"{size:,}" for size in job.workload.new))
    features = list(dict.fromkeys(feature for feature, _ in cells))
    for key in sorted(cells, key=lambda key: features.index(key[0])):
        row(*key, *(cells[key].get(size, "") for size in job.workload.new))


def main(asked):
    interfaces = [name for name in INTERFACES if name in asked] or INTERFACES
    names = [name for name in WORKLOADS if name in asked] or WORKLOADS
    if len(names) > 1:
        print(machine(), flush=True)
        for name in names:  # each in a process of its own, for its memory
            subprocess.run([sys.executable, __file__, name, *interfaces], check=True)
        return
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        measure(*names, interfaces, Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:])
