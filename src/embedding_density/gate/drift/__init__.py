"""Drift detection without labels, for one batch and for a stream."""
