"""Calibration: choosing a confidence score, and certifying its threshold on labeled items."""
