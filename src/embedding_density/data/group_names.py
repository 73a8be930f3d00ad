"""Read the name of each item's group, such as its patient or video."""

import re
from collections.abc import Sequence
from typing import Any

from ..errors import InputError, pluralize, preview
from .labels import Label, as_text, one_per_item, without_missing


def read_groups(values: Any, ids: Sequence[str]) -> list[Label] | None:
    """Read one name for each of the items `ids`, or take it from each id by a regular expression.

    A missing name is None, and so is the whole result if every name is missing.
    """
    if isinstance(values, str | re.Pattern):
        return _from_ids(values, ids)
    names = without_missing([name and name.strip() for name in as_text(one_per_item(values, ids, "groups"))])
    return names if any(names) else None


def _from_ids(expression: str | re.Pattern[str], ids: Sequence[str]) -> list[Label]:
    """Take each id's group from a regular expression: its captured parts, or else the whole match."""
    try:
        pattern = re.compile(expression)
    except re.error as error:
        raise InputError(
            f"The groups {expression!r} are no regular expression: {error}. For a group in each folder, write '.*/'."
        ) from None
    matches = list(map(pattern.search, ids))
    names = [match and "/".join(filter(None, match.groups() or [match[0]])) for match in matches]
    if unmatched := [item for item, name in zip(ids, names, strict=True) if not name]:
        raise InputError(
            f"The expression {pattern.pattern!r} finds no group in {pluralize(len(unmatched), 'id')}: "
            f"{preview(unmatched, 3)}. Give one that matches a part of every id."
        )
    return names
