"""Recording which model made an index or a gate, and loading it again, verified by its canary output."""

import os
from collections.abc import Callable
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from numpy.typing import ArrayLike
from pydantic import BaseModel

from .. import process
from ..data.contents import Modality
from ..data.items import Items
from ..data.storage.atomic import PathLike, relative_to
from ..data.storage.paths import PathOrS3
from ..errors import InputError
from .canary import outputs_differ
from .loaders import hub
from .model import Input, LoadOptions, Model, Role
from .names import ModelName

DEFAULT_EMBEDDERS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
# The embedder's name for the cheapest one that keeps most of the coverage. An index records what it stood for.
FAST = "fast"
_FAST_MODEL, _FAST_SIZE = "facebook/dinov2-small", 168
_MIN_SIZE, _MAX_SIZE = 28, 1024


class ModelChanged(InputError):
    """A model loads, but is not the one that a gate or an index was made with."""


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
    modality: Input = "image"
    more_probes: ExtraCanaries | None = None
    # The commit that a Hub model's files are from. Format 1 has none.
    revision: str | None = None
    # What the user had a text embedder put before each text.
    prompt: str | None = None
    # An embedder's input size in pixels, if that is not its own.
    size: int | None = None
    # Whether an embedder is quantized. Its `probe` is from before that.
    int8: bool = False

    @property
    def short_title(self) -> str:
        return self.name or "a model passed in Python"

    @property
    def title(self) -> str:
        """The model's name in messages, with what sets it apart from others of that name."""
        return self.short_title + (f" at {self.size} pixels" if self.size else "") + " in int8" * self.int8

    @property
    def source_modality(self) -> Modality | None:
        """Whether the model reads images or texts, or None if it reads embeddings."""
        return None if self.modality == "embedding" else self.modality

    @property
    def is_own_code(self) -> bool:
        """Whether the model is the user's code, which a record never runs: the user must give it again."""
        return self.name is None or ModelName.parse(self.name).format == "code"

    def relative_to_folder(self, folder: PathOrS3) -> Self:
        """Copy the record with a `relative_name`, which still holds when the model moves together with `folder`."""
        name, relative = self.name and ModelName.parse(self.name), None
        if name and name.path and isinstance(folder, Path):
            relative = str(name.at(relative_to(name.path, folder)))
        return self.model_copy(update={"relative_name": relative})

    def resolved_from(self, folder: PathOrS3) -> Self:
        """Copy the record with `name` set to where `relative_name` leads from `folder`, if a model is there."""
        name = ModelName.parse(self.relative_name or "", is_local=True)
        if name.path and isinstance(folder, Path) and (folder / name.path).exists():
            return self.model_copy(update={"name": str(name.at(str((folder / name.path).resolve())))})
        return self

    def is_same_model(self, other: ModelRecord) -> bool:
        """Tell whether two records have the same canary output and quantization, whatever their names."""
        return self.int8 == other.int8 and not outputs_differ(self.probe, other.probe)


class Loaded(NamedTuple):
    """A loaded model with its record. It may be passed wherever a model is named, so that it is not loaded again."""

    model: Model
    record: ModelRecord


class Estimator(Protocol):
    """A fitted scikit-learn classifier or pipeline."""

    def predict(self, items: Any, /) -> Any: ...


# A name or a path; a torch module with its transform; a function from a list of images or texts to a matrix; or a
# scikit-learn classifier.
type ModelSource = (
    PathLike | tuple[Callable[..., Any], Callable[..., Any]] | Callable[[list[Any]], ArrayLike] | Estimator | Loaded
)


def load_recorded(model: Any, role: Role, device: str | None, options: LoadOptions | None = None) -> Loaded:
    """Load a model, and make the record by which an index or a gate will recognize it."""
    if isinstance(model, Loaded):
        return model
    options, name = options or LoadOptions(), None
    if role == "embedder" and _is_fast(model):
        model, options = _resolve_fast(options)
    _check_size(options.size)
    if isinstance(model, str | os.PathLike):
        model = ModelName.parse(os.fspath(model))
        name = str(model.at(os.path.abspath(model.path)) if model.path else model)
    with process.loading():
        from .loaders.load_model import load_model

        loaded, canary = load_model(model, role, device, options)
    if options.prompt and not (loaded.network and loaded.network.combine):
        raise InputError("`embedder_prompt` is only for a sentence-transformers model. Leave it out.")
    record = ModelRecord(
        name=name,
        preprocessing=loaded.preprocessing,
        pooling=loaded.pooling,
        probe=canary.tolist(),
        modality=loaded.modality,
        revision=loaded.revision,
        prompt=options.prompt,
        size=options.size,
        int8=options.int8,
    )
    loaded.canary = record.probe
    as_loaded = record.model_copy(update={"preprocessing": options.preprocessing or record.preprocessing})
    loaded.load_on = partial(_load_on_worker, as_loaded, name or model, role)
    return Loaded(loaded, record)


