"""Parsing a model's name, such as `org/model@revision`, `torchvision/resnet18:weights.pth` or `model.py:load`."""

import os
import re
from dataclasses import dataclass, replace
from typing import Literal, Self

type Format = Literal["hub", "folder", "torchvision", "timm", "onnx", "pt2", "code"]
# Prefixes that turn a classifier into an embedder: by its logits, or by the features before its head.
OUTPUTS_OF, FEATURES_OF = "outputs:", "features:"
_CODE = re.compile(r"(.+\.py)(?::(.*))?", re.DOTALL)


@dataclass(frozen=True)
class ModelName:
    """A model's name, taken apart.

    Attributes:
        format: Which loader reads it.
        key: The Hub id, the architecture with its weights' name, or the function in a Python file.
        path: The local file or folder, if any.
        revision: The Hub's branch, tag or commit, if one is named.
        prefix: `OUTPUTS_OF`, `FEATURES_OF` or nothing.
    """

    format: Format
    key: str = ""
    path: str = ""
    revision: str | None = None
    prefix: str = ""

    @classmethod
    def parse(cls, name: str, *, is_local: bool = False) -> Self:
        """Parse a name. One like `a/b` is a Hub id, unless that path exists or it `is_local`."""
        for prefix in (OUTPUTS_OF, FEATURES_OF):
            if name.startswith(prefix):
                return replace(cls.parse(name.removeprefix(prefix), is_local=is_local), prefix=prefix)
        library, _, rest = name.partition("/")
        architecture, _, file = rest.partition(":")
        if library == "torchvision" and rest:
            return cls("torchvision", architecture, file)
        if library == "timm" and file:
            return cls("timm", architecture, file)
        if (code := _CODE.fullmatch(name)) and not os.path.isdir(name):
            return cls("code", code[2] or "", code[1])
        if name.lower().endswith((".onnx", ".pt2")):
            return cls("onnx" if name.lower().endswith(".onnx") else "pt2", path=name)
        if is_local or os.path.exists(name) or os.path.isabs(name) or name.startswith("."):
            return cls("folder", path=name)
        hub_id, _, revision = name.partition("@")
        return cls("hub", hub_id, revision=revision or None)

    def at(self, path: str) -> Self:
        """Name the same model at another local path. A Hub model becomes a folder."""
        return replace(self, path=path, format="folder" if self.format == "hub" else self.format)

    def __str__(self) -> str:
        """Spell the name without its revision, which records keep separately."""
        if self.format in ("torchvision", "timm"):
            return f"{self.prefix}{self.format}/{self.key}" + (self.path and f":{self.path}")
        if self.format == "code":
            return f"{self.prefix}{self.path}:{self.key}"
        return self.prefix + (self.path or self.key)
