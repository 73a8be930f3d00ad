"""The types that all model formats have in common: `Network` and `Model`, and a run's `Task` and `Batch`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import RLock
from typing import Any, Literal, NamedTuple

from ..arrays import Floats
from ..data.contents import Modality
from ..data.images.bit_depth import PixelRanges

type Role = Literal["embedder", "classifier"]
# What a model reads. Only a scikit-learn classifier can read embeddings.
type Input = Modality | Literal["embedding"]


@dataclass
class Model:
    """An embedder or a classifier that is ready to run, whatever its format.

    `prepare` turns one image or text into the model's input, and `run` turns a batch of those into a matrix.
    `preprocessing` and `pooling` are descriptions, for the model's record.
    """

    prepare: Callable[[Any], Any]
    run: Callable[[Sequence[Any]], Floats]
    preprocessing: str
    pooling: str | None = None
    # The side, in pixels, that an embedder resizes images to. Much larger images are shrunk first.
    resizes_to: int | None = None
    class_names: list[str] | None = None
    # Whether several worker threads may call `run` at once, on one core each.
    is_thread_safe: bool = False
    batch_size: int = 16
    # The torch module behind it, for callers that need features or gradients.
    network: Network | None = None
    modality: Input = "image"
    # What its head was trained for, if that is not to pick one class.
    other_task: str | None = None
    # Loads the same model on a device of another machine. It can be pickled.
    load_on: Callable[[str], Model] | None = None
    # The commit that a Hub model's files are from.
    revision: str | None = None
    # Its output for the canary, or nothing if it fails on that.
    canary: Sequence[float] = ()
    # By an index's fingerprint, how this classifier also gives that index's embeddings, if it does.
    shared: dict[str, SharedNetwork | None] = field(default_factory=dict)
    # Held around `run` unless the model is thread-safe, since several callers may share it.
    lock: RLock = field(default_factory=RLock)


@dataclass
class Network:
    """A torch module with its preprocessing, as a loader returns it, before `to_device` makes it a `Model`."""

    module: Any
    transform: Callable[[Any], Any]
    preprocessing: str
    forward: Callable[[Any, Any], Any] = lambda module, pixels: module(pixels)
    pooling: str | None = None
    resizes_to: int | None = None
    class_names: list[str] | None = None
    other_task: str | None = None
    needs_gradients: bool = False
    revision: str | None = None
    # Only for text: combines the outputs for one text's windows into one row.
    combine: Callable[[Floats], Floats] | None = None


class SharedNetwork(NamedTuple):
    """A model whose output has both a classifier's `logits` and an index's `embedding`, in these columns."""

    model: Model
    logits: slice
    embedding: slice


class LoadOptions(NamedTuple):
    """What a model's name leaves open.

    Attributes:
        modality: What a function or a module is taken to read. A named model says that itself.
        revision: The Hub's commit, unless the name has a revision.
        prompt: What a text embedder puts before each text, in place of its own default.
        preprocessing: The description that a stored gate or index has, if the model is loaded for one.
        size: The side, in pixels, of the images that an embedder gets, in place of its own.
        int8: Whether to quantize an embedder's linear layers.
    """

    modality: Input = "image"
    revision: str | None = None
    prompt: str | None = None
    preprocessing: str | None = None
    size: int | None = None
    int8: bool = False


class Task(NamedTuple):
    """Some items to run models on. `contents` is indexed by position, and may hold others too."""

    contents: Any
    positions: Sequence[int]
    pixel_ranges: PixelRanges
    batch_size: int | None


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
