"""A monitor's state, and reading, writing and locking its file."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock
from pydantic import BaseModel

from ...arrays import Floats
from ...data.storage.atomic import atomic_write, check_output, header_contains
from ...errors import InputError
from ..groups import GroupingInput
from ..spec import Array
from .input_faults import UnreadableTest
from .martingale import Martingale
from .result import Finding

FORMAT = 2
_KIND = "embedding-density monitor"


class Alarm(BaseModel):
    """A raised alarm: `at` how many counted groups, and the signals' findings at that time."""

    at: int
    findings: list[Finding]


class MonitorState(BaseModel):
    """All that a monitor remembers.

    Attributes:
        gate: The id of its gate.
        counted: The number of groups since the last reset.
        alarm: The alarm, once it is raised.
        bettors: The martingale of each signal.
        recent_signals: The signals of the latest counted rows, for findings and estimates.
        seen: The keys of the latest distinct items or named groups, so that none counts twice.
        window: The latest rows, which new rows are grouped with.
        unreadable: The test for a rise in unreadable items.
        faults: The latest finding of each kind of input fault, or the first that raised an alarm.
    """

    gate: str
    counted: int = 0
    alarm: Alarm | None = None
    bettors: dict[str, Martingale] = {}
    recent_signals: dict[str, Array] = {}
    seen: Array = np.empty(0, np.uint64)
    window: GroupingInput | None = None
    unreadable: UnreadableTest = UnreadableTest()
    faults: dict[str, Finding] = {}


def write_state(state: MonitorState, path: Path) -> None:
    """Write the state atomically, as two lines of JSON: a header with the checksum of the second, then the state."""
    check_output(path, "a monitor's state", lambda existing: header_contains(existing, _KIND.encode(), 100))
    body = state.model_dump_json().encode()
    header = {"kind": _KIND, "format": FORMAT, "sha256": hashlib.sha256(body).hexdigest()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(json.dumps(header).encode() + b"\n" + body)


class _Format1(BaseModel):
    vectors: Array


def read_state(path: Path, gate: str, as_window: Callable[[Floats], GroupingInput]) -> MonitorState:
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
    """Lock the state's file, so that overlapping runs take turns and neither one's items are lost."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    try:
        yield
    finally:
        lock.release()
