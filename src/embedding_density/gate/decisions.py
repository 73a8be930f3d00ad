"""`Decisions`, the table that `Gate.predict` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Bools, Floats, Ints, Objects
from ..data.content_columns import to_cell
from ..data.tables.results import ResultTable
from .estimate import Estimate, summarize
from .features import Features
from .provenance import Provenance

REASONS = ("unreadable", "unfamiliar", "uncertain", "accepted")


@dataclass(frozen=True, repr=False, eq=False)
class Decisions(ResultTable):
    """A table of a gate's decisions, with one row for each item, in input order.

    Each column is a NumPy attribute, in which a missing number is NaN and a missing text is None. Index it by a number
    for one row as a dictionary, or by a slice, a mask or a list for a smaller table.

    Attributes:
        id: The item's id.
        prediction: The gate's answer, named as in the calibration labels. Without corrections, it is the classifier's.
        accepted: Whether the gate accepts the prediction.
        reason: "accepted", or why not: "uncertain", "unfamiliar" or "unreadable".
        confidence: The score that is compared with `gate.threshold`. For "fused", the chance of being right.
        distance: The distance to the N-th nearest base item, where N is `gate.neighbors`.
        familiarity: A p-value: about the fraction of calibration items that fit the base set no better than this one.
        vote: The fraction of the nearest base items' weighted vote that goes to the predicted class.
        suggested_label: Another class, if it has at least two thirds of that vote.
        nearest: The id of the nearest base item.
        neighbors: A list of the nearest base items, each as `{id, label, distance}`.
        audit: Whether the item was drawn for an audit.
        gate: The gate's id.
        problem: Why the item is unreadable.
        original_prediction: The classifier's own prediction.
        candidates: A list of classes, likeliest first, that holds the true one for 95% of items.
        sampled: Whether the item is in the random sample that `audit_rate` draws. Its accepted items are the audit.
        digest: A hash of the item's content, or else of its embedding, by which a label finds its item.
        sketch: For an unfamiliar item, a hash of its embedding, by which `review` finds similar ones.
        path: Where the image lies. It is None, and no column, unless the items are files.
        text: The text. It is None, and no column, unless the items are texts.
        group: The name of the item's group. It is None, and no column, unless groups were given.
        support: Not a column. The score that `familiarity` ranks; higher is more familiar.
        top_probability: Not a column. The classifier's own confidence in its prediction.
        contents: Not a column. Each item's text, or where its image can be found again, for reports.
        content_column: Not a column. "path", "text" or None.
        provenance: Not a column. The source, the time and the warnings, for reports.
        nearest_items: Not a column. The arrays behind `nearest` and `neighbors`.
        candidate_lists: Not a column. The array behind `candidates`.
        chances: Not a column. The array behind the estimates.
        estimated_accuracy: An estimate, with no guarantee, of the classifier's accuracy on the readable rows.
        estimated_accuracy_range: The lowest and the highest plausible value of that.
        estimated_error: The same for the error among the accepted rows. NaN if there are none.
        estimated_error_range: The lowest and the highest plausible value of that.
        carried: The source table's other columns, by name. Each is also an attribute, and is saved after the others.
        features: Not a column. What `Monitor.update` needs of the readable items; None for over 100,000 items.
        feature_rows: Not a column. Each item's row in `features`, or -1 if it is unreadable.

    Example:
        >>> decisions = gate.predict(x_new, logits=z_new)
        >>> decisions[decisions.accepted][0]["reason"]
        'accepted'
    """

    COLUMNS = (
        *("id", "prediction", "accepted", "reason", "confidence", "distance", "familiarity", "vote"),
        *("suggested_label", "nearest", "neighbors", "audit", "gate", "problem"),
        *("original_prediction", "candidates", "sampled", "digest", "sketch"),
    )
    ADDED_COLUMNS = COLUMNS[COLUMNS.index("original_prediction") :]
    OPTIONAL_COLUMNS = ("path", "text", "group")

    prediction: Objects
    original_prediction: Objects
    candidate_lists: pa.ListArray
    chances: Floats
    accepted: Bools
    reason: Objects
    confidence: Floats
    distance: Floats
    familiarity: Floats
    vote: Floats
    suggested_label: Objects
    audit: Bools
    sampled: Bools
    digest: Objects
    sketch: Objects
    gate: Objects
    group: Objects | None
    support: Floats
    top_probability: Floats
    contents: Any
    content_column: str | None
    provenance: Provenance
    features: Features | None
    feature_rows: Ints

    @cached_property
    def candidates(self) -> Objects:
        """Each item's candidate classes, as a list."""
        return np.fromiter(self.candidate_lists.to_pylist(), dtype=object, count=len(self))

    @cached_property
    def path(self) -> Objects | None:
        """Where each image lies, if the items are files."""
        return self._content_cells("path")

    @cached_property
    def text(self) -> Objects | None:
        """Each text, if the items are texts."""
        return self._content_cells("text")

    def _content_cells(self, column: str) -> Objects | None:
        return np.fromiter(map(to_cell, self.contents), object, len(self)) if column == self.content_column else None

    def _derived_columns(self) -> dict[str, pa.Array]:
        contents = {name: pa.array(getattr(self, name), pa.string()) for name in filter(None, [self.content_column])}
        return super()._derived_columns() | {"candidates": self.candidate_lists} | contents

    @cached_property
    def _estimate(self) -> Estimate:
        is_read = self.reason != "unreadable"
        return summarize(self.chances[is_read], self.accepted[is_read])

    @property
    def estimated_accuracy(self) -> float:
        """An estimate of the classifier's accuracy on these items."""
        return self._estimate.estimated_accuracy

    @property
    def estimated_accuracy_range(self) -> tuple[float, float]:
        """The plausible range of that accuracy."""
        return self._estimate.estimated_accuracy_range

    @property
    def estimated_error(self) -> float:
        """An estimate of the error among the accepted items."""
        return self._estimate.estimated_error

    @property
    def estimated_error_range(self) -> tuple[float, float]:
        """The plausible range of that error."""
        return self._estimate.estimated_error_range

    def summary(self) -> dict[str, Any]:
        """Sum up the decisions in plain values, as the `predict` command prints them in JSON.

        Returns:
            The number of `items`, of each of the `reasons`, of `corrected` ones and of those marked for `audit`; the
            `coverage`; and the estimates with their ranges.

        Example:
            >>> decisions.summary()["items"]
            600
        """
        return {
            "items": len(self),
            "coverage": int(self.accepted.sum()) / max(len(self), 1),
            "reasons": self.reasons(),
            "corrected": int((self.prediction != self.original_prediction).sum()),
            "audit": int(self.audit.sum()),
            **self._estimate._asdict(),
        }

    def reasons(self) -> dict[str, int]:
        """Count the items for each reason.

        Returns:
            The number of "unreadable", "unfamiliar", "uncertain" and "accepted" items.

        Example:
            >>> decisions.reasons()
            {'unreadable': 0, 'unfamiliar': ..., 'uncertain': ..., 'accepted': ...}
        """
        return {reason: int((self.reason == reason).sum()) for reason in REASONS}
