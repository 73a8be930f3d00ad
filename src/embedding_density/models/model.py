"""What every kind of model becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from PIL import Image

from ..arrays import Floats

Role = Literal["embedder", "classifier"]
# Before a classifier's name: its outputs serve as the embedding, as the paper has it for MobileNet-V2.
OUTPUTS_OF = "outputs:"


@dataclass
class Model:
    """`prepare` turns one image into the model's input, and `run` a batch of those into a matrix."""

    prepare: Callable[[Image.Image], Any]
    run: Callable[[Sequence[Any]], Floats]
    preprocessing: str
    pooling: str | None = None
    resizes_to: int | None = None
    class_names: list[str] | None = None
    # Whether several threads may each call `run`, on one core each.
    streams: bool = False
    batch_size: int = 16
    # For a torch model: the way to its features and gradients.
    network: "Network | None" = None


@dataclass
class Network:
    """A torch module as its library gives it, before it is placed on a device."""

    module: Any
    transform: Callable[[Image.Image], Any]
    preprocessing: str
    forward: Callable[[Any, Any], Any] = lambda module, pixels: module(pixels)
    pooling: str | None = None
    resizes_to: int | None = None
    class_names: list[str] | None = None
