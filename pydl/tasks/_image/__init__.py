"""Image classifiers and generators."""
