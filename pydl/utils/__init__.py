"""Tools around a training loop. `tensorboard` and `model_zoo` are there once they have been imported."""

from pydl.utils import checkpoint, data, dlpack

__all__ = ["checkpoint", "data", "dlpack"]
