"""Read and check what the caller gives (items, labels, classifier outputs), and write files and tables."""
