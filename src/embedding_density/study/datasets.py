"""Reading the study's data sets as they are distributed: ImageNet, ImageNet-V2, ObjectNet and plain folders."""

from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np

from ..arrays import Ints
from ..data.items import Items
from ..data.sources.read import read_source
from ..data.tables.read import read_table, read_text
from ..errors import InputError, preview
from ..gate.calibration.label_matching import require_labels
from ..models.loaders.hub import read_json
from .settings import SetSettings

_OBJECTNET_BORDER = 2


@dataclass(frozen=True)
class DataSet:
    """Labeled images or texts. `meanings` lists the classes that count as right for a label that is no class itself."""

    items: Items
    # Tells apart sets that come from one folder.
    role: str = ""
    # Pixels to remove from each edge of an image.
    crop: int = 0
    meanings: dict[str, list[str]] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return [label or "" for label in self.items.labels or []]

    def classes_of(self, label: str) -> list[str]:
        """List the classes that count as right for a label."""
        return self.meanings.get(label, [label])

    def take(self, rows: Ints) -> DataSet:
        """Select the items at these rows, which must be ascending."""
        return replace(self, items=self.items.take(rows.tolist()))

    def sample(self, size: int, seed: int) -> DataSet:
        """Select at most `size` items at random, in their order."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self.items))[:size]))


def read_set(settings: SetSettings, data: Path, seed: int) -> DataSet:
    """Read the labeled items of one of the file's sets, with its layout, its crop and its limit."""
    path = data / Path(settings.path).expanduser()
    labels = data / Path(settings.labels).expanduser() if settings.labels else None
    if settings.layout == "objectnet":
        found = _read_objectnet(path, labels or path / "mappings")
    else:
        found = DataSet(read_source(path))
        if settings.layout == "imagenet" and found.items.labels is None:
            found.items.labels = _read_imagenet_labels(found.items, labels or path.parent / "LOC_val_solution.csv")
    if found.items.contents is None:
        raise InputError(f"A study runs models, so it needs images or texts, but {path} holds embeddings.")
    require_labels(found.items)
    found = found.take(np.flatnonzero(list(map(bool, found.labels))))
    found = found if settings.crop is None else replace(found, crop=settings.crop)
    return found.sample(settings.limit, seed) if settings.limit else found


def _read_imagenet_labels(items: Items, file: Path) -> list[str | None]:
    """Look up the WordNet id of each image in ImageNet's LOC_val_solution.csv."""
    table = read_table(file, key=("imageid",))
    wordnet_ids = ((cell or " ").split(" ")[0] for cell in table.text("predictionstring"))
    known = dict(zip(table.text("imageid"), wordnet_ids, strict=True))
    labels = [known.get(PurePosixPath(name).stem) or None for name in items.ids]
    if missing := [name for name, label in zip(items.ids, labels, strict=True) if not label]:
        raise InputError(f"{file} has no label for {preview(missing)}. Check that it belongs to {items.name}.")
    return labels


def _read_objectnet(folder: Path, mappings: Path) -> DataSet:
    """Read the ObjectNet classes that overlap with ImageNet's, and map each to one or more ImageNet numbers."""
    if not mappings.is_dir():
        raise InputError(f"ObjectNet's mapping files are not in {mappings}. Name their folder with labels = ...")
    titles = read_json(mappings / "folder_to_objectnet_label.json")
    overlap = read_json(mappings / "objectnet_to_imagenet_1k.json")
    described = read_text(mappings / "imagenet_to_label_2012_v2").splitlines()
    try:
        numbers = {
            described[line].strip(): number
            for number, line in read_json(mappings / "pytorch_to_imagenet_2012_id.json").items()
        }
        meanings = {
            name: [numbers[meaning.strip()] for meaning in overlap[title].split(";")]
            for name, title in titles.items()
            if title in overlap
        }
    except (KeyError, IndexError, TypeError) as error:
        raise InputError(f"The files in {mappings} do not fit together ({error}). Unpack them again.") from error
    items = read_source(folder / "images" if (folder / "images").is_dir() else folder)
    require_labels(items)
    whole = DataSet(items, crop=_OBJECTNET_BORDER, meanings=meanings)
    kept = np.flatnonzero([label in meanings for label in whole.labels])
    if not len(kept):
        raise InputError(f"No folder of {items.name} is one of ObjectNet's classes that overlap with ImageNet's.")
    return whole.take(kept)
