"""Confidence and OOD scores, as pure functions on NumPy arrays: no torch, no files."""
