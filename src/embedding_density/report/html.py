"""Rendering pages from the package's templates, each as one HTML file that holds its styles and scripts."""

import base64
import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..data.storage.atomic import atomic_write, check_output, header_contains
from .galleries import Gallery
from .glossary import find_terms
from .text import Table


@dataclass
class Section:
    """One part of a report. `plots` maps captions to PNG bytes."""

    title: str
    sentences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    table: Table | None = None
    plots: dict[str, bytes] = field(default_factory=dict)
    gallery: Gallery | None = None
    # The table's cells are prose, not numbers, so they are aligned left and may wrap.
    is_prose: bool = False
    # It is closed until the reader opens it.
    is_folded: bool = False

    def passages(self) -> Iterator[str]:
        """Yield the text in which terms may need a definition."""
        header, *rows = self.table or [[]]
        yield from (self.title, *self.sentences, *self.warnings, *self.plots, *header, *(row[0] for row in rows))
        for card in self.gallery.cards if self.gallery else ():
            yield from (card["why"], card.get("reason", ""), *card["facts"])


@dataclass
class Report:
    """A page that answers one `question`. The `lead`'s title is that answer, and `about` names the inputs."""

    question: str
    about: dict[str, str]
    lead: Section
    sections: list[Section]
    is_alarm: bool = False


def check_report_output(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds something other than a report."""
    check_output(path, "a report", lambda existing: header_contains(existing, b'content="embedding-density"'))


@functools.cache
def _templates() -> Environment:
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


def _assets(*names: str) -> str:
    return "".join((files(__package__) / "assets" / name).read_text("utf-8") for name in names)


def render(page: str, *, is_served: bool = False, **values: Any) -> str:
    """Render a template with the script of its name. Its policy lets it run only that, and reach only its server."""
    script = _assets("cards.js", *["client.js"] * is_served, f"{page}.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        f"connect-src {"'self'" if is_served else "'none'"}; base-uri 'none'; form-action 'none'"
    )
    template = _templates().get_template(f"{page}.html")
    return template.render(script=script, style=_assets("style.css"), policy=policy, is_served=is_served, **values)


def write_page(path: Path, report: Report) -> None:
    """Render a report and write it, atomically."""
    check_report_output(path)
    defined: set[str] = set()

    def new_terms(section: Section) -> dict[str, str]:
        terms = {term: meaning for term, meaning in find_terms(section.passages()).items() if term not in defined}
        defined.update(() if section.is_folded else terms)
        return terms

    with atomic_write(path) as scratch:
        scratch.write_text(render("report", report=report, new_terms=new_terms), "utf-8", errors="replace", newline="")
