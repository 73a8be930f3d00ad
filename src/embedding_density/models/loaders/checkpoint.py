"""Loading a training script's checkpoint into an architecture, in the forms that people save, with no code run."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ...errors import InputError, preview

_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net")
_CLASS_KEYS = ("class_to_idx", "classes", "class_names")
# torchvision's published DenseNets and ViTs have older names for some layers.
_OLD_KEYS = {
    r"(denselayer\d+\.(?:norm|conv))\.([12]\.)": r"\1\2",
    r"(encoder_layer_\d+\.mlp)\.linear_1": r"\1.0",
    r"(encoder_layer_\d+\.mlp)\.linear_2": r"\1.3",
}
_SAVE_WEIGHTS = "Save model.state_dict() instead, or load it in a function of your own and name that as FILE.py:NAME"

type State = dict[str, Tensor]


class Checkpoint(NamedTuple):
    """A checkpoint's tensors by name, and the names of the classes if it was saved with them."""

    state: State
    class_names: list[str] | None


class _Skipped:
    """Stands in for any pickled object but tensors and plain values, such as a script's parsed arguments."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _SkippedDict:
    """Stands in for a subclass of dict, such as Lightning's hyperparameters. torch fills only real dictionaries."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_checkpoint(file: Path) -> Checkpoint:
    """Read a .safetensors file, or a torch file that holds a state_dict by itself or under a usual key."""
    if not file.is_file():
        raise InputError(f"{file} does not exist")
    saved = load_file(file) if file.suffix == ".safetensors" else _unpickle(file)
    state = saved
    while isinstance(state, Mapping) and (key := next((key for key in _WEIGHT_KEYS if key in state), None)):
        _refuse_rivals(file, state, key)
        state = state[key]
    if isinstance(state, _Skipped):
        raise InputError(f"{file} holds a whole pickled module, and loading that would run its code. {_SAVE_WEIGHTS}")
    named = state.items() if isinstance(state, Mapping) else ()
    tensors = {_current_key(str(key)): value for key, value in named if isinstance(value, Tensor)}
    if len(tensors) < 2:
        found = f", only {preview(state, 8)}" if isinstance(state, Mapping) else ""
        raise InputError(f"{file} has no state_dict by itself or under {preview(_WEIGHT_KEYS, 3)}{found}")
    return Checkpoint(tensors, _class_names(saved))


def _current_key(key: str) -> str:
    for old, new in _OLD_KEYS.items():
        key = re.sub(old, new, key)
    return key


def _refuse_rivals(file: Path, saved: Mapping[Any, Any], key: str) -> None:
    """Refuse a checkpoint with other weights for the same model, such as their moving average, beside `key`."""

    def matrices(state: Any) -> list[Tensor]:
        values = state.values() if isinstance(state, Mapping) else ()
        return [value for value in values if isinstance(value, Tensor) and value.ndim > 1]

    own = matrices(saved[key])
    for name, other in zip(saved, map(matrices, saved.values()), strict=True):
        if [each.shape for each in other] == [each.shape for each in own] and not all(
            map(torch.equal, own, other, strict=True)
        ):
            raise InputError(
                f"{file} has two sets of weights, under {key!r} and {name!r}. Save the one that you deploy by itself, "
                f"as in torch.save(checkpoint[{name!r}], 'weights.pth')"
            )


def _unpickle(file: Path) -> Any:
    """Load a torch file with `weights_only`. The objects that this forbids are skipped, not built."""
    names = []
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                is_program = any(name.endswith("/constants.pkl") for name in archive.namelist())
            if is_program:
                raise InputError(f"{file} is a TorchScript program. {_SAVE_WEIGHTS}")
            names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        stand_ins: list[Any] = [(_SkippedDict if name.lower().endswith("dict") else _Skipped, name) for name in names]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # its own message has terminal escape codes, and advises running the code
        raise InputError(
            f"{file} is no checkpoint, or holds pickled objects such as a whole module, and loading those would run "
            f"their code. {_SAVE_WEIGHTS}"
        ) from None


