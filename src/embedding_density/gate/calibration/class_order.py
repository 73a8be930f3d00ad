"""Detect that the labels, the classifier's outputs and the base set number their classes differently."""

import numpy as np
import scipy

from ...arrays import Ints, Objects
from ...data.classes import Classes, is_number
from ...errors import InputError, warn

# The gain in accuracy from which another order of the classes is suspected.
_MIN_ACCURACY_GAIN = 0.15


def check_class_order(classes: Classes, predicted: Ints, true: Ints, *, by_name: bool) -> None:
    """Refuse predictions that fit the labels far better in another class order; only warn if matched `by_name`."""
    found = (
        None
        if classes.named_by_user
        else _describe_better_order(np.array(classes.names), predicted, true, "predictions")
    )
    if found and by_name:
        warn(f"The classifier's names for its classes may be mixed up: {found}")
    elif found:
        raise InputError(
            f"The classes seem to be in another order: {found} "
            "List the classes in the order of the classifier's outputs, and pass that as `class_names`."
        )


def check_base_order(names: Objects, voted: Ints, true: Ints) -> None:
    """Refuse neighbor votes that fit the labels far better in another order; only warn if no label is a number."""
    found = _describe_better_order(names.astype(str), voted, true, "nearest base items' votes")
    if found and any(map(is_number, names[np.unique(true[true >= 0])])):
        raise InputError(
            f"The base set's labels seem to be in another order than the calibration labels: {found} "
            "Label both alike, such as both by their folders."
        )
    if found:
        warn(f"The base set's labels may be mixed up: {found}")


def _describe_better_order(names: Objects, predicted: Ints, true: Ints, subject: str) -> str | None:
    """Describe a renumbering of `predicted` that fits much better, if there is one."""
    known = (predicted >= 0) & (true >= 0)
    predicted, true = predicted[known], true[known]
    right = predicted == true
    if not len(right) or right.mean() > 1 - _MIN_ACCURACY_GAIN:
        return None
    # ImageFolder numbers its folders as they sort: 0, 1, 10, 2.
    as_sorted = np.argsort(names, kind="stable")[predicted]
    for reordered, hint in (
        (as_sorted, " They fit in the names' sort order, as ImageFolder has it."),
        (_cross_fitted_order(predicted, true), ""),
    ):
        gained, lost = (np.bincount(true, rows) for rows in ((reordered == true) & ~right, (reordered != true) & right))
        gain = gained.sum() - lost.sum()
        # The right order helps every class. One that trades a class for another only shows a poor classifier.
        harm = (lost - gained)[lost - gained > 3 * np.sqrt(gained + lost)].sum()
        if gain > max(_MIN_ACCURACY_GAIN * len(right), 3 * np.sqrt(gained.sum() + lost.sum()), 10 * harm):
            return (
                f"{right.mean():.0%} of the {subject} match their labels, but {(reordered == true).mean():.0%} "
                f"would after reordering.{hint}"
            )
    return None


def _cross_fitted_order(predicted: Ints, true: Ints) -> Ints:
    """Renumber the predictions by the best assignment of classes, with two-fold cross-fitting.

    Each half is reordered as fits the other half, since many classes can be ordered to fit anything.
    """
    used, codes = np.unique(np.stack([predicted, true]), return_inverse=True)
    codes = codes.reshape(2, -1)
    half = np.zeros(len(true), bool)
    half[np.argsort(true, kind="stable")[::2]] = True
    reordered = np.empty_like(predicted)
    for part in (half, ~half):
        confusion = 0.5 * np.eye(len(used), dtype=np.float32)
        np.add.at(confusion, tuple(codes[:, ~part]), 1)
        _, best = scipy.optimize.linear_sum_assignment(confusion, maximize=True)
        reordered[part] = used[best[codes[0, part]]]
    return reordered
