"""The classes that a reviewer can choose from, and those that an item offers on the number keys."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.labels import NO_CLASS, without_missing
from ..errors import InputError
from ..gate.spec import GateSpec
from ..index.base_set import BaseSet
from ..report.cards import CardMaker, Row

_KEYS = "1234567890"
_MAX_LABEL_LENGTH = 200


class Choices:
    """The gate's classes, followed by those that only the base set has."""

    def __init__(self, spec: GateSpec, base_set: BaseSet) -> None:
        self._spec, self._title = spec, CardMaker(spec).title
        numbers, rows = np.unique(base_set.class_numbers, return_index=True)
        labels = spec.classes.without_placeholders([[*base_set.classes, None][number] for number in numbers])
        ids = base_set.column("id").take(rows).to_pylist()
        self._examples = {self.spell(label): name for label, name in zip(labels, ids, strict=True) if label}
        self.names = list(dict.fromkeys([*spec.classes.spelled, *self._examples]))
        # A digit on another digit's key would be mistyped.
        self._are_digits = all(len(name) == 1 and name.isdigit() for name in self.names)

    def spell(self, label: object) -> str:
        """Spell a class as the gate does. A new one stays as it is."""
        code = self._spec.classes.code(str(label))
        return self._spec.classes.spelled[code] if code >= 0 else str(label)

    def check(self, typed: str) -> str:
        """Spell a reviewer's label, and refuse one that could not be read back."""
        label = typed.strip()
        if len(label) > _MAX_LABEL_LENGTH or not label.isprintable():
            raise InputError(f"A class's name has at most {_MAX_LABEL_LENGTH} characters, on one line.")
        if not self._spec.classes.without_placeholders(without_missing([label]))[0]:
            raise InputError(f"{label!r} would be read as a missing label. Choose another name.")
        return self.spell(label)

    def listed(self, labels: Iterable[str]) -> list[dict[str, str]]:
        """List every class for a search, with the new ones among these `labels`."""
        synonyms = dict(zip(self._spec.classes.spelled, self._spec.classes.synonyms, strict=False))
        names = dict.fromkeys([*self.names, *sorted(set(labels) - {NO_CLASS, ""})])
        return [{"name": name, "title": self._title(name), "synonyms": synonyms.get(name, "")} for name in names]

    def offer(self, row: Row, *, is_blind: bool) -> list[dict[str, Any]]:
        """Put an item's candidates on the keys, and fill those up with its neighbors' classes and with similar ones.

        A blind item's are sorted by name, so that nothing singles out the prediction.
        """
        candidates = [self.spell(name) for name in (*row["candidates"], row["prediction"]) if name is not None]
        near = [(self.spell(each["label"]), each["id"]) for each in row["neighbors"] if each["label"] is not None]
        examples = {} if is_blind else dict(reversed(near))
        names = list(dict.fromkeys([*candidates, *dict(near), *self._similar_to(row["prediction"]), *self.names]))[
            : len(_KEYS)
        ]
        names = sorted(names, key=self._sort_key) if is_blind else names
        return [
            {
                "key": key,
                "name": name,
                "title": self._beside_key(name),
                "is_candidate": not is_blind and name in candidates,
                "example": examples.get(name) or self._examples.get(name),
            }
            for key, name in zip(names if self._are_digits else _KEYS, names, strict=False)
        ]

    def _sort_key(self, name: str) -> tuple[int, str]:
        """Order numbers by their size, and words by the alphabet."""
        title = self._title(name)
        return len(title) if title.isdigit() else 0, title.casefold()

    def _beside_key(self, name: str) -> str:
        """Title a class so that its number is not taken for its key."""
        return f"class {title}" if (title := self._title(name)).isdigit() and not self._are_digits else title

    def _similar_to(self, name: str | None) -> list[str]:
        """List the classes whose base items lie nearest to those of this one."""
        base, spelled = self._spec.bases[0], self._spec.classes.spelled
        if base.probe_codes is None or name is None:
            return []
        means, codes = base.gaussians["means"], base.probe_codes
        own = means[codes == self._spec.classes.code(name)]
        nearest = codes[np.argsort(np.linalg.norm(means - own, axis=1))] if len(own) else codes
        return [spelled[code] for code in nearest[nearest < len(spelled)][: len(_KEYS)]]
