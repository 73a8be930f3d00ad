"""Override Pillow's process-wide settings only while we decode, so that the host program keeps its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from PIL import Image, ImageFile


class _Override:
    """Sets a module's attribute for the length of a `with` block.

    Threads may overlap: the first sets the value, and the last puts the host program's back.
    """

    def __init__(self, module: ModuleType, name: str, value: Any) -> None:
        self._module, self._name, self._value = module, name, value
        self._lock, self._users, self._host_value = threading.Lock(), 0, value

    @property
    def host_value(self) -> Any:
        """The value that the host program set, even while it is overridden."""
        with self._lock:
            return self._host_value if self._users else getattr(self._module, self._name)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            current = getattr(self._module, self._name)
            if not self._users or current != self._value:
                self._host_value = current
            setattr(self._module, self._name, self._value)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users and getattr(self._module, self._name) == self._value:
                    setattr(self._module, self._name, self._host_value)


MAX_PIXELS = 300_000_000

# Training scripts often tell Pillow to fill a truncated image with grey.
strict_decoding = _Override(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
# Pillow's own limit would refuse a 200-megapixel photo.
large_images = _Override(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS)