def _class_names(saved: Any) -> list[str] | None:
    """Get the class names that were saved beside the weights, as a list or as ImageFolder's `class_to_idx`."""
    names = next((saved[key] for key in _CLASS_KEYS if key in saved), None)
    if isinstance(names, Mapping) and set(names.values()) == set(range(len(names))):
        names = sorted(names, key=names.__getitem__)
    return list(names) if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names) else None


def load_weights(module: nn.Module, state: State, heads: Sequence[str], *, needs_head: bool) -> None:
    """Fill a module from a checkpoint's tensors, or refuse them unless they are those of this architecture.

    The `heads` take the checkpoint's number of classes, and the first convolution its number of channels.
    """
    expected = module.state_dict()
    head_keys = {key for key in expected if key.rpartition(".")[0] in heads}
    optional = head_keys | {key for key in expected if key.endswith("num_batches_tracked")}
    state = _without_prefix(state, [key for key in expected if key not in optional])
    # Auxiliary heads serve only in training.
    extra = {key: state.pop(key) for key in list(state) if key not in expected and not key.lower().startswith("aux")}
    if needs_head and head_keys.isdisjoint(state) and len({key.rpartition(".")[0] for key in extra}) == 1:
        # The head has another name, as when dropout was put before it.
        state |= {f"{heads[0]}.{key.rpartition('.')[2]}": extra.pop(key) for key in list(extra)}
    # An embedder does without the head, whatever was put in its place.
    if unknown := [key for key in extra if needs_head or not key.startswith(heads[0].partition(".")[0] + ".")]:
        raise _mismatch_error(f"it also has {preview(unknown, 3)}")
    if needs_head and (missing := sorted(head_keys - set(state))):
        raise _mismatch_error(f"it has no {preview(missing, 3)}")
    stem = next((key for key, value in expected.items() if value.ndim == 4 and key.endswith(".weight")), None)
    for key in [key for key in expected if key in state and state[key].shape != expected[key].shape]:
        free = 1 if key == stem else 0 if key in head_keys else None
        found, wanted = (list(each[key].shape) for each in (state, expected))
        if free is None or found[:free] + found[free + 1 :] != wanted[:free] + wanted[free + 1 :]:
            raise _mismatch_error(f"{key} has the shape {found}, not {wanted}")
        layer, _, name = key.rpartition(".")
        setattr(module.get_submodule(layer), name, nn.Parameter(torch.empty(found)))
    expected.update({key: value for key, value in state.items() if key in expected})
    module.load_state_dict(expected)


def _without_prefix(state: State, required: list[str]) -> State:
    """Strip the prefix that a wrapper gave the keys, such as DataParallel's `module.` or Lightning's `model.`."""
    state = {key.replace("_orig_mod.", ""): value for key, value in state.items()}
    candidates = [key.removesuffix(required[0]) for key in state if f".{key}".endswith(f".{required[0]}")]
    prefixes = [prefix for prefix in candidates if all(prefix + key in state for key in required)]
    if not prefixes:
        missing = [key for key in required if next(iter(candidates), "") + key not in state]
        raise _mismatch_error(f"it has no {preview(missing, 3)}")
    if len(prefixes) > 1:
        raise InputError(f"the checkpoint holds several such models, under {preview(prefixes)}. Save one by itself")
    # A vector beside the model is a loss's class weights or a metric's count, but a matrix is a further layer.
    if outside := [key for key, value in state.items() if not key.startswith(prefixes[0]) and value.ndim > 1]:
        raise _mismatch_error(f"it also has {preview(outside, 3)}")
    return {key.removeprefix(prefixes[0]): value for key, value in state.items() if key.startswith(prefixes[0])}


def _mismatch_error(cause: str) -> InputError:
    return InputError(
        f"the checkpoint is not of this architecture: {cause}. "
        "If you changed the model, build it in a function of your own, and name that as FILE.py:NAME"
    )
