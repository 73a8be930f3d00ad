"""Spreading the models over a Ray cluster."""
