"""Export a gate with its indexes and its models, as one folder that needs nothing else."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..data.storage.atomic import check_folder, claim_folder
from ..errors import InputError, warn, write_error_type
from ..index.export import export_index
from ..models.bundle import copy_model
from ..models.fingerprint import Loaded, ModelRecord, load_verified
from ..models.model import Role
from .pipeline import Pipeline
from .spec import check_gate_output, write_spec

_KIND = "export"
GATE_FILE = "gate.json"
# All else in the folder is the user's.
_ENTRIES = ("models/classifier", "models/embedder-[0-9]*", "indexes/[0-9]*", GATE_FILE)


def export(pipeline: Pipeline, folder: Path, *, pictures: bool) -> None:
    """Write the export beside any earlier one in `folder`, and only then put it in its place."""
    check_folder(folder, _KIND)
    check_gate_output(folder / GATE_FILE)
    claim_folder(folder, _KIND)
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            new, old = (Path(scratch, name).resolve() for name in ("new", "old"))
            _write(pipeline, new, pictures)
            _move_entries(folder, old)
            _move_entries(new, folder)
    except OSError as error:
        raise write_error_type(error)(f"Cannot export to {folder}: {error}.") from error


def _move_entries(source: Path, target: Path) -> None:
    """Move an export's own entries. The gate's file comes last, so that it never points to what is not there yet."""
    for entry in [entry for pattern in _ENTRIES for entry in source.glob(pattern)]:
        moved = target / entry.relative_to(source)
        moved.parent.mkdir(parents=True, exist_ok=True)
        entry.rename(moved)


def _write(pipeline: Pipeline, folder: Path, pictures: bool) -> None:
    """Write the models, the indexes and the gate's file into a new folder, all linked by relative paths."""
    spec, pins = pipeline.spec, []
    load = partial(getattr, pipeline, "loaded_classifier")
    classifier = _bundle(spec.classifier, "classifier", load, folder / "models/classifier", folder)
    for number, (pin, base_set) in enumerate(zip(spec.indexes, pipeline.base_sets, strict=True), 1):
        path = folder / f"indexes/{number}"
        load = partial(getattr, base_set, "embedder")
        embedder = _bundle(base_set.manifest.embedder, "embedder", load, folder / f"models/embedder-{number}", path)
        export_index(base_set, path, embedder, pictures=pictures)
        if pin.approximate:
            base_set.copy_approximate_search(path)
        pins.append(pin.model_copy(update={"path": path.relative_to(folder).as_posix()}))
    if spec.search not in ("exact", "approximate"):
        warn(
            f"The exported gate still searches with {spec.search}. Chroma is filled anew where it lacks the vectors, "
            "and may then find slightly other neighbors."
        )
    write_spec(spec.model_copy(update={"indexes": pins, "classifier": classifier}), folder / GATE_FILE)


def _bundle(
    record: ModelRecord | None, role: Role, load: Callable[[], Loaded], folder: Path, home: Path
) -> ModelRecord | None:
    """Copy a model into `folder`, check the copy, and give its record for a gate or an index that lies in `home`."""
    if record is None:
        return None
    if record.is_own_code:
        warn(f"The {role} is your own code, so it is not exported. Ship it too, and name it again as `{role}`.")
        return record.model_copy(update={"relative_name": None})
    current = load().record
    if current.is_own_code:
        raise InputError(f"To be exported, the {role} must be given by its name or its path, not as code.")
    name = copy_model(current, role, folder)
    load_verified(record, name, role, "cpu")
    relative_name = record.model_copy(update={"name": name}).relative_to_folder(home).relative_name
    return record.model_copy(update={"relative_name": relative_name, "revision": current.revision or record.revision})
