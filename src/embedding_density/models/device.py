"""Choosing the device, and the precision that is fastest on it."""

import functools
import os
import threading
from contextlib import AbstractContextManager, nullcontext

import torch

from ..errors import InputError, UnavailableError, first_line, is_out_of_memory
from .memory import spare_main_memory

# Apple's GPUs end the process if two threads use them at once. For CUDA it keeps the memory of two jobs from adding up.
_LOCKS = {"cuda": threading.RLock(), "mps": threading.RLock()}


def device_lock(device: torch.device) -> AbstractContextManager[object]:
    """Get the lock that every model and the search hold for all work on a GPU. A CPU needs none."""
    return _LOCKS.get(device.type, nullcontext())


def pick_device(name: str | None) -> torch.device:
    """Resolve a device's name, and check that it works. None or "auto" is CUDA, then Apple MPS, then the CPU."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(str(name))
        with device_lock(device):
            torch.zeros(1, device=device).cpu()
    except Exception as error:  # the type depends on how torch was built
        if is_out_of_memory(error):
            raise UnavailableError(
                f'The device {name!r} is out of memory. Free some, or use `device="cpu"`.'
            ) from error
        others = " or ".join(kind for kind in ("cpu", "cuda", "mps") if kind != name)
        raise InputError(f"Cannot use the device {name!r}: {first_line(error)}. Try {others}.") from error
    return device


def spare_memory(device: torch.device) -> int:
    """Measure how many more bytes can be allocated on a device."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return spare_main_memory()


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Choose the fastest floating-point type: float16 on a GPU, bfloat16 on a CPU that has it, else float32."""
    if device.type != "cpu":
        return torch.float16
    # oneDNN also accepts bfloat16 on processors where it only emulates it, which is slower.
    held_back = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("SSE41", "AVX", "AVX2", "AVX512_CORE")
    native = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native and not held_back else torch.float32


@functools.cache
def is_onednn_faster(device: torch.device) -> bool:
    """Tell whether oneDNN multiplies matrices about twice as fast as MKL, which torch uses by default.

    It does on AMD's processors with AVX-512, which MKL does not use. They have bfloat16 but no AMX.
    """
    return fastest_dtype(device) == torch.bfloat16 and not torch.cpu.get_capabilities().get("amx_bf16")
