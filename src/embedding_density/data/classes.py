"""Matching labels to a classifier's classes: by name, by WordNet id or by number."""

import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from ..arrays import Ints
from ..errors import InputError, first_line, preview
from .labels import PLACEHOLDERS, Label, as_text
from .tables.csv_dialects import find_header
from .tables.read import TABLE_SUFFIXES, read_table, read_text

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,100}(?=([.,]0*)?$)")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3}){1,30}")
# As numpy.savetxt writes every number.
_EXPONENT = re.compile(r"-?[0-9]\.[0-9]+e[+-][0-9]{2}")
_FRACTION = re.compile(r"[+-]?([0-9]*[.,][0-9]+%?|[0-9]+%|[0-9.]+e-[0-9]+)")
# What transformers calls a class that was given no name.
_PLACEHOLDER_NAME = re.compile(r"LABEL_([0-9]{1,9})")
_BETWEEN_SYNONYMS = re.compile(r",(?![0-9])")
_WORDNET_ID = re.compile(r"n[0-9]{8}(?![0-9a-z])")
_NAME_COLUMNS = ("name", "label", "class", "class_name")
_NUMBER_COLUMNS = ("index", "id", "number", "class_id")


class Classes(BaseModel, frozen=True):
    """The classes that a gate can predict, in the order of its codes.

    `columns` says which of the classifier's `width` outputs each is. Both are empty when only the
    predicted classes are known.
    """

    names: list[str]
    spelled: list[str]
    columns: list[int] = []
    width: int = 0
    named_by_user: bool = False
    wordnet_ids: list[str] = []
    synonyms: list[str] = []
    integer: bool = False

    @classmethod
    def of_outputs(cls, width: int, names: list[str] | None, labels: Iterable[str], *, named_by_user: bool) -> Self:
        numbers = [str(number) for number in range(width)]
        classes = cls(
            names=names or numbers,
            spelled=names or numbers,
            columns=list(range(width)),
            width=width,
            named_by_user=named_by_user,
        )
        is_imagenet = width == 1000 and (not names or names[0].startswith(("tench", "n01440764")))
        if not is_imagenet or all(_WHOLE_NUMBER.match(label) for label in labels):
            return classes
        from timm.data import ImageNetInfo  # slow to import

        known = ImageNetInfo()
        return classes._with(wordnet_ids=known.label_names(), synonyms=known.label_descriptions())

    @classmethod
    def of_predictions(cls, predictions: list[str], labels: list[str], base_labels: list[str]) -> Self:
        """Spellings that differ only loosely are one class, unless one set of labels tells them apart."""
        known = set(map(_loose, (*labels, *base_labels)))
        _refuse_scores(name for name in predictions if _loose(name) not in known)
        unpredicted = PLACEHOLDERS.difference(predictions)
        labels, base_labels = ([name for name in each if name not in unpredicted] for each in (labels, base_labels))
        apart = {key for each in (labels, base_labels) for key in _spelled_twice(each)}
        predicted_apart = _spelled_twice(predictions)
        apart = {key for key in apart if not key.isdecimal() or key in predicted_apart}
        by_key = {
            name if _loose(name) in apart else _loose(name): name for name in (*base_labels, *predictions, *labels)
        }
        names = sorted(set(by_key.values()))
        return cls(names=names, spelled=names)

    def __len__(self) -> int:
        return len(self.names)

    def _with(self, **changes: Any) -> Self:
        return type(self)(**{**self.model_dump(), **changes})

    def only(self, codes: Sequence[int]) -> Self:
        lists = {name: getattr(self, name) for name in ("names", "spelled", "columns", "wordnet_ids", "synonyms")}
        return self._with(**{name: [values[code] for code in codes] for name, values in lists.items() if values})

    def spelled_as(self, labels: list[str], others: list[str], *, integer: bool) -> Self:
        """Each class written as in `labels`; one that is not there, in their style."""
        first_synonyms = [synonym.partition(",")[0] for synonym in self.synonyms]
        styles = [self.names, self.wordnet_ids, first_synonyms, list(map(str, self.columns))]
        loose_labels = set(map(_loose, labels))
        style = max(styles, key=lambda names: len(loose_labels.intersection(map(_loose, names))))
        # A spelling that two classes share could not be read back.
        uses = Counter(style)
        spelled = [name if uses[name] == 1 else str(self.columns[code]) for code, name in enumerate(style)]
        in_style = set(map(_loose, style))
        for label in [*(other for other in others if _loose(other) in in_style), *labels[::-1]]:
            if (code := self.code(label)) >= 0:
                spelled[code] = label
        return self._with(spelled=spelled, integer=integer and all(re.fullmatch("-?[0-9]+", name) for name in spelled))

    @cached_property
    def _lookups(self) -> list[tuple[Callable[[str], str], dict[str, set[int]]]]:
        """Ways to read a label, strictest first."""

        def lookup(spell: Callable[[str], str], *columns: Sequence[str], split: int = 0) -> Any:
            codes = defaultdict(set)
            for column in columns:
                for code, name in enumerate(column):
                    for part in _BETWEEN_SYNONYMS.split(name)[:split] if split else [name]:
                        codes[spell(part)].add(code)
            return spell, codes

        names = (self.names, self.synonyms)
        has_number_names = any(_WHOLE_NUMBER.match(name) for name in self.names)
        return [
            lookup(str, self.names if self.named_by_user else []),
            lookup(str, *names),
            lookup(str, [f"LABEL_{column}" for column in self.columns]),
            lookup(_loose, *names),
            lookup(_wordnet_id, self.wordnet_ids, [name if _WORDNET_ID.match(name) else "" for name in self.names]),
            lookup(_loose, *names, split=1),
            lookup(_loose, *names, split=100),
            lookup(_loose, [] if has_number_names else list(map(str, self.columns))),
        ]

    def code(self, label: str) -> int:
        """The class that a label means, or -1."""
        for spell, codes in self._lookups:
            found = sorted(codes.get(spell(label), ()))
            if len(found) > 1:
                meanings = [f"output {self.columns[code]}" if self.columns else self.names[code] for code in found]
                raise InputError(
                    f"The label {label!r} could mean {' or '.join(meanings)}. "
                    "Give each class a name of its own with `class_names`."
                )
            if found:
                return found[0]
        return -1

    def codes(self, labels: Iterable[Label]) -> Ints:
        listed = list(labels)
        known = {label: self.code(label) if label else -1 for label in set(listed)}
        return np.fromiter(map(known.__getitem__, listed), np.int64, len(listed))

    def predicted_codes(self, predictions: Collection[Label]) -> Ints:
        """If the user had to name the outputs 0, 1, 10, 2, then a predicted number is an output's, not a name."""
        codes = (self._numbered() if self._are_output_numbers(self.names) else self).codes(predictions)
        _refuse_scores(name for name, code in zip(predictions, codes.tolist(), strict=True) if name and code < 0)
        return codes

    def placeholders(self, labels: Iterable[Label]) -> set[str]:
        """Those of the labels, such as NA or -1, that name no class here and so stand for a missing one."""
        return {label for label in PLACEHOLDERS.intersection(labels) if self.code(label) < 0}

    def without_placeholders(self, labels: list[Label]) -> list[Label]:
        missing = self.placeholders(labels)
        return [None if label in missing else label for label in labels]

    def header_codes(self, headers: list[str]) -> Ints:
        """For a table's score columns. Once the user has named the outputs, numbered ones go by their number."""
        numbers = [header.removeprefix("LABEL_") for header in headers]
        return self._numbered().codes(numbers) if self._are_output_numbers(numbers) else self.codes(headers)

    def _are_output_numbers(self, names: list[str]) -> bool:
        return self.named_by_user and set(names) == set(map(str, range(self.width)))

    def _numbered(self) -> Self:
        return self._with(names=list(map(str, self.columns)))

    def agree(self, predictions: Sequence[str], labels: Sequence[str]) -> Any:
        """Which predictions are right. Names that the gate does not know are compared as text."""
        predicted, true = self.codes(predictions), self.codes(labels)
        right = predicted == true
        for row in np.flatnonzero(right & (true < 0)).tolist():
            right[row] = _loose(predictions[row]) == _loose(labels[row])
        return right


