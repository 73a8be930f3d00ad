"""Copying a model's files into a folder, so that it loads from there with no network and no cache."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from .fingerprint import ModelRecord
from .loaders import hub
from .model import Role
from .names import ModelName

# A training run's folder also holds logs, optimizer states and perhaps data, so the files are named.
_SETTINGS = ("*config*.json", "modules.json", "*.index.json", "*token*.json", "vocab.*", "merges.txt", "*.model")
# Only the first kind that a folder has is needed.
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin", "*.safetensors", "*.pth", "*.bin")
_BESIDE_A_FILE = ("preprocessor_config.json", "processor_config.json", "config.json")


def copy_model(record: ModelRecord, role: Role, folder: Path) -> str:
    """Copy a named model, at its recorded revision, into `folder`. Returns its name there."""
    name = replace(ModelName.parse(record.name or ""), revision=record.revision)
    if name.format in ("hub", "folder"):
        home = hub.model_folder(name, role)
        parts = [home, *(part for part in home.glob("[0-9]_*") if part.is_dir())]
        _copy((file for part in parts for file in _files_in(part)), home, folder)
        return str(name.at(str(folder)))
    name = name if name.path else _cached_torchvision_file(name)
    file = Path(name.path)
    beside = [*_BESIDE_A_FILE, f"{file.name}.data", f"{file.name}_data"]  # a large ONNX model's weights
    _copy([file, *filter(Path.exists, map(file.with_name, beside))], file.parent, folder)
    return str(name.at(str(folder / file.name)))


def _files_in(folder: Path) -> list[Path]:
    weights = next((found for pattern in _WEIGHTS if (found := list(folder.glob(pattern)))), [])
    return [*(file for pattern in _SETTINGS for file in folder.glob(pattern)), *weights]


def _cached_torchvision_file(name: ModelName) -> ModelName:
    """Name torchvision's published weights as the checkpoint that they are in torch's cache."""
    import torch

    from .loaders.torchvision import published_weights

    weights = published_weights(name)
    file = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
    return replace(name, key=f"{name.key.partition('.')[0]}.{weights.name}", path=str(file))


def _copy(files: Iterable[Path], home: Path, folder: Path) -> None:
    """Copy files from below `home`. The Hub's cache holds links, and these become files."""
    for file in files:
        target = folder / file.relative_to(home)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
