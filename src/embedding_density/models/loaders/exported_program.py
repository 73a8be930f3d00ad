"""Running a `torch.export` program from its .pt2 file, as data.

`torch.export.load` unpickles objects, evaluates shape expressions and executes guards, so a file could run any code.
This reads only the archive's JSON graph and raw tensors, and calls nothing but ATen operators and arithmetic.
"""

import json
import operator
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ...errors import InputError
from ..input_shape import fit_transform
from ..model import Network
from .hub import config_beside, names_in_config, other_task_in_config
from .preprocessing import read_preprocessing

_SCHEMA_VERSION = 8
# The archive's numbers for torch's constants.
_DTYPES = dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64), 1))
_DTYPES |= {6: torch.float16, 7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16}
_MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
_CONSTANTS: dict[str, dict[Any, Any]] = {
    "as_scalar_type": _DTYPES,
    "as_memory_format": _MEMORY_FORMATS,
    "as_layout": {7: torch.strided},
}
_ARITHMETIC = ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge")
_OWN_FUNCTION = "If you trust the file, load it in a function of your own, and name that as FILE.py:NAME"


def load(file: Path, recorded: str | None) -> Network:
    """Load an exported image model, with the preprocessor_config.json beside it."""
    if not zipfile.is_zipfile(file):
        raise InputError("the file does not exist, or is not from torch.export.save")
    transform, description, side = read_preprocessing(file.parent, recorded)
    with zipfile.ZipFile(file) as archive:
        try:
            program = _Program(archive)
        except KeyError as error:
            raise InputError(f"it is not a plain exported program ({error}). {_OWN_FUNCTION}") from None
    transform, description = fit_transform(transform, description, program.shape[1:])
    config = config_beside(file)
    names, task = names_in_config(config), other_task_in_config(config)
    return Network(program, transform, description, resizes_to=side, class_names=names, other_task=task)


class _Program(torch.nn.Module):
    """Interprets an exported graph. `shape` is that of its input, with None for a dynamic size."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        root = archive.namelist()[0].partition("/")[0]
        saved = json.loads(archive.read(f"{root}/models/model.json"))
        if saved["schema_version"]["major"] != _SCHEMA_VERSION or archive.read(f"{root}/byteorder") != b"little":
            raise InputError(f"it is in another version of the format. {_OWN_FUNCTION}")
        graph, signature = saved["graph_module"]["graph"], saved["graph_module"]["signature"]
        tensors = _read_tensors(archive, root, "weights") | _read_tensors(archive, root, "constants")
        self._names, inputs, self._tensors = [], [], torch.nn.ParameterList()
        for (kind, spec), *_ in (each.items() for each in signature["input_specs"]):
            if kind == "user_input":
                inputs.append(spec["arg"]["as_tensor"]["name"])
            else:
                self._names.append(spec["arg"]["name"])
                self._tensors.append(torch.nn.Parameter(tensors[spec[f"{kind}_name"]], requires_grad=False))
        self._input = inputs[0]
        self.shape = [size.get("as_int") for size in graph["tensor_values"][self._input]["sizes"]]
        if len(inputs) > 1 or len(self.shape) != 4:
            raise InputError("it must take one input: a batch of images")
        self._output = next(each["user_output"]["arg"] for each in signature["output_specs"] if "user_output" in each)
        self._nodes = [{key: node[key] for key in ("target", "inputs", "outputs")} for node in graph["nodes"]]
        if any(map(_is_training, self._nodes)):
            raise InputError("it was exported in training mode. Call model.eval(), and export it again")
        self._operators = {node["target"]: _operator(node["target"]) for node in self._nodes}
        last_use = {name: node for node in self._nodes for name in _names_in(node["inputs"])}
        for name in last_use.keys() - _names_in(self._output):
            last_use[name].setdefault("frees", []).append(name)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Run the graph on a batch. A fixed batch size is padded to."""
        size = self.shape[0] or max(2, len(pixels))  # torch takes a dynamic size to be at least 2
        parts = (self._run(part[torch.arange(size) % len(part)])[: len(part)] for part in pixels.split(size))
        return torch.cat(list(parts))

    def _run(self, pixels: torch.Tensor) -> torch.Tensor:
        values = dict(zip(self._names, self._tensors, strict=True)) | {self._input: pixels}
        for node in self._nodes:
            given = [(each, _value(each["arg"], values, pixels.device)) for each in node["inputs"]]
            keywords = {each["name"]: value for each, value in given if each["kind"] == 2}
            result = self._operators[node["target"]](*(value for each, value in given if each["kind"] != 2), **keywords)
            for output, value in zip(node["outputs"], result if len(node["outputs"]) > 1 else [result], strict=False):
                values.update(zip(_names_in(output), value if "as_tensors" in output else [value], strict=False))
            for name in node.get("frees", ()):
                del values[name]
        return torch.as_tensor(_value(self._output, values, pixels.device))


def _read_tensors(archive: zipfile.ZipFile, root: str, kind: str) -> dict[str, torch.Tensor]:
    """Read the archive's weights or its constants, by name."""
    tensors = {}
    for name, entry in json.loads(archive.read(f"{root}/data/{kind}/model_{kind}_config.json"))["config"].items():
        if entry["use_pickle"]:
            raise InputError(f"its {name} is pickled, and loading that would run code. {_OWN_FUNCTION}")
        meta, content = entry["tensor_meta"], archive.read(f"{root}/data/{kind}/{entry['path_name']}")
        flat = torch.frombuffer(bytearray(content or bytes(8)), dtype=_DTYPES[meta["dtype"]])
        sizes, strides = ([each["as_int"] for each in meta[part]] for part in ("sizes", "strides"))
        tensors[name] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return tensors


def _operator(target: str) -> Callable[..., Any]:
    """Look up a node's function, among those that only compute."""
    match target.split("."):
        case ["_operator", name] if name in _ARITHMETIC:
            return getattr(operator, name)
        case ["torch", "ops", "aten", name, overload]:
            found = getattr(getattr(torch.ops.aten, name), overload)
            is_operator = isinstance(found, torch._ops.OpOverload)
            if is_operator and not any("file" in argument.name for argument in found._schema.arguments):
                return found
    raise InputError(f"it calls {target}, which is not a plain ATen operator. {_OWN_FUNCTION}")


def _is_training(node: dict[str, Any]) -> bool:
    """Tell whether a node is dropout or batch normalization in training mode."""
    given = {each["name"]: each["arg"] for each in node["inputs"]}
    drops = given.get("train") == {"as_bool": True} and given.get("p") != {"as_float": 0}
    return drops or given.get("training") == {"as_bool": True}


def _names_in(argument: Any) -> list[str]:
    """List the names of the graph's values that an argument, or a list of named arguments, refers to."""
    match argument:
        case {"arg": inner}:
            return _names_in(inner)
        case {"name": name} | {"as_name": name}:
            return [name]
        case dict():
            return _names_in(list(argument.values()))
        case list():
            return [name for inner in argument for name in _names_in(inner)]
    return []


def _value(argument: Any, values: dict[str, Any], device: torch.device) -> Any:
    """Evaluate an argument: a constant, a value of the graph by its name, or a list of those."""
    match argument:
        case {"name": name} | {"as_name": name}:
            return values[name]
        case {"as_none": _}:
            return None
        case {"as_device": _}:
            return device
        case {"as_float": number}:
            return float(number)  # JSON has infinity as text
        case dict():
            ((kind, inner),) = argument.items()
            return _CONSTANTS[kind][inner] if kind in _CONSTANTS else _value(inner, values, device)
        case list():
            return [_value(inner, values, device) for inner in argument]
    return argument
