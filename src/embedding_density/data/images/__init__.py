"""Decoding images to upright 8-bit RGB."""
