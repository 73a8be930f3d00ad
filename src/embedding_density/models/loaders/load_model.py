"""Loading any embedder or classifier: choose the loader for its format, run the canary, and optimize it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...arrays import Floats, as_floats
from ...data.contents import Modality
from ...data.tables.data_frames import named_columns
from ...errors import InputError, first_line, translate_memory_errors
from .. import optimize
from ..batching import scale_batch_size, to_device
from ..canary import canary_for, differs, flatten_output
from ..device import device_lock, fastest_dtype, pick_device
from ..model import OUTPUTS_OF, Model, Network, Role
from . import hub

# How far an optimized embedder's canary output may move. The first is a cosine of 0.998 between unit vectors.
_REDUCED_PRECISION_TOLERANCE = 0.063
_FULL_PRECISION_TOLERANCE = 1e-3


def load_model(model: Any, role: Role, device: str | None, modality: Modality = "image") -> tuple[Model, Floats]:
    """Load a model onto a device, and return it with its canary output at full precision.

    `model` is a name, a (torch module, transform) pair, or a function from a list of items to a matrix. A named model
    says itself what it reads; the others are taken to read `modality`. The output is empty for a classifier that was
    passed in Python and fails on the canary.
    """
    where = pick_device(device)
    with _translate_errors(model, role), translate_memory_errors():
        if isinstance(model, str) and not model.lower().endswith(".onnx"):
            network = _load_network(model, role)
            loaded = to_device(network, where)
            canary = _run_canary(loaded)
            optimized = _optimize_embedder(network, where, canary) if role == "embedder" else None
            if optimized is None and differs(canary, _run_canary(loaded)):
                raise InputError("it gives other outputs each time that it runs on the same input")
            return scale_batch_size(optimized or loaded), canary
        loaded = _load_other(model, role, where, modality)
        if role == "classifier" and not isinstance(model, str):
            # The caller's code may take only images like the caller's own. If it is broken, those will show it.
            with suppress(Exception):
                if not np.isnan(canary := _run_canary(loaded)).any():
                    return scale_batch_size(loaded), canary
            return loaded, np.empty(0)
        return scale_batch_size(loaded), _run_canary(loaded)


@contextmanager
def _translate_errors(model: Any, role: Role) -> Iterator[None]:
    """Turn any failure to load into "Cannot use the <role>: <cause>".

    An `InputError` that starts with a capital is a full message already. The loaders raise causes in lower case.
    """
    try:
        yield
    except Exception as error:  # each library fails in its own way on a wrong or damaged model
        if isinstance(error, InputError) and str(error)[0].isupper():
            raise
        name = f" {model}" if isinstance(model, str) else ""
        cause = str(error) if isinstance(error, InputError) else first_line(error)
        raise InputError(f"Cannot use the {role}{name}: {cause}.") from error


def _run_canary(model: Model) -> Floats:
    """Run a model on the canary, and return its output as one row."""
    output = model.run([model.prepare(canary_for(model.modality))])
    if len(output) != 1:
        raise InputError(f"it must give one row for each {model.modality}, but gave shape {output.shape} for one")
    return flatten_output(output)


def _load_network(name: str, role: Role) -> Network:
    """Load a named checkpoint with the loader for its format: torchvision, text, timm or transformers."""
    if name.startswith(OUTPUTS_OF):
        return replace(_load_network(name.removeprefix(OUTPUTS_OF), "classifier"), pooling="outputs")
    if name.startswith("torchvision/"):
        from . import torchvision

        return torchvision.load(name, role)
    folder = hub.model_folder(name, role)
    if hub.is_text_folder(folder):
        from . import text

        return text.load(folder, role)
    if hub.is_timm_folder(folder):
        from . import timm

        return timm.load(folder, role)
    from . import transformers

    return transformers.load(folder, role)


def _load_other(model: Any, role: Role, device: torch.device, modality: Modality) -> Model:
    """Load an .onnx file, or wrap a caller's (module, transform) pair or function."""
    if isinstance(model, str):
        from . import onnx

        return onnx.load(Path(model), on_cuda=device.type == "cuda")
    if isinstance(model, tuple) and len(model) == 2:
        # A copy, so that the caller's module keeps its device and its training mode.
        with device_lock(device):
            network = Network(copy.deepcopy(model[0]), model[1], "the caller's transform")
        return replace(to_device(network, device), is_thread_safe=False, modality=modality)
    if isinstance(model, torch.nn.Module):
        raise InputError(f"a torch module needs its own preprocessing: pass {role}=(module, transform)")
    if not callable(model):
        raise InputError("it must be a name, a (module, transform) pair, or a function of a list of items")
    return _from_function(model, device, modality)


def _from_function(function: Callable[[list[Any]], Any], device: torch.device, modality: Modality) -> Model:
    """Wrap a caller's function as a model. If it returns named columns, those are the class names."""

    def run(items: Sequence[Any]) -> Floats:
        with device_lock(device), torch.no_grad():
            result = function(list(items))
            if columns := named_columns(result):
                model.class_names = model.class_names or list(columns)
                if set(columns) != set(model.class_names):
                    raise InputError("The function's result has other columns than it had before. Give the same ones.")
                result = np.column_stack(
                    [as_floats(columns[name], f"Its column {name!r}") for name in model.class_names]
                )
            return np.atleast_1d(as_floats(result, "The function's result"))

    model = Model(lambda item: item, run, "the caller's function", modality=modality)
    return model


def _optimize_embedder(network: Network, device: torch.device, canary: Floats) -> Model | None:
    """Find the fastest variant of an embedder that gives the same canary output, or None.

    The variants reach into the libraries' internals and use kernels that not every layer has, so each is made on a
    copy, and one that fails or differs is skipped.
    """
    for dtype, changes in optimize.variants(network.module, device, fastest_dtype(device)):
        with suppress(Exception):
            with device_lock(device):
                module = copy.deepcopy(network.module).to(dtype)
            for change in changes:
                change(module)
            model = to_device(replace(network, module=module), device)
            tolerance = _FULL_PRECISION_TOLERANCE if dtype == torch.float32 else _REDUCED_PRECISION_TOLERANCE
            if not differs(canary, _run_canary(model), tolerance):
                return model
    return None