def _is_fast(model: Any) -> bool:
    """Tell whether a model is named `FAST`. A model's folder of that name comes first."""
    return isinstance(model, str) and model == FAST and not Path(FAST, "config.json").exists()


def _resolve_fast(options: LoadOptions) -> tuple[str, LoadOptions]:
    """Give the model and the options that `FAST` stands for. For texts, that is the default."""
    if options.modality == "text":
        return DEFAULT_EMBEDDERS["text"], options
    return _FAST_MODEL, options._replace(size=_FAST_SIZE if options.size is None else options.size, int8=True)


def _check_size(size: int | None) -> None:
    if size is not None and not (isinstance(size, Integral) and _MIN_SIZE <= size <= _MAX_SIZE):
        raise InputError(f"`embedder_size` must be from {_MIN_SIZE} to {_MAX_SIZE:,} whole pixels, not {size!r}.")


def _load_on_worker(record: ModelRecord, model: Any, role: Role, device: str) -> Model:
    return load_verified(record, model, role, device).model


def modality_of(model: Any) -> Modality | None:
    """Tell whether a model reads images or texts, or None if that does not show without loading it."""
    if isinstance(model, Loaded):
        return model.record.source_modality
    name = ModelName.parse(os.fspath(model)) if isinstance(model, str | os.PathLike) else None
    if not name or name.format == "code" or _is_fast(model):
        return None
    return "text" if name.format in ("hub", "folder") and hub.is_text_folder(hub.model_folder(name)) else "image"


def describe_model(record: ModelRecord | None, role: Role) -> dict[str, Any]:
    """Give a model's name, revision and preprocessing for `info`, under keys that begin with its role."""
    names = ("revision", "preprocessing", *(("size", "int8") if role == "embedder" else ()))
    return {role: record and record.short_title, **{f"{role}_{name}": getattr(record, name, None) for name in names}}


def check_modality(reader: Model | ModelRecord, role: str, items: Items) -> None:
    """Refuse texts for a model that reads images, and images for one that reads texts."""
    if reader.modality not in (items.modality, "embedding"):
        raise InputError(
            f"The {role} reads {reader.modality}s, but {items.name} holds {items.modality}s. "
            f"Give {reader.modality}s, or use an index and models for {items.modality}s."
        )


def load_verified(record: ModelRecord, model: Any, role: Role, device: str | None, size: int | None = None) -> Loaded:
    """Load the recorded model, or `model` in its place, and refuse it unless its canary output is the recorded one.

    `size` is the input size that the user asks for, if any.
    """
    owner = "index" if role == "embedder" else "gate"
    if model is None and record.name is None:
        raise InputError(f"The {role} was passed in Python, so it cannot be loaded by name. Pass it as `{role}`.")
    if model is None and record.is_own_code:
        raise InputError(
            f'The {role} is your own code, which no {owner} runs by itself. Name it again: `{role}="{record.name}"`'
        )
    model = record.name if model is None else model
    revision = record.revision if isinstance(model, str) and model == record.name else None
    size = record.size if size is None else size
    options = LoadOptions(record.modality, revision, record.prompt, record.preprocessing, size, record.int8)
    loaded, current = load_recorded(model, role, device, options)
    if not record.is_same_model(current):
        remedy = "build a new index at another path" if role == "embedder" else "calibrate again"
        cause = (
            f"The weights or the preprocessing of {record.title} have changed since this {owner} was made"
            if current.title == record.title
            else f"This {owner} was made with the {role} {record.title}, and {current.title} gives other outputs"
        )
        raise ModelChanged(f"{cause}. Use the original {role}, or {remedy}.")
    return Loaded(loaded, current)
