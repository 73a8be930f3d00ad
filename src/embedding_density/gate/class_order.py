"""Noticing that labels and outputs number their classes differently."""

import numpy as np
import scipy

from ..arrays import Ints
from ..data.classes import Classes
from ..errors import InputError

_MUCH_BETTER = 0.15


def check_class_order(classes: Classes, predicted: Ints, true: Ints) -> None:
    known = (predicted >= 0) & (true >= 0)
    predicted, true = predicted[known], true[known]
    right = predicted == true
    if not len(right) or right.mean() > 1 - _MUCH_BETTER:
        return
    # ImageFolder numbers its folders as they sort: 0, 1, 10, 2.
    as_sorted = np.argsort(classes.spelled, kind="stable")[predicted]
    for reordered, hint in (
        (as_sorted, " They fit if the outputs follow the names' sort order, as ImageFolder has it."),
        (_best_order_on_other_items(predicted, true), ""),
    ):
        gained, lost = ((reordered == true) & ~right).sum(), ((reordered != true) & right).sum()
        if gained - lost > max(_MUCH_BETTER * len(right), 3 * np.sqrt(gained + lost)):
            raise InputError(
                f"The classes seem to be in another order: {right.mean():.0%} of the predictions match their "
                f"labels, but {(reordered == true).mean():.0%} would after reordering.{hint} "
                "List the classes in the order of the classifier's outputs, and pass that as --class-names."
            )


def _best_order_on_other_items(predicted: Ints, true: Ints) -> Ints:
    """Each half is reordered as fits the other half, since many classes can be ordered to fit anything."""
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
