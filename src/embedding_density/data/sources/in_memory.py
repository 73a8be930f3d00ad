"""Read images that exist only in Python: paths, PIL images, encoded bytes, open files, arrays and tensors."""

import os
from collections.abc import Sequence
from typing import Any

from PIL import Image

from ...errors import InputError
from ..contents import Broken, Content, file_at
from ..images.from_array import is_batch, to_image
from ..items import Items, LazyContents, printable


def is_one_image(value: Any) -> bool:
    """Tell whether a value is a PIL image, an image file's bytes, or an open file."""
    return isinstance(value, Image.Image | bytes | bytearray | memoryview) or hasattr(value, "seekable")


def from_images(images: Sequence[Any]) -> Items:
    """Make items from a list of images. A file's id is its path, and any other's is its position."""
    ids = [
        printable(os.fspath(image)) if isinstance(image, str | os.PathLike) else str(position)
        for position, image in enumerate(images)
    ]
    return Items(ids=ids, contents=list(map(as_image, images)))


def from_pixels(pixels: Any) -> Items:
    """Make items from an array or a tensor of one image or of many. Many are converted only when they are needed."""
    if not is_batch(pixels):
        return from_images([pixels])
    if not len(pixels):
        raise InputError("The input is empty. Give at least one item.")
    to_image(pixels[0])
    contents = LazyContents(len(pixels), lambda position: _image_or_broken(pixels[position]))
    return Items(ids=list(map(str, range(len(pixels)))), contents=contents)


def _image_or_broken(pixels: Any) -> Content:
    try:
        return to_image(pixels)
    except InputError as error:
        return Broken(str(error).partition(". ")[0])


def as_image(value: Any) -> Content:
    """Turn one image, in any of its forms, into an item's content."""
    if isinstance(value, str | os.PathLike):
        return file_at(os.fspath(value))
    if isinstance(value, Image.Image):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "seekable"):
        if value.seekable():  # the caller's own classifier may have read it
            value.seek(0)
        return bytes(value.read())
    if hasattr(value, "__array__") and len(getattr(value, "shape", ())) > 1:
        return to_image(value)
    raise InputError(
        f"Expected an image, but got a {type(value).__name__}. Give a path, a PIL image, a file's bytes or its pixels. "
        "If these are embeddings, concatenate them into one matrix."
    )
