"""Finding or downloading a Hugging Face model's files, and reading its config. A cached model needs no network."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...errors import InputError, UnavailableError, first_line
from ..model import Role
from ..names import ModelName

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_SMALL_FILES = ("*.json", "vocab.txt", "merges.txt", "*.model")
_MAX_TIMEOUT_SECONDS = 86_400
_LOG_IN = "and log in with `hf auth login` or set HF_TOKEN."
_KINDS = (
    "a Hugging Face id such as facebook/dinov2-small, a model's folder, torchvision/NAME[:FILE], timm/NAME:FILE, "
    "an .onnx or .pt2 file, or FILE.py:NAME"
)


def model_folder(name: str | ModelName, role: Role = "classifier") -> Path:
    """Find a model's folder: a local one, or else the Hub's cached one, downloading what is missing."""
    name = ModelName.parse(name) if isinstance(name, str) else name
    if name.path:
        if not os.path.isdir(name.path):
            raise InputError(f"There is no model folder at {name.path}. Give {_KINDS}.")
        return Path(name.path)
    folder = _find_in_cache(name) or _download(name)
    if role == "embedder" and is_text_folder(folder) and not _has_its_modules(name, folder):
        folder = _download(name)
        _cache_absence(name, "modules.json")
    return folder


def _has_its_modules(name: ModelName, folder: Path) -> bool:
    """Tell whether the cache has a text embedder's pooling and settings, or knows that there are none.

    transformers leaves them out when it caches a model, and without them another embedder would run.
    """
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    if not (folder / "modules.json").exists():
        return try_to_load_from_cache(name.key, "modules.json", revision=name.revision) is _CACHED_NO_EXIST
    with suppress(ValueError, KeyError, TypeError):
        modules = json.loads((folder / "modules.json").read_bytes())
        # A normalizing step has no files.
        return all((folder / each["path"]).exists() or each["type"].endswith("Normalize") for each in modules)
    return False


def _cache_absence(name: ModelName, file: str) -> None:
    """Ask the Hub for a file, so that the cache remembers if there is none, and the next load needs no network."""
    from huggingface_hub import errors, hf_hub_download

    with _translate_hub_errors(name), suppress(errors.RemoteEntryNotFoundError):
        hf_hub_download(name.key, file, revision=name.revision)


def _has_weights(folder: Path) -> bool:
    """Tell whether a folder has a weights file, or every shard of one."""
    for listing in folder.glob("*.index.json"):
        if all((folder / shard).exists() for shard in read_json(listing).get("weight_map", {}).values()):
            return True
    return (folder / "model.safetensors").exists() or (folder / "pytorch_model.bin").exists()


def _find_in_cache(name: ModelName) -> Path | None:
    """Find a model's cached folder, if that has its weights and its preprocessing."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name.key, "config.json", revision=name.revision)
    except ValueError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_preprocessing = is_timm_folder(folder) or any(folder.glob("*processor_config.json")) or is_text_folder(folder)
    return folder if has_preprocessing and _has_weights(folder) else None


def _download(name: ModelName) -> Path:
    """Download a model's settings, tokenizer and weights, as safetensors if it has them."""
    from huggingface_hub import snapshot_download

    with _translate_hub_errors(name):
        for weights in _WEIGHT_PATTERNS:
            patterns = [*_SMALL_FILES, weights, f"[0-9]_*/{weights}"]
            folder = Path(snapshot_download(name.key, revision=name.revision, allow_patterns=patterns))
            if _has_weights(folder):
                return folder
    raise InputError(f"The model {name.key!r} has no PyTorch weights. Give {_KINDS}.")


@contextmanager
def _translate_hub_errors(name: ModelName) -> Iterator[None]:
    """Turn a failed request to the Hub into a message that names the cause and the remedy."""
    from huggingface_hub import constants, errors

    # Users write a huge number for "no limit", and the client's wait for a connection overflows on it.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        yield
    except Exception as error:  # from the Hub's client, its HTTP library or the disk
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        at = f" at revision {name.revision}" if name.revision else ""
        failed = f"Cannot find or download the model {name.key!r}{at} ({first_line(cause)})."
        if isinstance(cause, errors.GatedRepoError):
            raise InputError(
                f"The model {name.key!r} is gated. Ask for access at https://huggingface.co/{name.key}, {_LOG_IN}"
            ) from error
        if status == 401:
            raise InputError(f"{failed} Check its name. If it is private, get access to it, {_LOG_IN}") from error
        if status in (400, 403, 404) or isinstance(cause, errors.HFValidationError):
            raise InputError(f"{failed} Give {_KINDS}.") from error
        raise UnavailableError(f"{failed} Check its name and the connection, or give a model's folder.") from error


def read_json(path: Path) -> dict[str, Any]:
    """Read a model's JSON settings, or raise `InputError`."""
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Save the model again.") from error


def config_beside(file: Path) -> dict[str, Any]:
    """Read the config.json in a model file's folder, which may name its classes. Without one, give no settings."""
    config = file.with_name("config.json")
    return read_json(config) if config.exists() else {}


def is_timm_folder(folder: Path) -> bool:
    return "architecture" in read_json(folder / "config.json")


def is_text_folder(folder: Path) -> bool:
    """Tell whether a model reads text. One that also has an image processor, such as CLIP, is used for images."""
    has_tokenizer = any((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json", "vocab.txt"))
    return has_tokenizer and not any(folder.glob("*processor_config.json"))


def names_in_config(config: dict[str, Any]) -> list[str] | None:
    """Read the class names from a config.json, unless they are the placeholders that transformers makes up."""
    names = config.get("id2label") or config.get("label_names")
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    return None if not names or names[0] == "LABEL_0" else [str(name) for name in names]


def other_task_in_config(config: dict[str, Any]) -> str | None:
    """Name the task that a head was trained for, or give None if that is to pick one class."""
    outputs, task = len(config.get("id2label") or ()) or 2, config.get("problem_type")
    # transformers trains a single output as a regression, unless told otherwise.
    if task == "regression" or (task is None and outputs == 1):
        return "regression"
    return "several labels at once" if task == "multi_label_classification" and outputs > 1 else None
