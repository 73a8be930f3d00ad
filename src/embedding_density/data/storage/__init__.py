"""Paths, objects in S3, and atomic writes."""
