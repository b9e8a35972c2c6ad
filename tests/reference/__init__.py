"""Slow, obvious float64 NumPy twins of the kernels. Nothing here imports pydl."""
