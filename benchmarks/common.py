"""What every benchmark prints and times with."""

import os
import platform
import re
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from unittest import mock


def scaled(full, trial):
    """With BENCHMARK_TRIAL set, as the tests do, a benchmark runs on inputs too small to measure anything."""
    return trial if os.environ.get("BENCHMARK_TRIAL") else full


def machine():
    import torch

    capabilities = torch.cpu.get_capabilities()
    features = [name for name in ("avx2", "avx512_bf16", "amx_bf16") if capabilities.get(name)]
    name = capabilities.get("cpu_name", platform.machine())
    return f"{name}, {torch.get_num_threads()} cores, {' '.join(features)}; torch {torch.__version__}"


def dataeval_shift():
    """dataeval 1.1.4 decorates its MMD test, which is not run here, with a function that torch no longer has."""
    import torch

    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        return import_module("dataeval.shift")


def timed(function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def run(*arguments):
    return subprocess.check_output([sys.executable, "-m", "embedding_density", *map(str, arguments)])


def heading(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns), flush=True)


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def memory(field="VmHWM", process="self"):
    """In bytes, on Linux. VmHWM is the peak of what was resident."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024


def forget_peak(process="self"):
    Path(f"/proc/{process}/clear_refs").write_text("5")


def sorted_classes(rows, queries, dimensions, classes=1000):
    """Overlapping classes, sorted by class as a folder gives them: the base set, its labels, and unit queries."""
    import numpy as np

    random = np.random.default_rng(0)
    centers = 0.7 * random.standard_normal((classes, dimensions), dtype=np.float32)
    base, labels = np.empty((rows, dimensions), np.float16), np.arange(rows) * classes // rows
    for start in range(0, rows, 8192):
        part = labels[start : start + 8192]
        base[start : start + 8192] = centers[part] + random.standard_normal((len(part), dimensions), dtype=np.float32)
    asked = centers[random.integers(0, classes, queries)] + random.standard_normal((queries, dimensions), np.float32)
    return base, labels, asked / np.linalg.norm(asked, axis=1, keepdims=True)


def large_photos(photos, folder):
    from PIL import Image, ImageOps

    folder.mkdir(parents=True, exist_ok=True)
    for number, file in enumerate(photos):
        ImageOps.fit(Image.open(file).convert("RGB"), (4000, 3000)).save(folder / f"{number}.jpg", quality=92)
    return folder
