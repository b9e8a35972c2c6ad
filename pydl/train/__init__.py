"""The training loop."""

from pydl.train._config import TrainerConfig
from pydl.train._trainer import Controller, Trainer

__all__ = ["Controller", "Trainer", "TrainerConfig"]