def _loose(label: str) -> str:
    """The same for "Golden_Retriever" and "golden retriever", and for "007", "7", "7.0" and "LABEL_7"."""
    label = label.strip()
    if _THOUSANDS.fullmatch(label):
        return label.replace(",", "")
    if number := _WHOLE_NUMBER.match(label):
        return str(int(number[0]))
    if number := _PLACEHOLDER_NAME.fullmatch(label):
        return number[1]
    if _EXPONENT.fullmatch(label):
        return str(float(label)).removesuffix(".0")
    folded = unicodedata.normalize("NFKC", label).casefold().strip()
    # Only between words: the grade A- is not A.
    return {"true": "1", "false": "0"}.get(folded) or re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", folded)


def is_number(label: str) -> bool:
    return _loose(label).lstrip("-").isdecimal()


def _refuse_scores(unknown_predictions: Iterable[str]) -> None:
    fractions = sorted(name for name in set(unknown_predictions) if _FRACTION.fullmatch(name) and not is_number(name))
    if fractions:
        raise InputError(
            f"The predictions {preview(fractions, 3)} look like scores, not classes. If they are the probability of "
            "class 1, name the column prob_1, or pass them as probabilities."
        )


def _spelled_twice(labels: list[str]) -> set[str]:
    return {key for key, spellings in Counter(map(_loose, set(labels))).items() if spellings > 1}


