"""Scores as pure functions on NumPy arrays: no torch, no files."""
