"""HTML pages and plots from finished results."""
