"""Metrics for selective prediction and OOD detection, as plain functions on arrays."""

from .detection import ood
from .selective import augrc, aurc, curve, excess_aurc, ncg, ncg_ceiling

__all__ = ["augrc", "aurc", "curve", "excess_aurc", "ncg", "ncg_ceiling", "ood"]
