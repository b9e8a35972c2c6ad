"""Recipes from files to trained models. Each command of the command line is a few lines over one of these."""

from pydl.tasks._demo import demo
from pydl.tasks._export import export
from pydl.tasks._image.train import train_image
from pydl.tasks._image.trained import TrainedImageClassifier, TrainedImageGenerator
from pydl.tasks._lm.train import train_lm
from pydl.tasks._lm.trained import TrainedLanguageModel
from pydl.tasks._loading import load
from pydl.tasks._plot import plot
from pydl.tasks._shard import shard
from pydl.tasks._text.train import train_text
from pydl.tasks._text.trained import TrainedTextClassifier

__all__ = [
    "TrainedImageClassifier",
    "TrainedImageGenerator",
    "TrainedLanguageModel",
    "TrainedTextClassifier",
    "demo",
    "export",
    "load",
    "plot",
    "shard",
    "train_image",
    "train_lm",
    "train_text",
]
