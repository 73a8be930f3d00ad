"""The `review` command, which opens a page to label a gate's rejected and audit rows."""

import os
import shlex
import sys
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..errors import pluralize, require_extra
from . import common
from .console import echo
from .options import DecisionTables, GatePath, MovedIndex, Port

if TYPE_CHECKING:
    from ..review.session import Review


def review(
    gate: GatePath,
    tables: DecisionTables,
    labels: Annotated[Path, Option(metavar="FILE", help="The table to write the labels to, or to go on with.")],
    port: Port = 8000,
    label_studio: Annotated[
        Path | None, Option(metavar="DIR", help="Write the unlabeled items as Label Studio tasks, and open no page.")
    ] = None,
    uncut: Annotated[
        bool, Option("--uncut", help="Trust the sample of a table whose rows are all rejected, or all accepted.")
    ] = False,
    index: MovedIndex = None,
) -> None:
    """Label the rejected and the audit rows, in a browser."""
    from ..report import text
    from ..review.session import Review
    from ..serve.settings import Settings

    common.check_distinct(labels, gate, *tables)
    session = Review(common.load_gate(gate, index), tables, labels, are_uncut=uncut)
    if label_studio:
        return _write_tasks(session, label_studio)
    with require_extra("serve", "The review page"):
        from ..serve.server import serve_review

    def announce(url: str) -> None:
        count = pluralize(len(session.queue), "item")
        echo(f"{count} to review. Each label is saved in {labels} at once; Ctrl-C stops.", sys.stderr)
        echo(f"Listening on {url}", sys.stderr)
        if sys.stderr.isatty():
            _open_in_browser(url)

    serve_review(session, Settings.with_token(port=port), announce)
    echo(f"{len(session.find('labeled')):,} of {pluralize(len(session.queue), 'item')} labeled in {labels}.")
    echo(f"Audit: {text.describe_audit_so_far(session.audit())}")


def _open_in_browser(url: str) -> None:
    # With no display, Python would start a browser in this terminal, and wait for it.
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _write_tasks(session: Review, folder: Path) -> None:
    from ..review.label_studio import CONFIG, PICTURES, TASKS, write_tasks

    echo(f"Wrote {pluralize(write_tasks(session, folder), 'task')} to {folder / TASKS}.")
    echo(f"In Label Studio, make a project with {folder / CONFIG} as its labeling interface, and import them.")
    if session.queue.column == "path":
        echo(f"For the pictures, add {folder.resolve() / PICTURES} as its local storage, and start it with:")
        root = shlex.quote(str(folder.resolve()))
        echo(f"  LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root}")
