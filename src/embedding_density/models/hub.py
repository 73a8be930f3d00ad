"""Finding a Hugging Face model's files, with no network if they are cached."""

import json
import os
from pathlib import Path
from typing import Any

from ..errors import InputError, first_line

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_SMALL_FILES = ("*.json", "vocab.txt", "merges.txt", "*.model")
_KINDS = "a Hugging Face id such as facebook/dinov2-small, a model's folder, torchvision/NAME or an .onnx file"


def model_folder(name: str) -> Path:
    if os.path.isdir(name):
        return Path(name)
    if os.path.exists(name) or os.path.isabs(name) or name.startswith("."):
        raise InputError(f"There is no model folder at {name}. Give {_KINDS}.")
    return _cached(name) or _download(name)


def _has_weights(folder: Path) -> bool:
    for listing in folder.glob("*.index.json"):
        if all((folder / shard).exists() for shard in read_json(listing).get("weight_map", {}).values()):
            return True
    return (folder / "model.safetensors").exists() or (folder / "pytorch_model.bin").exists()


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    has_preprocessing = is_timm_folder(folder) or any(folder.glob("*processor_config.json")) or is_text_folder(folder)
    return folder if has_preprocessing and _has_weights(folder) else None


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        for weights in _WEIGHT_PATTERNS:
            folder = Path(snapshot_download(name, allow_patterns=[*_SMALL_FILES, weights, f"[0-9]_*/{weights}"]))
            if _has_weights(folder):
                return folder
    except Exception as error:  # from the Hub's client, its HTTP library or the disk
        raise InputError(f"Cannot find or download the model {name!r} ({first_line(error)}). Give {_KINDS}.") from error
    raise InputError(f"The model {name!r} has no PyTorch weights. Give {_KINDS}.")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Save the model again.") from error


def is_timm_folder(folder: Path) -> bool:
    return "architecture" in read_json(folder / "config.json")


def is_text_folder(folder: Path) -> bool:
    """A model that has a tokenizer and an image processor, such as CLIP, is used for images."""
    has_tokenizer = any((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json", "vocab.txt"))
    return has_tokenizer and not any(folder.glob("*processor_config.json"))


def names_in_config(config: dict[str, Any]) -> list[str] | None:
    """Class names from a config.json, unless they are the placeholders that transformers makes up."""
    names = config.get("id2label") or config.get("label_names")
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    return None if not names or names[0] == "LABEL_0" else [str(name) for name in names]
