"""Read Label Studio's JSON export as a table of labels."""

import json
import zlib
from collections import defaultdict
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from ...errors import InputError, first_line, preview
from ..selection import DOUBTFUL, PICKED, RANDOM
from ..storage.paths import PathOrS3
from .read import Table, from_records, read_text

# The fields of a blind task's data: its batch, its place in that, and its masked number of rows in the random sample.
BATCH, RANK, CODE = "batch", "rank", "code"
_MAX_COPIES = 1_000_000


def masked(count: int, digest: str) -> int:
    """Mask a count, or unmask it, so that Label Studio's columns do not show which items are in the sample."""
    return count ^ zlib.crc32(digest.encode())


class _Annotation(BaseModel):
    result: list[dict[str, Any]] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    cancelled_annotations: int = 0

    @property
    def is_done(self) -> bool:
        """Whether it was labeled or skipped."""
        return bool(self.annotations or self.cancelled_annotations)

    def label(self, path: PathOrS3) -> str | None:
        """Give the class that was chosen. A ground truth overrules the other annotations, which must agree."""
        kept = [each for each in self.annotations if not each.was_cancelled]
        results = [result for each in [each for each in kept if each.ground_truth] or kept for result in each.result]
        chosen = {str(choice) for result in results for choice in result.get("value", {}).get("choices", ())}
        if len(chosen) > 1:
            raise InputError(
                f"In {path}, the item {self.data.get('id')!r} is labeled {preview(sorted(chosen))}. "
                "Keep one label, or mark one annotation as the ground truth."
            )
        return next(iter(chosen), None)


def read_export(path: PathOrS3) -> Table:
    """Make a row of each task that was labeled or skipped, with its data's fields and its `label`."""
    try:
        tasks = TypeAdapter(list[_Task]).validate_python(json.loads(read_text(path)))
    except (json.JSONDecodeError, ValidationError) as error:
        cause = first_line(error) if isinstance(error, json.JSONDecodeError) else "it is no list of tasks with data"
        raise InputError(f"Cannot read {path}: {cause}. In Label Studio, export as JSON, not JSON-MIN.") from None
    tasks = [task for task in tasks if task.is_done]
    if not tasks:
        raise InputError(f"No task in {path} has an annotation. Label some in Label Studio, and export again.")
    ranks = defaultdict(set)
    for task in tasks:
        ranks[task.data.get(BATCH)].add(task.data.get(RANK))
    first_gaps = {batch: min(set(range(len(done) + 1)) - done) for batch, done in ranks.items()}
    rows = []
    for task in tasks:
        data, copies = {name: value for name, value in task.data.items() if name not in (BATCH, RANK, CODE)}, 0
        if "digest" in data:
            copies = masked(task.data[CODE], data["digest"]) if CODE in task.data else 0
            if copies > _MAX_COPIES:
                raise InputError(
                    f"In {path}, the data of the item {data.get('id')!r} were edited. Import the tasks again."
                )
            is_in_turn = copies and task.data[RANK] < first_gaps[task.data[BATCH]]
            data["selection"] = RANDOM if is_in_turn else PICKED if copies else DOUBTFUL
        rows += [data | {"label": task.label(path)}] * (copies or 1)
    return Table(path, from_records(rows))