def _wordnet_id(label: str) -> str:
    found = _WORDNET_ID.match(label)
    return found[0] if found else label


def read_class_names(given: Any) -> list[str]:
    """Names in the order of the classifier's outputs, from a file, a list, or a mapping to or from numbers."""
    where = str(given) if isinstance(given, str | os.PathLike) else "class_names"
    if isinstance(given, str | os.PathLike):
        given = _read_names_file(Path(given))
    if type(given).__name__ == "ClassLabel":
        given = given.names
    if isinstance(given, dict):
        given = _in_number_order(given.get("id2label", given), where)
    if not isinstance(given, Iterable):
        raise InputError(f"{where} must be a list of names, a mapping or a file, not {given!r}.")
    # In ImageNet's class index each entry is [WordNet id, name].
    names = as_text(
        np.array([next(iter(name), None) if isinstance(name, list | tuple) else name for name in given], dtype=object)
    )
    if not names or not all(names):
        raise InputError(f"{where} must give a name for each of the classifier's outputs, and has none or a gap.")
    return [str(name).strip() for name in names]


def _in_number_order(mapping: dict[Any, Any], where: str) -> list[Any]:
    numbers = [str(number) for number in range(len(mapping))]
    directions = [list(mapping.items()), [(value, key) for key, value in mapping.items()]]
    # {"10": 2} is ImageFolder's class_to_idx, whose names only look like numbers.
    directions.sort(key=lambda pairs: not all(isinstance(number, int) for number, _ in pairs))
    for pairs in directions:
        by_number = {_loose(str(number)): name for number, name in pairs}
        if set(by_number) == set(numbers):
            return [by_number[number] for number in numbers]
    raise InputError(f"{where} must number its classes from 0 with no gaps, but has {preview(mapping)}.")


def _read_names_file(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".json":
        try:
            loaded = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not valid JSON: {first_line(error)}. Fix it.") from error
        return loaded if isinstance(loaded, dict | list) else []
    if suffix in (".parquet", ".jsonl") or (suffix in TABLE_SUFFIXES and find_header(read_text(path), _NAME_COLUMNS)):
        table = read_table(path, key=_NAME_COLUMNS)
        names = table.text(next((name for name in _NAME_COLUMNS if name in table), "name"))
        numbering = next((name for name in _NUMBER_COLUMNS if name in table), None)
        if numbering is None:
            return names
        numbers = table.keys(numbering)
        return _in_number_order(dict(zip(numbers, names, strict=True)), str(path))
    return [line for line in read_text(path).splitlines() if line.strip()]
