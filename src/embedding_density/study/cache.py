"""Every model's outputs for every set, kept as indexes: so a killed study resumes, and nothing runs twice."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import ImageOps

from ..arrays import Floats, Ints
from ..data.storage.atomic import replacing
from ..errors import InputError
from ..gate.features import FeatureExtractor, Features
from ..index import store
from ..index.index import Index, unwrap
from ..models.canary import canary_for
from ..models.fingerprint import Loaded
from ..models.model import Model
from ..search.vectors import prepare
from .datasets import DataSet


def derived(loaded: Loaded, model: Model) -> Loaded:
    """Another use of a loaded model, with the probe that its own outputs give."""
    probe = model.run([model.prepare(canary_for(model.modality))])[0]
    return Loaded(model, loaded.record.model_copy(update={"name": None, "probe": probe.tolist()}))


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, job: str, data: DataSet) -> Path:
        """`job` says what is computed. It names the model, so renaming one in the file costs nothing."""
        key = f"{job} {data.items.origin and data.items.origin.resolve()} {data.crop} {data.role}"
        return (
            self._folder
            / f"{re.sub(r'[^A-Za-z0-9.]+', '-', job)[-60:]}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
        )

    def remaining(self, job: str, data: DataSet) -> int:
        path = self._path(job, data)
        return max(0, len(data.items) - (len(store.Snapshot(path)) if store.has_commit(path) else 0))

    def index(self, job: str, loaded: Loaded, data: DataSet) -> Index:
        """Euclidean, which keeps the outputs as they are."""
        model, path = loaded.model, self._path(job, data)
        if data.crop:
            whole = model.prepare
            model = replace(model, prepare=lambda image: whole(ImageOps.crop(image, data.crop)), resizes_to=None)
        try:
            return Index.build(data.items, path, embedder=Loaded(model, loaded.record), metric="euclidean", prune=True)
        except InputError as error:
            raise InputError(f"{error} (The study keeps these outputs in {path}; deleting that is safe.)") from error

    def outputs(self, job: str, loaded: Loaded, data: DataSet) -> Floats:
        """One row for each item of `data`, in its order."""
        index = self.index(job, loaded, data)
        rows = rows_in(index, data)
        if (rows < 0).any():
            raise InputError(f"Images in {data.items.name} became unreadable while the study ran. Run it again.")
        return index.vectors[rows]

    def features(self, base: Index, data: DataSet, embeddings: Floats, neighbors: int) -> Features:
        """The items with their neighbors, searched once at the largest k."""
        digest = hashlib.sha256(f"{base.fingerprint} {neighbors}".encode() + embeddings.tobytes()).hexdigest()
        file = self._folder / f"neighbors-{digest[:24]}.npz"
        if not file.exists():
            found = FeatureExtractor([unwrap(base)], replace(data.items, embeddings=embeddings), None, None).whole(
                neighbors
            )
            with replacing(file) as scratch, scratch.open("wb") as stream:
                np.savez(stream, rows=found.rows.astype(np.int32), distances=found.distances)
        with np.load(file) as kept:
            vectors = prepare(embeddings, base.metric, data.items.ids)
            return Features(np.arange(len(vectors)), vectors, None, kept["rows"], kept["distances"], None)


def rows_in(index: Index, data: DataSet) -> Ints:
    """Each item's row, or -1 if it could not be read."""
    return np.asarray(pc.index_in(pa.array(data.items.ids), unwrap(index).column("id")).fill_null(-1))
