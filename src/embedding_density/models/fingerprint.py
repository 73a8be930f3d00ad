"""Recording which model made an index or a gate, and loading it again, verified by its canary output."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.typing import ArrayLike
from pydantic import BaseModel, model_validator

from .. import process
from ..data.contents import Modality
from ..data.items import Items
from ..data.storage.atomic import PathLike, relative_to
from ..data.storage.paths import PathOrS3
from ..errors import InputError
from .canary import outputs_differ
from .loaders import hub
from .model import OUTPUTS_OF, Model, Role

DEFAULT_EMBEDDERS = {"image": "facebook/dinov2-base", "text": "sentence-transformers/all-MiniLM-L6-v2"}
_RESCALING_FILE = re.compile(r"^((?:outputs:)?torchvision/(?:googlenet|inception_v3)):")


class ExtraCanaries(BaseModel, frozen=True):
    """A classifier's outputs for the extra canaries, by their names. The made-up images have this `size`."""

    size: tuple[int, int]
    outputs: dict[str, list[float]]


class ModelRecord(BaseModel, frozen=True):
    """What an index or a gate stores about a model, to load it again and to recognize it.

    `name` is None for a model that was passed in Python. A local path in it is absolute.
    """

    name: str | None
    relative_name: str | None = None
    preprocessing: str
    pooling: str | None = None
    # The model's output for the canary.
    probe: list[float]
    modality: Modality = "image"
    more_probes: ExtraCanaries | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """Add the weights' name to a GoogLeNet or Inception file of format 1, which assumed the published ones."""
        if not isinstance(fields, dict) or "transform_input" in fields.get("preprocessing", ""):
            return fields
        names = {key: fields[key] for key in ("name", "relative_name") if fields.get(key)}
        return fields | {key: _RESCALING_FILE.sub(r"\1.IMAGENET1K_V1:", name) for key, name in names.items()}

    @property
    def title(self) -> str:
        """The model's name in messages."""
        return self.name or "a model passed in Python"

    def relative_to_folder(self, folder: PathOrS3) -> Self:
        """Copy the record with a `relative_name`, which still holds when the model moves together with `folder`."""
        prefix, path = _split_local(self.name or "")
        relative = prefix + relative_to(path, folder) if path and isinstance(folder, Path) else None
        return self.model_copy(update={"relative_name": relative})

    def resolved_from(self, folder: PathOrS3) -> Self:
        """Copy the record with `name` set to where `relative_name` leads from `folder`, if a model is there."""
        prefix, path = _split_local(self.relative_name or "", must_exist=False)
        if path and isinstance(folder, Path) and (folder / path).exists():
            return self.model_copy(update={"name": prefix + str((folder / path).resolve())})
        return self

    def is_same_model(self, other: ModelRecord) -> bool:
        """Tell whether two records have the same canary output, whatever their names."""
        return not outputs_differ(self.probe, other.probe)


class Loaded(NamedTuple):
    """A loaded model with its record. It may be passed wherever a model is named, so that it is not loaded again."""

    model: Model
    record: ModelRecord


# A name or a path; a torch module with its transform; or a function from a list of images or texts to a matrix.
type ModelSource = PathLike | tuple[Callable[..., Any], Callable[..., Any]] | Callable[[list[Any]], ArrayLike] | Loaded


def _split_local(name: str, must_exist: bool = True) -> tuple[str, str]:
    """Split a model's name into a prefix and a local path. The path is empty if the name has none."""
    if name.startswith("torchvision/"):
        prefix, colon, path = name.partition(":")
        return prefix + colon, path
    if name.startswith(OUTPUTS_OF):
        prefix, path = _split_local(name.removeprefix(OUTPUTS_OF), must_exist)
        return OUTPUTS_OF + prefix, path
    return ("", name) if not must_exist or os.path.exists(name) else (name, "")


def load_recorded(model: Any, role: Role, device: str | None, modality: Modality = "image") -> Loaded:
    """Load a model, and make the record by which an index or a gate will recognize it."""
    if isinstance(model, Loaded):
        return model
    name = None
    if isinstance(model, str | os.PathLike):
        model = os.fspath(model)
        prefix, path = _split_local(model)
        name = prefix + (os.path.abspath(path) if path else "")
    with process.loading():
        from .loaders.load_model import load_model

        loaded, canary = load_model(model, role, device, modality)
    record = ModelRecord(
        name=name,
        preprocessing=loaded.preprocessing,
        pooling=loaded.pooling,
        probe=canary.tolist(),
        modality=loaded.modality,
    )
    loaded.load_on = partial(_load_on_worker, record, name or model, role)
    return Loaded(loaded, record)


def _load_on_worker(record: ModelRecord, model: Any, role: Role, device: str) -> Model:
    return load_verified(record, model, role, device).model


def modality_of(model: Any) -> Modality | None:
    """Tell whether a model reads images or texts, or None if that does not show without loading it."""
    if isinstance(model, Loaded):
        return model.record.modality
    if not isinstance(model, str | os.PathLike) or os.fspath(model).startswith(("torchvision/", OUTPUTS_OF)):
        return None
    return "text" if hub.is_text_folder(hub.model_folder(os.fspath(model))) else "image"


def check_modality(reader: Model | ModelRecord, role: str, items: Items) -> None:
    """Refuse texts for a model that reads images, and images for one that reads texts."""
    if reader.modality != items.modality:
        raise InputError(
            f"The {role} reads {reader.modality}s, but {items.name} holds {items.modality}s. "
            f"Give {reader.modality}s, or use an index and models for {items.modality}s."
        )


def load_verified(record: ModelRecord, model: Any, role: Role, device: str | None) -> Loaded:
    """Load the recorded model, or `model` in its place, and refuse it unless its canary output is the recorded one."""
    if model is None and record.name is None:
        way = "Index.open(path, embedder=...), and that as a gate's index=" if role == "embedder" else "Gate.load"
        raise InputError(f"The {role} was passed in Python, so it cannot be loaded by name. Pass it to {way}.")
    loaded, current = load_recorded(record.name if model is None else model, role, device, record.modality)
    if not record.is_same_model(current):
        owner, remedy = (
            ("index", "build a new index at another path") if role == "embedder" else ("gate", "calibrate again")
        )
        cause = (
            f"The weights or the preprocessing of {record.title} have changed since this {owner} was made"
            if current.name == record.name
            else f"This {owner} was made with the {role} {record.title}, and {current.title} gives other outputs"
        )
        raise InputError(f"{cause}. Use the original {role}, or {remedy}.")
    return Loaded(loaded, current)
