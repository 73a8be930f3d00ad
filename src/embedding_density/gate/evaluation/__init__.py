"""Measuring a gate against labels: evaluation, out-of-distribution detection and audits."""
