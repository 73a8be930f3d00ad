"""Nearest-neighbor search: exact, out of core, or through Chroma."""
