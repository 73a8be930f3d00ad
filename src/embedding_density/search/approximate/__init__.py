"""Approximate search on an inverted-file (IVF) index of Lance's, from a disk or S3."""
