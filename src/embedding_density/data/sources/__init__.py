"""Readers that turn folders, tables, shards and Python objects into `Items`."""
