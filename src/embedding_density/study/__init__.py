"""The `study` command's work: the paper's tables and figures, for the data and models that a TOML file names."""
