"""Match labels to the classifier's classes, and report those that do not match."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...arrays import Bools
from ...data.classes import Classes, is_number, read_class_names
from ...data.classifier_outputs import Outputs
from ...data.items import Items
from ...data.labels import NO_CLASS, Label, as_text
from ...errors import InputError, pluralize, preview, warn

_REMEDY = "Name the classifier's outputs in order with `class_names`."


def resolve_classes(
    base_labels: list[str], items: Items, outputs: Outputs, class_names: Any, *, only_base_classes: bool
) -> Classes:
    """Work out a gate's classes from the classifier's outputs and the labels, before any long work.

    One row of scores is enough in `outputs`. Without scores, it must have all the predictions.
    """
    labels = sorted(filter(None, set(items.labels or ()) - {NO_CLASS}))
    given = None if class_names is None else read_class_names(class_names)
    predictions = [] if outputs.predictions is None else sorted(set(outputs.predictions) - {""})
    if outputs.scores is not None:
        width = outputs.scores.shape[1]
        if given and len(given) != width:
            raise InputError(f"There are {len(given):,} class names for {width:,} outputs. Give one name for each.")
        names = given or outputs.class_names or _dataset_class_names(items, width)
        classes = Classes.of_outputs(width, names, [*labels, *base_labels], named_by_user=bool(given))
        predictable = set(range(width))
    else:
        if given:
            classes = Classes.of_outputs(len(given), given, [*labels, *base_labels], named_by_user=True)
        elif all(map(is_number, predictions)) and (
            dataset_names := _dataset_class_names(items, len(items.class_names or ()))
        ):
            classes = Classes.of_outputs(
                len(dataset_names), dataset_names, [*labels, *base_labels], named_by_user=False
            )
        else:
            classes = Classes.of_predictions(predictions, labels, base_labels)
        predictable = set(classes.predicted_codes(predictions).tolist()) - {-1}
    if predictable.isdisjoint(classes.codes(labels).tolist()):
        raise InputError(
            f"None of the labels ({preview(labels)}) matches a class of the classifier "
            f"({preview(predictions or classes.names)}). {_REMEDY}"
        )
    if (missing := classes.placeholders(labels)) and len(labels) - len(missing) == 1:
        raise InputError(
            f"The labels are {preview(labels)}, and no class of the classifier is {preview(missing)}. {_REMEDY}"
        )
    _warn_of_merged_labels(classes, labels)
    base_codes = classes.codes(base_labels)
    if only_base_classes:
        classes = _restrict(classes, sorted(set(base_codes[base_codes >= 0].tolist())), outputs)
    elif base_labels and (base_codes < 0).all():
        warn(f"No label of the base set ({preview(base_labels)}) matches a class, so its items cannot vote. {_REMEDY}")
    return classes.spelled_as(labels, base_labels, integer=items.integer_labels)


def _dataset_class_names(items: Items, width: int) -> list[str] | None:
    """Get the data set's own class names, if they can name the outputs of a classifier that was trained on it."""
    names = items.class_names or []
    return names if len(names) == width and not any(map(is_number, names)) else None


def matches_by_name(items: Items, outputs: Outputs) -> bool:
    """Tell whether the labels are matched to the outputs by their names, with no numbering in between."""
    predictions = () if outputs.predictions is None else outputs.predictions
    is_borrowed = items.class_names and outputs.scores is not None and not outputs.class_names
    return not is_borrowed and not any(map(is_number, filter(None, {*(items.labels or ()), *predictions})))


def _restrict(classes: Classes, kept: list[int], outputs: Outputs) -> Classes:
    """Keep only the classes with these codes, for `only_base_classes`."""
    if outputs.scores is None:
        raise InputError("`only_base_classes=True` needs a score for every class. Give logits or probabilities.")
    if len(kept) < 2:
        raise InputError(
            f"`only_base_classes=True` needs base labels that match at least 2 classes, but they match {len(kept)}. "
            "Index a folder with one subfolder for each class."
        )
    return classes.only(kept)


def named_codes(classes: Classes, names: Sequence[object], keyword: str) -> list[int]:
    """Look up the codes of the classes that the argument `keyword` names, and refuse unknown ones."""
    texts = as_text(np.array(names, dtype=object).reshape(-1))
    codes = classes.codes(texts)
    if (codes < 0).any():
        unknown = preview(name for name, code in zip(texts, codes, strict=True) if code < 0)
        raise InputError(f"`{keyword}` names {unknown}, but the classes are {preview(classes.spelled, 10)}.")
    return list(codes.tolist())


def is_labeled(classes: Classes, labels: list[Label]) -> Bools:
    """Mark the labels that are neither missing nor a placeholder such as NA."""
    return np.array(list(map(bool, classes.without_placeholders(labels))), bool)


def require_labels(items: Items) -> None:
    """Refuse a source in which no item has a label."""
    if not items.labels or not any(items.labels):
        raise InputError(
            f"{items.name} has no labels. Give a folder with one subfolder for each class, "
            f"a table with a label column, or labels with the embeddings.{items.label_hint}"
        )


def require_known_label(classes: Classes, labels: Iterable[Label]) -> None:
    """Refuse labels of which none is a class of the gate."""
    distinct = sorted(filter(None, set(labels) - {NO_CLASS}))
    if distinct and (classes.codes(distinct) < 0).all():
        raise InputError(
            f"None of the labels ({preview(distinct)}) matches a class of the gate ({preview(classes.spelled)}). "
            "Spell them as the calibration labels were."
        )


def _warn_of_merged_labels(classes: Classes, labels: list[str]) -> None:
    """Warn if distinct labels are read as one class."""
    codes = classes.codes(labels)
    uses = np.bincount(codes + 1)
    if merged := [label for label, code in zip(labels, codes, strict=True) if code >= 0 and uses[code + 1] > 1]:
        warn(f"The labels {preview(merged, 10)} are read as spellings of fewer classes. Rename any that are not.")


def grade_predictions(classes: Classes, predictions: list[str], labels: list[str]) -> Bools:
    """Mark the predictions that agree with their labels, and warn of mistakes whose label is no known class."""
    correct = classes.agree(predictions, labels)
    warn_of_unknown_labels(classes, [label for label, right in zip(labels, correct, strict=True) if not right])
    return correct


def warn_of_unknown_labels(classes: Classes, labels: list[str]) -> None:
    """Warn of labels that match no class, and so count as errors."""
    unknown = [
        label for label, code in zip(labels, classes.codes(labels), strict=True) if code < 0 and label != NO_CLASS
    ]
    if unknown:
        warn(
            f"No class of the classifier matches the labels {preview(sorted(set(unknown)), 10)}, "
            f"so they count as errors ({pluralize(len(unknown), 'item')})."
        )
