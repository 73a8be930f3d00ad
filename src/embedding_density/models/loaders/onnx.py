"""Loading an image classifier from an .onnx file, with a preprocessor_config.json beside it."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Floats
from ...errors import InputError, require_extra
from ..input_shape import fit_transform
from ..model import Model
from .hub import config_beside, names_in_config, other_task_in_config
from .preprocessing import read_preprocessing

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_ULTRALYTICS_TASKS = {"detect": "detection", "obb": "detection", "segment": "segmentation", "pose": "pose estimation"}


def load(file: Path, on_cuda: bool, recorded: str | None) -> Model:
    """Open the file in ONNX Runtime. It may take channels first or last, and a fixed batch size is padded to."""
    with require_extra("onnx", "An .onnx classifier"):
        import onnxruntime
    if not file.is_file():
        raise InputError("the file does not exist")
    settings = config_beside(file)
    transform, description, _ = read_preprocessing(file.parent, recorded, model_type=settings.get("model_type"))
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Its idle threads would otherwise spin on the cores that the embedder needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    wanted = ["CUDAExecutionProvider"] * on_cuda + ["CPUExecutionProvider"]
    providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
    session = onnxruntime.InferenceSession(file, options, providers=providers)
    pixels, *others = session.get_inputs()
    if others or len(pixels.shape) != 4 or pixels.type not in _INPUT_TYPES:
        raise InputError("it must take one input: a batch of images as floating-point numbers")
    outputs = [output.name for output in session.get_outputs()]
    output = "logits" if "logits" in outputs else outputs[0]
    fixed_batch = pixels.shape[0] if isinstance(pixels.shape[0], int) else None
    shape = [size if isinstance(size, int) else None for size in pixels.shape[1:]]
    channels_last = shape[2] in (1, 3) and shape[0] not in (1, 3)
    transform, description = fit_transform(transform, description, [shape[2], *shape[:2]] if channels_last else shape)

    def run(inputs: Sequence[Any]) -> Floats:
        batch: Floats = np.stack(inputs).astype(_INPUT_TYPES[pixels.type])
        batch = batch.transpose(0, 2, 3, 1) if channels_last else batch
        step = fixed_batch or len(batch)
        padded = [
            np.resize(batch[start : start + step], (step, *batch.shape[1:])) for start in range(0, len(batch), step)
        ]
        return np.concatenate([session.run([output], {pixels.name: part})[0] for part in padded])[: len(batch)]

    metadata = session.get_modelmeta().custom_metadata_map
    names = names_in_config(settings) or _names_in_metadata(metadata)
    task = other_task_in_config(settings) or _ULTRALYTICS_TASKS.get(metadata.get("task", ""))
    return Model(lambda image: transform(image).numpy(), run, description, class_names=names, other_task=task)


def _names_in_metadata(metadata: dict[str, str]) -> list[str] | None:
    """Read the class names that Ultralytics writes into the file, as the text of a dictionary by class number."""
    with suppress(KeyError, ValueError, SyntaxError, TypeError):
        return names_in_config({"id2label": ast.literal_eval(metadata["names"])})
    return None
