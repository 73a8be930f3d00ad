"""Running the models on a Ray cluster."""
