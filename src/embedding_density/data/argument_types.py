"""Type aliases for the data arguments of public calls: sources, labels, ids and groups."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, Protocol

from numpy.typing import ArrayLike
from PIL import Image

from .contents import Text
from .items import Items
from .storage.atomic import PathLike


class Dataset(Protocol):
    """A torch or Hugging Face Dataset, or a data frame."""

    def __len__(self) -> int: ...

    def __getitem__(self, key: Any, /) -> Any: ...


type Item = PathLike | Image.Image | bytes | BinaryIO | Text
# A folder, a file or shards; items in memory, or a DataLoader; an array of pixels; or a matrix of embeddings.
type ItemSource = Item | Iterable[Item | ArrayLike] | Dataset | ArrayLike | Items
# One value for each item: in their order, or by id.
type ItemValues = ArrayLike | Iterable[str | int | None] | Mapping[str, str | int]
# One name for each item, or a regular expression that finds it in the item's id.
type GroupNames = ItemValues | str | re.Pattern[str]
