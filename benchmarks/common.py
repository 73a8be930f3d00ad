"""What every benchmark prints and times with."""

import platform
import subprocess
import sys
import time
from pathlib import Path


def machine():
    import torch

    capabilities = torch.cpu.get_capabilities()
    features = [name for name in ("avx2", "avx512_bf16", "amx_bf16") if capabilities.get(name)]
    name = capabilities.get("cpu_name", platform.machine())
    return f"{name}, {torch.get_num_threads()} cores, {' '.join(features)}; torch {torch.__version__}"


def timed(function, *arguments, **options):
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def run(*arguments):
    return subprocess.check_output([Path(sys.executable).with_name("embedding-density"), *map(str, arguments)])


def heading(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns), flush=True)


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
