"""Where a result came from, which its report states."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from ..data.items import Items
from ..errors import collecting_warnings


@dataclass(frozen=True)
class Provenance:
    """The source, the time and the warnings of the call that made a result.

    `skipped` counts the source's other files. `warnings` grows until the outermost `collecting_warnings` ends.
    """

    source: str | None
    skipped: int
    time: datetime
    warnings: list[str]

    @classmethod
    def now(cls, items: Items | None = None) -> Self:
        """Describe the current call on these items."""
        with collecting_warnings() as warnings:
            source = str(items.origin) if items and items.origin else None
            return cls(source, items.skipped if items else 0, datetime.now(UTC), warnings)
