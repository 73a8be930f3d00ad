"""Presenting finished results: sentences and tables for the terminal, and HTML pages with plots."""
