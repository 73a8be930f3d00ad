"""What an index or a gate remembers of a model, and finding that model again."""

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
    """A classifier's outputs for further inputs, by their names. The made-up images have this `size`."""

    size: tuple[int, int]
    outputs: dict[str, list[float]]


class ModelRecord(BaseModel, frozen=True):
    """`name` is None for a model that was passed in Python. A name's local path is absolute."""

    name: str | None
    relative_name: str | None = None
    preprocessing: str
    pooling: str | None = None
    probe: list[float]
    modality: Modality = "image"
    more_probes: ExtraCanaries | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """Format 1 took every GoogLeNet and Inception file to follow the published weights, without saying so."""
        if not isinstance(fields, dict) or "transform_input" in fields.get("preprocessing", ""):
            return fields
        names = {key: fields[key] for key in ("name", "relative_name") if fields.get(key)}
        return fields | {key: _RESCALING_FILE.sub(r"\1.IMAGENET1K_V1:", name) for key, name in names.items()}

    @property
    def title(self) -> str:
        return self.name or "a model passed in Python"

    def relative_to_folder(self, folder: PathOrS3) -> Self:
        """With a second name, which holds when the model moves together with `folder`."""
        prefix, path = _split_local(self.name or "")
        relative = prefix + relative_to(path, folder) if path and isinstance(folder, Path) else None
        return self.model_copy(update={"relative_name": relative})

    def resolved_from(self, folder: PathOrS3) -> Self:
        prefix, path = _split_local(self.relative_name or "", must_exist=False)
        if path and isinstance(folder, Path) and (folder / path).exists():
            return self.model_copy(update={"name": prefix + str((folder / path).resolve())})
        return self

    def is_same_model(self, other: ModelRecord) -> bool:
        return not outputs_differ(self.probe, other.probe)


class Loaded(NamedTuple):
    """May be passed wherever a model is named, so that it is not loaded again."""

    model: Model
    record: ModelRecord


# A name or a path; a torch module with its transform; or a function from a list of images or texts to a matrix.
type ModelSource = PathLike | tuple[Callable[..., Any], Callable[..., Any]] | Callable[[list[Any]], ArrayLike] | Loaded


def _split_local(name: str, must_exist: bool = True) -> tuple[str, str]:
    """A name's local path, if it has one, and what stands before it."""
    if name.startswith("torchvision/"):
        prefix, colon, path = name.partition(":")
        return prefix + colon, path
    if name.startswith(OUTPUTS_OF):
        prefix, path = _split_local(name.removeprefix(OUTPUTS_OF), must_exist)
        return OUTPUTS_OF + prefix, path
    return ("", name) if not must_exist or os.path.exists(name) else (name, "")


def load_recorded(model: Any, role: Role, device: str | None, modality: Modality = "image") -> Loaded:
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
    """What a model reads, if that shows without loading it."""
    if isinstance(model, Loaded):
        return model.record.modality
    if not isinstance(model, str | os.PathLike) or os.fspath(model).startswith(("torchvision/", OUTPUTS_OF)):
        return None
    return "text" if hub.is_text_folder(hub.model_folder(os.fspath(model))) else "image"


def check_modality(reader: Model | ModelRecord, role: str, items: Items) -> None:
    if reader.modality != items.modality:
        raise InputError(
            f"The {role} reads {reader.modality}s, but {items.name} holds {items.modality}s. "
            f"Give {reader.modality}s, or use an index and models for {items.modality}s."
        )


def load_verified(record: ModelRecord, model: Any, role: Role, device: str | None) -> Loaded:
    """The recorded model, or `model` in its place, provided that it gives the same output."""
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
