"""Calibration, the error guarantee, decisions, drift and audits."""
