"""Files. Nothing is ever pickled or unpickled."""

from pydl.io._serialization import load, save

__all__ = ["load", "save"]
