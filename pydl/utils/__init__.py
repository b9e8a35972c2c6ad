"""Tools around a training loop."""

from pydl.utils import data, dlpack

__all__ = ["data", "dlpack"]
