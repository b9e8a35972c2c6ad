"""Layers with 8-bit weights, and `pydl.quantize`, which makes them."""
