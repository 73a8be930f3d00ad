"""Wrapping a model that exists in Python: a (module, transform) pair, a function, or a scikit-learn classifier."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from ...arrays import Floats, as_floats
from ...data.labels import as_text
from ...data.tables.data_frames import named_columns
from ...errors import InputError
from ..batching import to_device
from ..canary import canary_image
from ..device import device_lock
from ..input_shape import first_layer_shape, fit_transform
from ..model import Input, Model, Network, Role

_MAX_DESCRIPTION_LENGTH = 400
_ESTIMATOR_BATCH_SIZE = 512


def from_pair(module: Any, transform: Callable[[Any], Any], device: torch.device) -> Network:
    """Wrap a copy of the caller's module, so that theirs keeps its device and its training mode."""
    if not isinstance(module, torch.nn.Module) or not callable(transform):
        raise InputError("a pair must be (torch module, transform), in that order")
    shown = " ".join(repr(transform).split())
    description = "the caller's transform" if " at 0x" in shown else shown[:_MAX_DESCRIPTION_LENGTH]
    with device_lock(device):
        network = Network(copy.deepcopy(module), transform, description)
    if first_layer_shape(module)[0] == 1 and not _takes_color(network, device):
        network.transform, network.preprocessing = fit_transform(transform, description, (1, None, None))
    return network


def _takes_color(network: Network, device: torch.device) -> bool:
    """Tell whether a network with one input channel makes images grey itself, in its transform or in its module."""
    with suppress(Exception):  # the caller's own code
        pixels = network.transform(canary_image())
        return len(pixels) == 1 or to_device(network, device).run([pixels]) is not None
    return False


def from_callable(model: Any, role: Role, device: torch.device, modality: Input) -> Model:
    """Wrap a function of a list of items, or a fitted scikit-learn classifier."""
    if isinstance(model, torch.nn.Module):
        raise InputError(f"a torch module needs its own preprocessing: give (module, transform) as the {role}")
    if role == "classifier" and hasattr(model, "fit") and not callable(model):
        return _from_estimator(model, device, modality)
    if not callable(model):
        raise InputError(
            "it must be a name, a (module, transform) pair, a function of a list of items or a scikit-learn "
            f"classifier, but is a {type(model).__name__}"
        )
    return _from_function(model, device, modality)


def _from_estimator(estimator: Any, device: torch.device, modality: Input) -> Model:
    """Wrap a scikit-learn classifier or pipeline. One that was fitted on a matrix reads embeddings."""
    score = getattr(estimator, "predict_proba", None) or getattr(estimator, "decision_function", None)
    if score is None or not hasattr(estimator, "classes_"):
        raise InputError("a scikit-learn classifier must be fitted, and have predict_proba or decision_function")
    model = _from_function(score, device, modality)
    model.preprocessing = f"the {type(estimator).__name__}'s own"
    model.class_names = [str(name) for name in as_text(estimator.classes_)]
    if dimensions := getattr(estimator, "n_features_in_", None):
        # Stored gates depend on this canary.
        canary = np.sin(np.arange(1.0, dimensions + 1)) * (2 / dimensions) ** 0.5
        model.prepare, model.modality = lambda _: canary, "embedding"
    model.batch_size = model.batch_size if model.modality == "image" else _ESTIMATOR_BATCH_SIZE
    return model


def _from_function(function: Callable[[list[Any]], Any], device: torch.device, modality: Input) -> Model:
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
