"""Decode images to upright 8-bit RGB."""
