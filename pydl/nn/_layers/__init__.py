"""The dense layers, a file for each family."""
