"""Choosing the device, and the precision that is fastest on it."""

import os

import torch

from ..errors import InputError, first_line
from .memory import spare_main_memory


def pick_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(str(name))
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # the type depends on how torch was built
        others = " or ".join(kind for kind in ("cpu", "cuda", "mps") if kind != name)
        raise InputError(f"Cannot use the device {name!r}: {first_line(error)}. Try {others}.") from error
    return device


def spare_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return spare_main_memory()


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cpu":
        return torch.float16
    # oneDNN also accepts bfloat16 on processors where it only emulates it, which is slower.
    held_back = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("SSE41", "AVX", "AVX2", "AVX512_CORE")
    native = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native and not held_back else torch.float32
