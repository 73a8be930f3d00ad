"""Coverage and error for each predicted class. The certificate says nothing about these."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Objects
from ..metrics.intervals import interval, lower_bound


@dataclass(frozen=True)
class ClassResult:
    """The intervals are exact, at 95%. `error` is NaN where nothing was accepted."""

    name: str
    items: int
    accepted: int
    wrong: int
    coverage: float
    coverage_interval: tuple[float, float]
    error: float
    error_interval: tuple[float, float]
    far_above_target: bool


def per_class(predictions: Objects, accepted: Bools, correct: Bools, target: float | None) -> list[ClassResult]:
    """Most doubtful first. Without a `target`, a class is held against the error of all accepted items."""
    names, codes = np.unique(predictions.astype(str), return_inverse=True)
    items, taken, wrong = (
        np.bincount(codes[rows], minlength=len(names)).tolist() for rows in (slice(None), accepted, accepted & ~correct)
    )
    target = sum(wrong) / max(sum(taken), 1) if target is None else target
    results = [
        ClassResult(
            name=str(name),
            items=total,
            accepted=kept,
            wrong=mistakes,
            coverage=kept / total,
            coverage_interval=interval(kept, total),
            error=mistakes / kept if kept else float("nan"),
            error_interval=interval(mistakes, kept),
            # Among many classes some look bad by chance, so the 5% is shared between them.
            far_above_target=mistakes >= 2 * target * kept and lower_bound(mistakes, kept, 0.05 / len(names)) > target,
        )
        for name, total, kept, mistakes in zip(names, items, taken, wrong, strict=True)
    ]
    return sorted(results, key=lambda result: (not result.far_above_target, -result.error_interval[0], result.name))
