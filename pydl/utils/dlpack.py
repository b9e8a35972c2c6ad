"""Sharing memory with other libraries."""

from pydl._core.tensor.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
