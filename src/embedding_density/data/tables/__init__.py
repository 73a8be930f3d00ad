"""Read and write CSV, TSV, JSON Lines and Parquet tables."""
