"""Match labels to a classifier's classes by name, WordNet id or number, and read lists of class names."""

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

from ..arrays import Bools, Ints
from ..errors import InputError, first_line, preview
from .labels import PLACEHOLDERS, Label, as_text
from .tables.csv_dialects import find_header
from .tables.read import TABLE_SUFFIXES, read_table, read_text

# A stored gate reads labels and predictions with these patterns, so changing one can change its decisions.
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
    """The classes that a gate can predict. A class's code is its position in these lists.

    This model is stored in the gate's file.

    Attributes:
        names: Each class's name, as the classifier or the user gave it.
        spelled: Each class's name as results show it, in the style of the labels.
        columns: The classifier's output for each class. Empty if only predicted classes were given.
        width: Number of the classifier's outputs, or 0 if only predicted classes were given.
        named_by_user: Whether the names came from `class_names`.
        wordnet_ids: Each class's WordNet id, for an ImageNet classifier.
        synonyms: Each class's comma-separated synonyms, for an ImageNet classifier.
        integer: Whether results show the classes as integers.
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
        """Make one class for each of a classifier's `width` outputs.

        An ImageNet classifier also gets WordNet ids and synonyms, unless all the `labels` are numbers.
        """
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
        return classes._replace(wordnet_ids=known.label_names(), synonyms=known.label_descriptions())

    @classmethod
    def of_predictions(cls, predictions: list[str], labels: list[str], base_labels: list[str]) -> Self:
        """Collect the classes from predictions and labels, when there are no per-class scores.

        Spellings that normalize alike are one class, unless one set of labels uses several of them.
        """
        known = set(map(_normalize, (*labels, *base_labels)))
        _refuse_scores(name for name in predictions if _normalize(name) not in known)
        unpredicted = PLACEHOLDERS.difference(predictions)
        labels, base_labels = ([name for name in each if name not in unpredicted] for each in (labels, base_labels))
        apart = {key for each in (labels, base_labels) for key in _ambiguous_spellings(each)}
        predicted_apart = _ambiguous_spellings(predictions)
        apart = {key for key in apart if not key.isdecimal() or key in predicted_apart}
        by_key = {
            name if _normalize(name) in apart else _normalize(name): name
            for name in (*base_labels, *predictions, *labels)
        }
        names = sorted(set(by_key.values()))
        return cls(names=names, spelled=names)

    def __len__(self) -> int:
        return len(self.names)

    def _replace(self, **changes: Any) -> Self:
        """Copy with changed fields. `model_copy` would also copy the cached lookups."""
        return type(self)(**{**self.model_dump(), **changes})

    def only(self, codes: Sequence[int]) -> Self:
        """Keep the classes with these codes."""
        lists = {name: getattr(self, name) for name in ("names", "spelled", "columns", "wordnet_ids", "synonyms")}
        return self._replace(**{name: [values[code] for code in codes] for name, values in lists.items() if values})

    def spelled_as(self, labels: list[str], others: list[str], *, integer: bool) -> Self:
        """Set the names that results show: as in `labels`, and in their style for the other classes.

        Spellings from `others` are used too, if they are in that style.
        """
        first_synonyms = [synonym.partition(",")[0] for synonym in self.synonyms]
        styles = [self.names, self.wordnet_ids, first_synonyms, list(map(str, self.columns))]
        normalized_labels = set(map(_normalize, labels))
        style = max(styles, key=lambda names: len(normalized_labels.intersection(map(_normalize, names))))
        # A spelling that two classes share could not be read back.
        uses = Counter(style)
        spelled = [name if uses[name] == 1 else str(self.columns[code]) for code, name in enumerate(style)]
        in_style = set(map(_normalize, style))
        for label in [*(other for other in others if _normalize(other) in in_style), *labels[::-1]]:
            if (code := self.code(label)) >= 0:
                spelled[code] = label
        return self._replace(
            spelled=spelled, integer=integer and all(re.fullmatch("-?[0-9]+", name) for name in spelled)
        )

    @cached_property
    def _lookups(self) -> list[tuple[Callable[[str], str], dict[str, set[int]]]]:
        """Pairs of a normalizing function and a table from its result to codes, strictest first."""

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
            lookup(_normalize, *names),
            lookup(_wordnet_id, self.wordnet_ids, [name if _WORDNET_ID.match(name) else "" for name in self.names]),
            lookup(_normalize, *names, split=1),
            lookup(_normalize, *names, split=100),
            lookup(_normalize, [] if has_number_names else list(map(str, self.columns))),
        ]

    def code(self, label: str) -> int:
        """Find the code of the class that a label names, or -1. An ambiguous label is an `InputError`."""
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
        """Find the code of each label, with -1 for a missing or unknown one."""
        listed = list(labels)
        known = {label: self.code(label) if label else -1 for label in set(listed)}
        return np.fromiter(map(known.__getitem__, listed), np.int64, len(listed))

    def predicted_codes(self, predictions: Collection[Label]) -> Ints:
        """Find the code of each prediction, and refuse predictions that look like scores.

        If the user named the outputs with their own numbers in another order (0, 1, 10, 2...), a predicted
        number means an output, not a name.
        """
        codes = (self._numbered() if self._are_output_numbers(self.names) else self).codes(predictions)
        _refuse_scores(name for name, code in zip(predictions, codes.tolist(), strict=True) if name and code < 0)
        return codes

    def placeholders(self, labels: Iterable[Label]) -> set[str]:
        """Find the labels, such as NA or -1, that name no class and so stand for a missing label."""
        return {label for label in PLACEHOLDERS.intersection(labels) if self.code(label) < 0}

    def without_placeholders(self, labels: list[Label]) -> list[Label]:
        """Replace the labels that stand for a missing one by None."""
        missing = self.placeholders(labels)
        return [None if label in missing else label for label in labels]

    def header_codes(self, headers: list[str]) -> Ints:
        """Find the code of each score column of a table.

        If the user has named the outputs, columns that are numbered from 0 mean outputs, not names.
        """
        numbers = [header.removeprefix("LABEL_") for header in headers]
        return self._numbered().codes(numbers) if self._are_output_numbers(numbers) else self.codes(headers)

    def _are_output_numbers(self, names: list[str]) -> bool:
        return self.named_by_user and set(names) == set(map(str, range(self.width)))

    def _numbered(self) -> Self:
        return self._replace(names=list(map(str, self.columns)))

    def agree(self, predictions: Sequence[str], labels: Sequence[str]) -> Bools:
        """Tell which predictions match their labels. Unknown names are compared as normalized text."""
        predicted, true = self.codes(predictions), self.codes(labels)
        right = predicted == true
        for row in np.flatnonzero(right & (true < 0)).tolist():
            right[row] = _normalize(predictions[row]) == _normalize(labels[row])
        return right


def _normalize(label: str) -> str:
    """Normalize a label: "Golden_Retriever" becomes "golden retriever", and "007", "7.0" and "LABEL_7" become "7"."""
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
    """Tell whether a label spells a whole number, such as "7", "7.0" or "LABEL_7"."""
    return _normalize(label).lstrip("-").isdecimal()


def _refuse_scores(unknown_predictions: Iterable[str]) -> None:
    """Refuse predictions such as "0.93", which are scores given in the place of classes."""
    fractions = sorted(name for name in set(unknown_predictions) if _FRACTION.fullmatch(name) and not is_number(name))
    if fractions:
        raise InputError(
            f"The predictions {preview(fractions, 3)} look like scores, not classes. If they are the probability of "
            "class 1, name the column prob_1, or pass them as probabilities."
        )


def _ambiguous_spellings(labels: list[str]) -> set[str]:
    """Find the normalized labels that occur in more than one spelling."""
    return {key for key, spellings in Counter(map(_normalize, set(labels))).items() if spellings > 1}


def _wordnet_id(label: str) -> str:
    found = _WORDNET_ID.match(label)
    return found[0] if found else label


def read_class_names(given: Any) -> list[str]:
    """Read class names in the order of the classifier's outputs.

    `given` is a file, a list, a Hugging Face `ClassLabel`, or a mapping to or from output numbers.
    """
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
    """List the names of a mapping from numbers to names, or from names to numbers, by number."""
    numbers = [str(number) for number in range(len(mapping))]
    directions = [list(mapping.items()), [(value, key) for key, value in mapping.items()]]
    # {"10": 2} is ImageFolder's class_to_idx, whose names only look like numbers.
    directions.sort(key=lambda pairs: not all(isinstance(number, int) for number, _ in pairs))
    for pairs in directions:
        by_number = {_normalize(str(number)): name for number, name in pairs}
        if set(by_number) == set(numbers):
            return [by_number[number] for number in numbers]
    raise InputError(f"{where} must number its classes from 0 with no gaps, but has {preview(mapping)}.")


def _read_names_file(path: Path) -> Any:
    """Read a list or mapping of class names from JSON, from a table, or from one name per line."""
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
