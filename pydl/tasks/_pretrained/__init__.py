"""Models that others have trained, in the files that `transformers` saves."""
