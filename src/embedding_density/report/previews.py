"""Previews: what a page shows of an item, as a picture, the start of a text, or the reason why it has neither."""

import base64
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..data.contents import Content, Text, fetch, storable_text
from ..data.images.decode import THUMBNAIL_SIDE, Unreadable, describe_error, thumbnail
from ..errors import InputError
from ..index.base_set import BaseSet

# A preview of a text has this many characters for each pixel of a picture's side.
_CHARACTERS_PER_PIXEL = 4
# The side of a picture that fills much of a screen.
LARGE_SIDE = 1200


class Preview(NamedTuple):
    """At most one field is set. None is, for an item that is only an embedding."""

    jpeg: bytes | None = None
    text: str | None = None
    problem: str | None = None

    def to_json(self) -> dict[str, str]:
        """Convert it to what the pages' scripts draw."""
        image = self.jpeg and f"data:image/jpeg;base64,{base64.b64encode(self.jpeg).decode()}"
        return {
            name: value for name, value in {"image": image, "text": self.text, "problem": self.problem}.items() if value
        }


def make_preview(content: Content | None, side: int = THUMBNAIL_SIDE) -> Preview:
    """Fetch an item, and shrink it to a picture with this side or to a text of like size."""
    try:
        fetched = None if content is None else fetch(content)
        if isinstance(fetched, Text):
            return Preview(text=_shorten(storable_text(fetched), _CHARACTERS_PER_PIXEL * side))
        return Preview(None if fetched is None else thumbnail(fetched, side))
    except (Unreadable, OSError, InputError) as error:
        return Preview(problem=describe_error(error))


def base_preview(base_set: BaseSet, id: str, side: int = THUMBNAIL_SIDE) -> Preview:
    """Make the preview of the base item with this id."""
    row = pc.index(base_set.column("id"), id).as_py()
    return make_preview(base_set.previews(np.array([row]))[0], side) if row >= 0 else Preview()


def _shorten(passage: str, length: int) -> str:
    excess = len(passage) - length
    return f"{passage[:length]}\N{HORIZONTAL ELLIPSIS} [{excess:,} more characters]" if excess > 40 else passage
