"""Setting up a study: reading its data sets and loading its models, so that mistakes show before any long work."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..data.classes import Classes
from ..data.classifier_outputs import Outputs, from_scores
from ..data.storage.atomic import check_folder
from ..errors import InputError, pluralize
from ..gate.calibration.label_matching import resolve_classes
from ..index.index import Index
from ..models.fingerprint import Loaded, load_recorded
from ..models.model import Role
from ..scores.distance import Metric
from ..scores.linear_probe import training_rows
from .baselines import with_features
from .cache import Cache, find_rows, with_own_canary
from .datasets import DataSet, read_set
from .protocol import tuning_mask
from .settings import ModelSettings, Settings, StudyFile

_MIN_SET_SIZE = 4


@dataclass(frozen=True)
class Job:
    """One model, run for one purpose. `key` names its outputs in the cache."""

    key: str
    loaded: Loaded


@dataclass(frozen=True)
class Classifier:
    """A loaded classifier. Its `job` gives `width` logits and, if it is featured, its features after them."""

    loaded: Loaded
    job: Job
    width: int
    classes: Classes

    def outputs(self, rows: Floats, data: DataSet) -> Outputs:
        """Take the logits from the job's rows, and check them."""
        return from_scores(rows[:, : self.width], "logits", data.items.ids).checked(data.items.ids)

    def class_logits(self, outputs: Outputs) -> Floats:
        """Select the logits of the classes that take part in the study."""
        return outputs.logits()[:, self.classes.columns]


@dataclass
class Study:
    """A study that is ready to run: its settings, data sets, models and cache."""

    settings: Settings
    folder: Path
    device: str | None
    sets: dict[str, DataSet]
    embedders: dict[str, Job]
    classifiers: dict[str, Classifier]
    cache: Cache

    @property
    def has_odin(self) -> bool:
        """Whether ODIN applies. It perturbs pixels, so it cannot run on texts."""
        return self.sets["base"].items.modality == "image"

    def run(self, job: Job, data: DataSet) -> Floats:
        """Get a job's outputs for a data set, from the cache where possible."""
        return self.cache.outputs(job.key, job.loaded, data)

    def outputs(self, classifier: Classifier, name: str) -> Outputs:
        """Get a classifier's outputs for the set of this name."""
        return classifier.outputs(self.run(classifier.job, self.sets[name]), self.sets[name])

    def base_index(self, embedder: str, metric: Metric) -> Index:
        """Build an in-memory index of the base set with this embedder and metric."""
        base = self.sets["base"]
        vectors = self.run(self.embedders[embedder], base)
        return Index.from_embeddings(vectors, labels=base.labels, metric=metric, device=self.device)

    def tuning(self, name: str) -> Bools:
        """Mark the tuning split of the set of this name."""
        return tuning_mask(name, len(self.sets[name].items), self.settings.seed)

    def base_sample(self) -> tuple[Ints, Ints]:
        """Sample the base rows that Mahalanobis is fitted on, and return them with their classes, numbered from 0."""
        codes = np.unique(self.sets["base"].labels, return_inverse=True)[1]
        rows = training_rows(codes)
        return rows, codes[rows]

    def drop_unreadable(self) -> None:
        """Remove the unreadable items from each set. The featured embedder, which sees every set, finds them."""
        job = self.embedders[self.settings.featured_embedder]
        for name, data in self.sets.items():
            rows = find_rows(self.cache.index(job.key, job.loaded, data), data)
            self.sets[name] = data.take(np.flatnonzero(rows >= 0))


def set_up(path: Path, folder: Path, data: Path | None, device: str | None) -> Study:
    """Read the study file at `path`, and load all that it names. `data` replaces the file's own data folder."""
    file = StudyFile(path)
    settings = file.settings
    check_folder(folder, "study")
    data = data or path.parent / Path(settings.data).expanduser()
    if not data.is_dir():
        with file.at("data"):
            raise InputError(f"The data folder {data} does not exist. Change it there, or pass --data.")
    sets = {}
    for name, chosen in settings.sets:
        with file.at("sets", name, "path"):
            sets[name] = replace(read_set(chosen, data, settings.seed), role=name)
            if len(sets[name].items) < _MIN_SET_SIZE:
                raise InputError(f"{pluralize(len(sets[name].items), 'labeled item')} cannot be split. Give more.")
    embedders, classifiers = {}, {}
    for name, entry in settings.embedders.items():
        with file.at("embedders", name, "model"):
            loaded = _load_model(entry, "embedder", path.parent, device)
            embedders[name] = Job(f"embeddings {loaded.record.name}", loaded)
    for name, entry in settings.classifiers.items():
        with file.at("classifiers", name, "model"):
            loaded = _load_model(entry, "classifier", path.parent, device)
            names = entry.class_names and path.parent / entry.class_names
            classifiers[name] = _make_classifier(loaded, names, sets, settings, name in settings.featured_classifiers)
    return Study(settings, folder, device, sets, embedders, classifiers, Cache(folder / "cache"))


def _load_model(entry: ModelSettings, role: Role, folder: Path, device: str | None) -> Loaded:
    """Load a model from its path relative to `folder` if that exists, or else by its name."""
    local = folder / entry.model
    return load_recorded(local if local.exists() else entry.model, role, device)


def _make_classifier(
    loaded: Loaded, names: str | Path | None, sets: dict[str, DataSet], settings: Settings, featured: bool
) -> Classifier:
    """Match a classifier's outputs with the labels, and make its job, which gives features too if it is `featured`."""
    sample = replace(from_scores([loaded.record.probe], "logits", ["the probe"]), class_names=loaded.model.class_names)
    base_labels = sorted(set(sets["base"].labels))
    classes = resolve_classes(
        base_labels, sets["internal"].items, sample, names, only_base_classes=settings.only_base_classes
    )
    external = sets["external"]
    if (classes.codes(name for label in set(external.labels) for name in external.classes_of(label)) < 0).all():
        raise InputError("None of the external set's labels is one of this classifier's classes.")
    job = Job(f"logits {loaded.record.name}", loaded)
    if featured:
        job = Job(f"logits and features {loaded.record.name}", with_own_canary(loaded, with_features(loaded.model)))
    return Classifier(loaded, job, len(loaded.record.probe), classes)
