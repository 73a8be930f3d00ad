"""Write a review's open items as Label Studio tasks, with pre-labels, beside a labeling configuration."""

import json
import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .. import progress
from ..data.images.decode import digest_of
from ..data.labels import NO_CLASS
from ..data.storage.atomic import atomic_write, claim_folder
from ..data.storage.paths import is_url
from ..data.tables.label_studio import BATCH, CODE, RANK, masked
from ..report.previews import LARGE_SIDE, make_preview
from .session import Review

TASKS, CONFIG, PICTURES = "tasks.json", "config.xml", "pictures"
# With more classes, Label Studio shows a list to search in.
_MAX_BUTTONS = 20


def write_tasks(review: Review, folder: Path) -> int:
    """Write the tasks in the order of the queue, and return their number. Items that cannot be shown are left out."""
    claim_folder(folder, "tasks", "--label-studio")
    queue, positions = review.queue, sorted([*review.find("open").tolist(), *review.find("skipped").tolist()])
    tasks = []
    with progress.track("Writing the tasks", len(positions)) as advance:
        for position in positions:
            if content := _content_fields(review, position, folder):
                tasks.append(_task(review, position, content))
            advance(1)
    blind = [task["data"] for task in tasks if review.position(task["data"]["digest"]) < queue.blind]
    batch = "b" + digest_of(" ".join(data["digest"] for data in blind).encode()).hex()[:8]
    for rank, data in enumerate(blind):
        data |= {BATCH: batch, RANK: rank, CODE: masked(len(queue.sample.get(data["digest"], ())), data["digest"])}
    for file, text in ((TASKS, json.dumps(tasks, indent=1)), (CONFIG, _config(review))):
        with atomic_write(folder / file) as scratch:
            scratch.write_text(text, "utf-8")
    return len(tasks)


def _content_fields(review: Review, position: int, folder: Path) -> dict[str, str] | None:
    """Give an item's text, or its path and the address of a JPEG of it, which any browser can show."""
    queue = review.queue
    if queue.column == "text":
        return {"text": text} if (text := queue.cell("text", position)) else None
    if not (jpeg := make_preview(queue.content(position), LARGE_SIDE).jpeg):
        return None
    picture = f"{PICTURES}/{digest_of(jpeg).hex()}.jpg"
    with atomic_write(folder / picture) as scratch:
        scratch.write_bytes(jpeg)
    path = queue.lasting_cell(position, folder / "originals") or ""
    return {
        "image": f"/data/local-files/?d={picture}",
        "path": path if is_url(path) else os.path.abspath(folder / path),
    }


def _task(review: Review, position: int, content: dict[str, str]) -> dict[str, Any]:
    """Make a task. A blind one has no pre-label."""
    card, row = review.card(position), review.queue.decision(position)
    group = {"group": row["group"]} if row["group"] else {}
    data = {"id": card["id"], **content, "why": card["why"], "digest": card["key"], "gate": review.spec.id, **group}
    if not card.get("prediction"):
        return {"data": data}
    result = {"from_name": "label", "to_name": "item", "type": "choices", "value": {"choices": [row["prediction"]]}}
    score = {"score": row["confidence"]} if 0 <= row["confidence"] <= 1 else {}
    return {"data": data, "predictions": [{"model_version": review.spec.id, **score, "result": [result]}]}


def _config(review: Review) -> str:
    """Write the labeling configuration: the reason, a choice of one class, and the item."""
    view, classes = ElementTree.Element("View"), review.choices.listed(review.labels().values())
    ElementTree.SubElement(view, "Text", name="why", value="$why")
    layout = "inline" if len(classes) < _MAX_BUTTONS else "select"
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="item", choice="single", layout=layout)
    for name, title in [*((each["name"], each["title"]) for each in classes), (NO_CLASS, NO_CLASS)]:
        # The value is shown, and the alias is exported.
        ElementTree.SubElement(choices, "Choice", {"value": title} | ({"alias": name} if name != title else {}))
    tag = "Text" if review.queue.column == "text" else "Image"
    ElementTree.SubElement(view, tag, name="item", value=f"${tag.lower()}")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"
