"""Reading and validating a study's TOML file, with errors that name the line."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from ..data.tables.read import read_text
from ..errors import InputError
from ..scores.distance import Metric


class _Strict(BaseModel, extra="forbid", frozen=True):
    pass


class SetSettings(_Strict, frozen=True):
    """Where a data set lies and how to read it. `crop` is in pixels from each edge, and `limit` in items."""

    path: str
    layout: Literal["folders", "imagenet", "objectnet"] = "folders"
    labels: str | None = None
    crop: NonNegativeInt | None = None
    limit: PositiveInt | None = None


class Sets(_Strict, frozen=True):
    """The study's four data sets. `internal` and `external` are the test sets."""

    base: SetSettings
    validation: SetSettings
    internal: SetSettings
    external: SetSettings


class ModelSettings(_Strict, frozen=True):
    """An embedder or a classifier. `trained_on` and `architecture` are only shown in the tables."""

    model: str
    trained_on: str = ""
    architecture: str = ""
    class_names: str | None = None


class Featured(_Strict, frozen=True):
    """The models of Table 5, the timings and the figures, by their names in the file."""

    embedder: str | None = None
    classifiers: list[str] = []


class Settings(_Strict, frozen=True):
    """The contents of a study's file. Unless others are featured, the first embedder and classifier are."""

    data: str = "."
    seed: NonNegativeInt = 0
    max_neighbors: PositiveInt = 1000
    metrics: list[Metric] = Field(["cosine", "euclidean"], min_length=1)
    only_base_classes: bool = False
    timed_images: PositiveInt = 32
    sets: Sets
    embedders: dict[str, ModelSettings] = Field(min_length=1)
    classifiers: dict[str, ModelSettings] = Field(min_length=1)
    featured: Featured = Featured()

    @property
    def featured_embedder(self) -> str:
        return self.featured.embedder or next(iter(self.embedders))

    @property
    def featured_classifiers(self) -> list[str]:
        return self.featured.classifiers or list(self.classifiers)[:1]


_KEYS = [key for kind in (Settings, Sets, SetSettings, ModelSettings, Featured) for key in kind.model_fields]


class StudyFile:
    """A study's parsed `settings`, with the file's text, so that errors can point to a line."""

    def __init__(self, path: Path) -> None:
        self.path, self._text = path, read_text(path)
        try:
            self.settings = Settings.model_validate(tomllib.loads(self._text))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}. A Windows path needs single quotes.") from error
        except ValidationError as error:
            # A misspelt key also leaves the right one missing, and is the cause to name.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            keys, message = tuple(map(str, fault["loc"])), f"{fault['msg']}."
            if fault["type"] == "extra_forbidden":
                meant = [key for key in difflib.get_close_matches(keys[-1], _KEYS, 1) if key != keys[-1]]
                message = "There is no such key here." + (f" Did you mean {meant[0]}?" if meant else " Remove it.")
            raise InputError(f"{self._describe(keys)}: {message}") from error
        settings = self.settings
        for key, names, known in (
            ("embedder", [settings.featured_embedder], settings.embedders),
            ("classifiers", settings.featured_classifiers, settings.classifiers),
        ):
            with self.at("featured", key):
                if unknown := [name for name in names if name not in known]:
                    raise InputError(f"{unknown[0]!r} is not one of {list(known)}.")

    @contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        """Prefix an `InputError` from the block with the file and the line of this path of keys."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._describe(keys)}: {error}") from error

    def _describe(self, keys: tuple[str, ...]) -> str:
        """Name the file, the line and the keys. tomllib keeps no positions, so each key is sought below the last."""
        lines, line = self._text.splitlines(), 0
        for key in keys:
            as_key = re.compile(rf"""(^|[\[{{.,])\s*["']?{re.escape(key)}["']?\s*[=.\]]""")
            later = (at for at in range(line, len(lines)) if not lines[at].lstrip().startswith("#"))
            line = next((at for at in later if as_key.search(lines[at])), line)
        return f"{self.path}, line {line + 1}, {'.'.join(keys)}"
