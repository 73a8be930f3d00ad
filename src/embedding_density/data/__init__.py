"""Sources, images, class names and tables."""
