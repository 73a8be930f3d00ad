"""Rendering sections of sentences, tables, plots and pictures as one HTML file that works offline."""

import base64
import functools
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..data.storage.atomic import atomic_write, check_output, header_contains
from . import galleries, text


@dataclass
class Section:
    """One part of a page. `plots` maps captions to PNG bytes; a section with no title is styled as the lead."""

    title: str
    sentences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    table: text.Table | None = None
    plots: dict[str, bytes] = field(default_factory=dict)
    cards: list[galleries.Card] = field(default_factory=list)
    # The table's cells are prose, not numbers, so they are aligned left.
    is_prose: bool = False
    # The table is shown whole, in small type.
    is_wide: bool = False


def check_report_output(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds something other than a report."""
    check_output(path, "a report", lambda existing: header_contains(existing, b'content="embedding-density"'))


@functools.cache
def templates() -> Environment:
    """Get the Jinja environment of the package's templates, which escapes all text."""
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return pages


def write_page(path: Path, title: str, subtitle: str, sections: list[Section]) -> None:
    """Render the sections and write the page, atomically."""
    check_report_output(path)
    with atomic_write(path) as scratch:
        scratch.write_text(
            templates().get_template("page.html").render(title=title, subtitle=subtitle, sections=sections), "utf-8"
        )
