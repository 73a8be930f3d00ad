"""Putting a torch network on a device, and running it in batches that fit the device's memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ..arrays import Floats
from ..errors import InputError, UnavailableError, is_out_of_memory
from .canary import prepare_canary
from .device import device_lock, spare_memory
from .model import Model, Network
from .text_windows import run_windows

# As in DINOv2 at 224 pixels. It turns a batch size for images into one for tokens.
TOKENS_PER_IMAGE = 257
_VALUES_PER_IMAGE = 3 * 224 * 224
_TEXT_BATCH_SIZE, _MAX_SMALL_IMAGE_BATCH = 512, 32
# A first guess at an image's activations on a GPU. If it is too low, the batch is halved.
_BYTES_PER_IMAGE = 64 << 20


def to_device(network: Network, device: torch.device) -> Model:
    """Move a network to a device, and wrap it as a `Model` with a batch size that suits that device."""
    forward = _Forward(network, device)
    size = image_batch_size(device, forward.dtype)

    def run_images(inputs: Sequence[Any]) -> Floats:
        if len({pixels.shape for pixels in inputs}) > 1:
            return np.concatenate([run_images([pixels]) for pixels in inputs])
        return forward(torch.stack(list(map(torch.as_tensor, inputs))))

    combine = network.combine
    return Model(
        network.transform,
        partial(run_windows, forward, combine, size * TOKENS_PER_IMAGE) if combine else run_images,
        network.preprocessing,
        network.pooling,
        network.resizes_to,
        network.class_names,
        is_thread_safe=True,
        batch_size=_TEXT_BATCH_SIZE if combine else size,
        network=network,
        modality="text" if combine else "image",
        other_task=network.other_task,
        revision=network.revision,
    )


def image_batch_size(device: torch.device, dtype: torch.dtype) -> int:
    """Choose how many images go in a batch: by the cache on a CPU, and by the free memory on a GPU."""
    if device.type == "cpu":
        # Few, so that a layer's activations stay in the core's cache.
        return max(1, 8 // dtype.itemsize)
    return int(np.clip(spare_memory(device) // _BYTES_PER_IMAGE, 1, 128))


def scale_batch_size(model: Model) -> Model:
    """Raise the batch size for a model with small inputs, to amortize Python's overhead."""
    if model.network is None or model.modality != "image":
        return model
    times = _VALUES_PER_IMAGE // math.prod(prepare_canary(model).shape)
    return replace(model, batch_size=max(model.batch_size, min(times * model.batch_size, _MAX_SMALL_IMAGE_BATCH)))


class _Forward:
    """Runs the forward pass on a batch in main memory, and brings the outputs back.

    A batch that runs out of memory is halved, and later ones keep to that size. Several threads may call it. On a GPU
    they take turns, and each copies its batch over while another's runs.
    """

    def __init__(self, network: Network, device: torch.device) -> None:
        self._forward, self._device, self._needs_gradients = network.forward, device, network.needs_gradients
        with device_lock(device):
            self._module = network.module.eval().to(device)
        weights = self._module.parameters()
        self.dtype = next((weight.dtype for weight in weights if weight.is_floating_point()), torch.float32)
        self._max_values = 1 << 62

    def __call__(self, batch: torch.Tensor) -> Floats:
        batch = batch.to(self.dtype) if batch.is_floating_point() or batch.ndim > 2 else batch
        values_per_item = max(1, batch[0].numel())
        while True:
            size = max(1, min(len(batch), self._max_values // values_per_item))
            try:
                return np.concatenate([self._run(part) for part in batch.split(size)])
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            if size == 1:
                raise UnavailableError(
                    f'One item does not fit the memory of {self._device}. Free some, or use `device="cpu"`.'
                )
            self._max_values = size // 2 * values_per_item

    def _run(self, batch: torch.Tensor) -> Floats:
        if self._device.type == "cuda":
            with torch.cuda.stream(transfer := torch.cuda.Stream(self._device)):
                batch = batch.pin_memory().to(self._device, non_blocking=True)
            transfer.synchronize()
        with device_lock(self._device), torch.inference_mode(not self._needs_gradients):
            output = self._forward(self._module, batch.to(self._device))
            output = getattr(output, "logits", output)
            if output.ndim == 2 and len(output) != len(batch):  # as when x.view(-1, 784) meets three channels
                raise InputError(f"The model gave {len(output)} rows for {len(batch)}. It must give one for each item.")
            output = output.float().reshape(len(batch), -1).cpu()
        return output.numpy()
