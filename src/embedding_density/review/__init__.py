"""Labeling a gate's rejected and audit rows: their order, the choices for each, and the file of labels."""
