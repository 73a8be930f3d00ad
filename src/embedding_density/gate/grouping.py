"""Leaving out the items that would be counted twice."""

import numpy as np

from ..arrays import Bools, Floats
from ..index.index import Index
from ..scores.density import squared
from ..scores.duplicates import closeness_ratio, copies_of_base, group_leaders, largest_groups
from ..scores.vote import VOTERS
from .observing import Observed

# Beyond float16 rounding of a stored unit vector, as a squared distance.
_ROUNDING = 4e-7
_BURSTY_SHARE, _WIDENING, _RECENT_ITEMS = 0.2, 2.5, 100
_FOREIGN_REACH = 0.1
# Grouping compares every pair, so a larger set is sampled.
MOST_GROUPED = 100_000


def in_base_set(index: Index, observed: Observed) -> Bools:
    # Every use of a gate searches at least this deep, so all of them leave out the same items.
    distances = squared(observed.distances[:, :VOTERS], index.metric)
    found = copies_of_base(
        distances, observed.vectors, largest_groups(index.class_sizes(observed.rows[:, 0]), len(index))
    )
    # Directions in a plane lie too densely for rounding to tell a copy from a neighbor.
    found |= distances[:, 0] <= (_ROUNDING if index.metric == "cosine" and index.dimensions > 2 else 0)
    if observed.digests:
        found |= index.holds(observed.digests)
    return found


def radii(index: Index, observed: Observed, usual_distance: float, compared: int, foreign: Bools | bool) -> Floats:
    """Within what squared distance another item is a near-duplicate of each.

    Unrelated items are about as far from each other as from the base set. The cap at the
    calibration set's `usual_distance` keeps a new, tight class from passing as copies of one item.
    An embedder sees little difference among `foreign` items, so those must be much closer still.
    """
    nearest = squared(np.minimum(observed.distances[:, 0], usual_distance), index.metric)
    return (
        closeness_ratio(index.dimensions, compared / len(index))
        * nearest
        * np.where(foreign, _FOREIGN_REACH, 1).astype(nearest.dtype)
    )


def first_of_groups(index: Index, observed: Observed, usual_distance: float, foreign: Bools | bool = False) -> Bools:
    return leading(observed.vectors, radii(index, observed, usual_distance, len(observed), foreign))[0]


def leading(vectors: Floats, reaches: Floats, settled: int = 0, repeated_lately: float = 0.0) -> tuple[Bools, float]:
    """Which items are the first of their groups, and the share of recent items that are plainly repeats.

    Where that share is high the data comes in bursts, and a frame that strays further belongs to one too.
    """
    places = np.arange(len(vectors))
    leads = group_leaders(vectors, reaches, settled) == places
    earlier = min(settled, _RECENT_ITEMS)
    repeated = float(earlier * repeated_lately + (~leads).sum()) / (earlier + len(vectors) - settled)
    if repeated >= _BURSTY_SHARE:
        kept = np.flatnonzero(leads)
        leads[kept] = group_leaders(vectors[kept], _WIDENING * reaches[kept], settled) == places[: len(kept)]
    return leads, repeated
