"""The server's log: a folder of segments, each a JSON Lines table of decisions beside a folder of their images."""

import json
import re
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...arrays import with_nulls
from ...errors import InputError
from ..contents import Content, Text, storable_text
from ..images.decode import image_suffix
from ..storage.atomic import claim_folder, is_claimed
from .read import Table, parse_json_lines

_KIND = "log"
_SEGMENT = re.compile(r"decisions-\d{8}\.jsonl")
# The log drops its oldest segment at a time, which is this fraction of its size.
_SEGMENT_FRACTION = 0.1
# A file takes whole blocks of a disk.
_BLOCK_BYTES = 4096


def is_log(folder: Path) -> bool:
    return is_claimed(folder, _KIND)


def _segments(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if _SEGMENT.fullmatch(file.name))


def read_log(folder: Path, gate: str) -> list[Table]:
    """Read one gate's rejected and audit rows, in a table for each segment. A server may be writing meanwhile."""
    tables = []
    for file in _segments(folder):
        try:
            # What follows the last line break is unfinished.
            lines = file.read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            continue
        # Most rows need no review, and parsing them would take most of the time.
        wanted = (line for line in lines if b'"accepted": false' in line or b'"audit": true' in line)
        if text := b"\n".join(line for line in wanted if f'"gate": "{gate}"'.encode() in line).decode():
            tables.append(Table(file, parse_json_lines(text, file)))
    return tables


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


class DecisionLog:
    """Appends decisions to a log, and drops the oldest so that it never takes more than `max_bytes`."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        claim_folder(folder, _KIND, "--log")
        self.folder, self.max_bytes = folder, max_bytes
        self._lock = FileLock(folder / ".lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Another server is writing to {folder}. Give each its own --log.") from None
        self._sizes = {file: self._measure(file) for file in _segments(folder)}
        self._current: Path | None = None
        self._images = 0
        self._make_room(0)

    @property
    def size(self) -> int:
        return sum(list(self._sizes.values()))

    @staticmethod
    def _measure(segment: Path) -> int:
        files = [segment, *segment.with_suffix("").glob("*")]
        return _BLOCK_BYTES + sum(_on_disk(file.stat().st_size) for file in files)

    def append(self, rows: Iterable[dict[str, Any]], contents: Iterable[Content | None]) -> None:
        """Add rows of decisions, with the contents of those that are rejected or marked for an audit."""
        time = datetime.now(UTC).isoformat()
        try:
            for row, content in zip(rows, contents, strict=True):
                self._append(with_nulls(row) | {"time": time}, content if row["audit"] or not row["accepted"] else None)
        except OSError:
            self._current = None  # it may end in half a line
            raise

    def _append(self, row: dict[str, Any], content: Content | None) -> None:
        # What is over half the limit would push out nearly everything else.
        image = content if isinstance(content, bytes) and len(content) <= self.max_bytes / 2 else None
        if isinstance(content, Text) and 6 * len(content.value) <= self.max_bytes / 2:
            row["text"] = storable_text(content)
        segment = self._open_segment()
        if image:
            self._images += 1
            row["path"] = f"{segment.stem}/{self._images}{image_suffix(row['id'])}"
        line = json.dumps(row, ensure_ascii=False).encode(errors="replace") + b"\n"
        size = len(line) + _on_disk(len(image or b""))
        self._make_room(size)
        self._sizes[segment] += size
        if image:
            (self.folder / row["path"]).write_bytes(image)
        with segment.open("ab") as file:
            file.write(line)

    def _open_segment(self) -> Path:
        """Give the segment to append to, beginning a new one if the last is full."""
        if not self._current or self._sizes[self._current] >= _SEGMENT_FRACTION * self.max_bytes:
            if not self.folder.exists():  # someone has cleared it away
                claim_folder(self.folder, _KIND, "--log")
            number = max((int(file.stem.partition("-")[2]) for file in self._sizes), default=0) + 1
            segment = self.folder / f"decisions-{number:08}.jsonl"
            # Only the owner may read the inputs.
            segment.touch(0o600)
            self._sizes[segment] = 2 * _BLOCK_BYTES
            segment.with_suffix("").mkdir(0o700, exist_ok=True)
            self._current = segment
        return self._current

    def _make_room(self, size: int) -> None:
        """Drop the oldest segments until `size` more bytes fit."""
        for oldest in [segment for segment in self._sizes if segment != self._current]:
            if self.size + size <= self.max_bytes:
                return
            shutil.rmtree(oldest.with_suffix(""), ignore_errors=True)
            oldest.unlink(missing_ok=True)
            del self._sizes[oldest]
