"""One loader for each format of model or checkpoint."""
