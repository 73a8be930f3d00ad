"""All that a monitor remembers, and its file."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock
from pydantic import BaseModel

from ...arrays import Floats
from ...data.storage.atomic import begins_with, check_output, replacing
from ...errors import InputError
from ..groups import Groupable
from ..spec import Array
from .input_faults import UnreadableTest
from .martingale import Martingale
from .result import Finding

FORMAT = 2
_KIND = "embedding-density monitor"


class Alarm(BaseModel):
    at: int
    findings: list[Finding]


class MonitorState(BaseModel):
    """`window` holds the latest rows, and `seen` the keys of many more. `counted` is the number of groups."""

    gate: str
    counted: int = 0
    alarm: Alarm | None = None
    bettors: dict[str, Martingale] = {}
    recent_signals: dict[str, Array] = {}
    seen: Array = np.empty(0, np.uint64)
    window: Groupable | None = None
    unreadable: UnreadableTest = UnreadableTest()
    # The latest finding of each kind of input fault, or the first that raised an alarm.
    faults: dict[str, Finding] = {}


def write_state(state: MonitorState, path: Path) -> None:
    """Two lines of JSON: a header with the checksum of the second, then the state."""
    check_output(path, "a monitor's state", lambda existing: begins_with(existing, _KIND.encode(), 100))
    body = state.model_dump_json().encode()
    header = {"kind": _KIND, "format": FORMAT, "sha256": hashlib.sha256(body).hexdigest()}
    with replacing(path) as scratch:
        scratch.write_bytes(json.dumps(header).encode() + b"\n" + body)


class _Format1(BaseModel):
    vectors: Array


def read_state(path: Path, gate: str, as_window: Callable[[Floats], Groupable]) -> MonitorState:
    """Read a state of any format. Format 1 kept only its latest items' vectors, which `as_window` searches again."""
    try:
        first_line, _, body = path.read_bytes().partition(b"\n")
        header = json.loads(first_line)
        is_newer = header["kind"] == _KIND and header["format"] > FORMAT
        if not is_newer and hashlib.sha256(body.strip()).hexdigest() != header["sha256"]:
            raise ValueError("its checksum does not match")
        state = None if is_newer else MonitorState.model_validate_json(body)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The state file {path} is damaged, or is not a monitor's state. Restore it, or delete it to start anew."
        ) from error
    if state is None:
        raise InputError(f"{path} was written by a newer version. Upgrade embedding-density.")
    if state.gate != gate:
        raise InputError(f"{path} belongs to the gate {state.gate}, not to {gate}. Give each gate its own state file.")
    if header["format"] == 1 and len(vectors := _Format1.model_validate_json(body).vectors):
        state.window = as_window(vectors)
    return state


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Runs that overlap take turns, so that neither one's items are lost."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    try:
        yield
    finally:
        lock.release()
