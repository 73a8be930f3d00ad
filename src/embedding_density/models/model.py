"""What every kind of model becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..arrays import Floats
from ..data.contents import Modality

type Role = Literal["embedder", "classifier"]
# Before a classifier's name: its outputs serve as the embedding, as the paper has it for MobileNet-V2.
OUTPUTS_OF = "outputs:"


@dataclass
class Model:
    """`prepare` turns one image or text into the model's input, and `run` a batch of those into a matrix."""

    prepare: Callable[[Any], Any]
    run: Callable[[Sequence[Any]], Floats]
    preprocessing: str
    pooling: str | None = None
    resizes_to: int | None = None
    class_names: list[str] | None = None
    # Whether several threads may each call `run`, on one core each.
    is_thread_safe: bool = False
    batch_size: int = 16
    # For a torch model: the way to its features and gradients.
    network: Network | None = None
    modality: Modality = "image"
    # What its head was trained for, if that is not to pick one class.
    other_task: str | None = None
    # Loads the same model on a device of another machine. It can be pickled.
    load_on: Callable[[str], Model] | None = None


@dataclass
class Network:
    """A torch module as its library gives it, before it is placed on a device."""

    module: Any
    transform: Callable[[Any], Any]
    preprocessing: str
    forward: Callable[[Any, Any], Any] = lambda module, pixels: module(pixels)
    pooling: str | None = None
    resizes_to: int | None = None
    class_names: list[str] | None = None
    other_task: str | None = None
    needs_gradients: bool = False
    # Only a network that reads text has one: it makes one row of the outputs for a text's windows.
    combine: Callable[[Floats], Floats] | None = None


@dataclass
class Batch:
    """The result of running models on the items at `positions`.

    `problems` says, by position, why an item could not be read. `digests` and each matrix of `outputs` have one row
    for each of the other items.
    """

    positions: Sequence[int]
    problems: dict[int, str] = field(default_factory=dict)
    digests: list[bytes] = field(default_factory=list)
    outputs: dict[str, Floats] = field(default_factory=dict)

    @property
    def readable(self) -> list[int]:
        """The positions of the items that were read."""
        return [position for position in self.positions if position not in self.problems]
