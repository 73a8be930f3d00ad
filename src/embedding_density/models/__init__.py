"""Loading and running embedders and classifiers."""
