"""The study's cache of model outputs and neighbors, so that a killed study resumes and nothing runs twice."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import ImageOps

from ..arrays import Floats, Ints
from ..data.storage.atomic import atomic_write
from ..errors import InputError
from ..gate.features import FeatureExtractor, Features
from ..index import store
from ..index.index import Index, unwrap
from ..models.canary import canary_for
from ..models.fingerprint import Loaded
from ..models.model import Model
from ..search.vectors import prepare
from .datasets import DataSet


def with_own_canary(loaded: Loaded, model: Model) -> Loaded:
    """Record `model`, a wrapped form of `loaded`, with its own output for the canary input."""
    output = model.run([model.prepare(canary_for(model.modality))])[0]
    return Loaded(model, loaded.record.model_copy(update={"name": None, "probe": output.tolist()}))


class Cache:
    """A folder with an index of outputs for each job and data set, and a file for each neighbor search."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, job: str, data: DataSet) -> Path:
        """Name the index of a job on a data set. `job` names the model itself, so its title in the file may change."""
        key = f"{job} {data.items.origin and data.items.origin.resolve()} {data.crop} {data.role}"
        readable = re.sub(r"[^A-Za-z0-9.]+", "-", job)[-60:]
        return self._folder / f"{readable}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"

    def remaining(self, job: str, data: DataSet) -> int:
        """Count the items whose outputs are not cached yet."""
        path = self._path(job, data)
        return max(0, len(data.items) - (len(store.Snapshot(path)) if store.has_commit(path) else 0))

    def index(self, job: str, loaded: Loaded, data: DataSet) -> Index:
        """Run the model on what is not cached yet, and return the index of its outputs.

        The index is Euclidean, which stores the outputs as they are.
        """
        model, path = loaded.model, self._path(job, data)
        if data.crop:
            uncropped = model.prepare
            model = replace(model, prepare=lambda image: uncropped(ImageOps.crop(image, data.crop)), resizes_to=None)
        try:
            return Index.build(data.items, path, embedder=Loaded(model, loaded.record), metric="euclidean", prune=True)
        except InputError as error:
            raise InputError(f"{error} (The study keeps these outputs in {path}; deleting that is safe.)") from error

    def outputs(self, job: str, loaded: Loaded, data: DataSet) -> Floats:
        """Get the model's outputs, with one row for each item of `data`, in its order."""
        index = self.index(job, loaded, data)
        rows = find_rows(index, data)
        if (rows < 0).any():
            raise InputError(f"Images in {data.items.name} became unreadable while the study ran. Run it again.")
        return index.vectors[rows]

    def features(self, base: Index, data: DataSet, embeddings: Floats, neighbors: int) -> Features:
        """Get the items' features, with their nearest neighbors in `base`. The search is cached."""
        digest = hashlib.sha256(f"{base.fingerprint} {neighbors}".encode() + embeddings.tobytes()).hexdigest()
        file = self._folder / f"neighbors-{digest[:24]}.npz"
        if not file.exists():
            items = replace(data.items, embeddings=embeddings)
            found = FeatureExtractor([unwrap(base)], items, None, None).extract_all(neighbors)
            with atomic_write(file) as scratch, scratch.open("wb") as archive:
                np.savez(archive, rows=found.rows.astype(np.int32), distances=found.distances)
        with np.load(file) as kept:
            vectors = prepare(embeddings, base.metric, data.items.ids)
            return Features(np.arange(len(vectors)), vectors, None, kept["rows"], kept["distances"], None)


def find_rows(index: Index, data: DataSet) -> Ints:
    """Find each item's row in the index, or -1 if it could not be read."""
    return np.asarray(pc.index_in(pa.array(data.items.ids), unwrap(index).column("id")).fill_null(-1))
