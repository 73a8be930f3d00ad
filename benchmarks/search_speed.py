"""Exact search in a stored index, beside faiss's IndexFlatIP.

Usage: search_speed.py [ROWS]. Each side runs in a process of its own: their OpenMP libraries can
clash, and peak memory is measured. faiss is run with each OpenBLAS kernel that this processor has.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import heading, machine, memory, row, scaled, sorted_classes, timed

DIMENSIONS, QUERIES, K = 768, scaled(1024, 8), 100


def make(folder, rows):
    from embedding_density import Index

    base, _, queries = sorted_classes(rows, QUERIES, DIMENSIONS)
    np.save(folder / "base.npy", Index.from_embeddings(base, path=folder / "index").vectors)
    np.save(folder / "queries.npy", queries)


def searcher(side, folder):
    if side == "ours":
        from embedding_density import Index

        index = Index.open(folder / "index", device="cpu")
        return lambda queries: index.search(queries, K).rows
    import faiss

    flat = faiss.IndexFlatIP(DIMENSIONS)
    base = np.load(folder / "base.npy").astype(np.float32)
    faiss.normalize_L2(base)
    flat.add(base)
    return lambda queries: flat.search(queries, K)[1]


def measure(side, folder):
    search, queries = searcher(side, folder), np.load(folder / "queries.npy")
    search(queries[:1])
    runs = [timed(search, queries) for _ in range(2)]
    np.save(folder / f"{side}.npy", runs[0][1])
    single = min(timed(search, query[None])[0] for query in queries[:5])
    print(json.dumps({"batch": min(seconds for seconds, _ in runs), "single": single, "peak": memory()}))


def main(rows):
    print(machine())
    kernels = [None, "Haswell", *(["SkylakeX"] if "avx512f" in Path("/proc/cpuinfo").read_text() else [])]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make(folder, rows)
        heading(
            f"{rows:,} x {DIMENSIONS}, k = {K}",
            f"ms a query, {QUERIES:,} at once",
            "ms, one query",
            "peak GB",
            "recall of ours",
        )
        for side, kernel in [("ours", None), *(("faiss", kernel) for kernel in kernels)]:
            environment = os.environ | ({"OPENBLAS_CORETYPE": kernel} if kernel else {})
            result = json.loads(subprocess.check_output([sys.executable, __file__, side, scratch], env=environment))
            pairs = zip(np.load(folder / "ours.npy"), np.load(folder / f"{side}.npy"), strict=True)
            recall = np.mean([len(np.intersect1d(*pair)) for pair in pairs]) / K
            row(
                f"{side} {kernel or ''}".strip(),
                f"{result['batch'] / QUERIES * 1000:.2f}",
                f"{result['single'] * 1000:.0f}",
                f"{result['peak'] / 1e9:.2f}",
                "" if side == "ours" else f"{recall:.5f}",
            )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], Path(sys.argv[2]))
    else:
        main(int(sys.argv[1]) if len(sys.argv) == 2 else scaled(1_281_167, 500))
