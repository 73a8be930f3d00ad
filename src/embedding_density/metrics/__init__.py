"""Plain functions on arrays that say how good a score is."""

from .detection import ood
from .selective import augrc, aurc, curve, excess_aurc, ncg, ncg_ceiling

__all__ = ["augrc", "aurc", "curve", "excess_aurc", "ncg", "ncg_ceiling", "ood"]
