"""Loading any embedder or classifier: choose the loader for its format, run the canary, and optimize it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...arrays import Floats
from ...errors import InputError, first_line, translate_memory_errors
from .. import head, optimize
from ..batching import scale_batch_size, to_device
from ..canary import differs, flatten_output, prepare_canary
from ..device import device_lock, pick_device
from ..input_shape import first_layer_shape, fit_transform
from ..model import LoadOptions, Model, Network, Role
from ..names import FEATURES_OF, ModelName
from ..quantize import quantize
from . import dinov2, hub, python_file, python_object


def load_model(model: Any, role: Role, device: str | None, options: LoadOptions) -> tuple[Model, Floats]:
    """Load a model onto a device, and return it with its canary output at full precision.

    `model` is a `ModelName`, or an object that `python_object` wraps. The output is empty for a classifier that is the
    caller's own code and fails on the canary.
    """
    where, prefix = pick_device(device), model.prefix if isinstance(model, ModelName) else ""
    with _translate_errors(model, role), translate_memory_errors():
        if prefix and role != "embedder":
            raise InputError(f"{prefix} makes an embedder of a classifier, so leave it out here")
        if isinstance(model, ModelName) and model.format == "code":
            model = python_file.call_function(Path(model.path), model.key)
            if isinstance(model, str | os.PathLike):
                model = replace(ModelName.parse(os.fspath(model)), prefix=prefix)
        if options.size and not _is_resizable(model):
            raise InputError("`embedder_size` is only for an image model's Hub id or folder. Leave it out")
        if isinstance(model, ModelName) and model.format != "onnx":
            return _load_named(model, role, where, options)
        loaded = _load_other(model, role, where, options, prefix)
        if role == "classifier" and not isinstance(model, ModelName) and loaded.modality != "embedding":
            # The caller's code may take only images like the caller's own. If it is broken, those will show it.
            with suppress(Exception):
                if not np.isnan(canary := run_canary(loaded)).any():
                    return scale_batch_size(loaded), canary
            return loaded, np.empty(0)
        return scale_batch_size(loaded), run_canary(loaded)


def _is_resizable(model: Any) -> bool:
    """Tell whether a model's input size is ours to choose. Other formats come with a preprocessing of the user's."""
    is_folder = isinstance(model, ModelName) and model.format in ("hub", "folder") and not model.prefix
    return is_folder and not hub.is_text_folder(hub.model_folder(model))


@contextmanager
def _translate_errors(model: Any, role: Role) -> Iterator[None]:
    """Turn any failure to load into "Cannot use the <role>: <cause>".

    An `InputError` that starts with a capital is a full message already. The loaders raise causes in lower case.
    """
    try:
        yield
    except Exception as error:  # each library fails in its own way on a wrong or damaged model
        if isinstance(error, InputError) and re.match("[A-Z][a-z]* ", str(error)):
            raise
        name = f" {model}" if isinstance(model, ModelName) else ""
        cause = str(error) if isinstance(error, InputError) else first_line(error)
        raise InputError(f"Cannot use the {role}{name}: {cause}.") from error


def run_canary(model: Model) -> Floats:
    """Run a model on the canary, and return its output as one row."""
    output = model.run([prepare_canary(model)])
    if len(output) != 1:
        raise InputError(f"it must give one row for each {model.modality}, but gave shape {output.shape} for one")
    return flatten_output(output)


def _load_named(name: ModelName, role: Role, device: torch.device, options: LoadOptions) -> tuple[Model, Floats]:
    """Load a torch model by its name, check that it is deterministic, and optimize it."""
    network = _as_embedder(_load_network(name, "classifier" if name.prefix else role, options), name.prefix)
    if not network.combine and name.format != "pt2":
        shape = first_layer_shape(network.module)
        network.transform, network.preprocessing = fit_transform(network.transform, network.preprocessing, shape)
    loaded = to_device(network, device)
    canary = run_canary(loaded)
    if options.int8:
        quantize(network.module, device)
        return scale_batch_size(to_device(network, device)), canary
    optimized = _optimize(network, role, device, canary)
    if optimized is None and differs(canary, run_canary(loaded)):
        raise InputError("it gives other outputs each time that it runs on the same input")
    return scale_batch_size(optimized or loaded), canary


def _load_network(name: ModelName, role: Role, options: LoadOptions) -> Network:
    """Load a named model with the loader for its format. Each is imported only when it is needed."""
    match name.format:
        case "torchvision":
            from . import torchvision

            return torchvision.load(name, role, options.preprocessing)
        case "timm":
            from . import timm

            return timm.load_checkpoint(name, role, options.preprocessing)
        case "pt2":
            from . import exported_program

            return exported_program.load(Path(name.path), options.preprocessing)
    folder = hub.model_folder(replace(name, revision=name.revision or options.revision), role)
    return replace(_load_folder(folder, role, options), revision=None if name.path else folder.name)


def _load_folder(folder: Path, role: Role, options: LoadOptions) -> Network:
    """Load a folder in the format of sentence-transformers, timm or transformers."""
    if hub.is_text_folder(folder):
        from . import text

        return text.load(folder, role, options.prompt)
    if hub.is_timm_folder(folder):
        from . import timm

        return timm.load(folder, role, options.size)
    if role == "embedder" and (network := dinov2.load(folder, options.size)):
        return network
    from . import transformers

    return transformers.load(folder, role, options.size)


def _as_embedder(network: Network, prefix: str) -> Network:
    """Apply the prefix of a model's name, if it has one."""
    if prefix == FEATURES_OF:
        return replace(head.with_features(network, with_logits=False), pooling="before the head")
    return replace(network, pooling="outputs") if prefix else network


def _load_other(model: Any, role: Role, device: torch.device, options: LoadOptions, prefix: str) -> Model:
    """Load an .onnx file, or wrap a caller's object."""
    if isinstance(model, tuple) and len(model) == 2:
        network = _as_embedder(python_object.from_pair(model[0], model[1], device), prefix)
        return replace(to_device(network, device), is_thread_safe=False, modality=options.modality)
    if prefix == FEATURES_OF:
        raise InputError(f"{prefix} takes a torch model, or a function that returns (module, transform)")
    if isinstance(model, ModelName):
        from . import onnx

        return onnx.load(Path(model.path), device.type == "cuda", options.preprocessing)
    return python_object.from_callable(model, role, device, options.modality)


def _optimize(network: Network, role: Role, device: torch.device, canary: Floats) -> Model | None:
    """Find the fastest variant of a network that gives the same canary output, or None.

    The variants use torch's private operators, and kernels that not every layer has, so one that fails or differs is
    skipped. A classifier's `network` stays the plain one, which has gradients.
    """
    for variant in optimize.variants(role, device):
        with suppress(Exception):
            with device_lock(device):
                module = variant.of(network.module, device)
            model = to_device(replace(network, module=module), device)
            if not differs(canary, run_canary(model), variant.tolerance):
                return replace(model, network=network) if role == "classifier" else model
    return None
