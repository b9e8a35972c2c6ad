"""Recipes from files to trained models. Each command of the command line is a few lines over one of these."""

from pydl import _exports
from pydl.tasks._demo import demo as demo
from pydl.tasks._export import export as export
from pydl.tasks._image.train import train_image as train_image
from pydl.tasks._image.trained import TrainedImageClassifier as TrainedImageClassifier
from pydl.tasks._image.trained import TrainedImageGenerator as TrainedImageGenerator
from pydl.tasks._lm.train import train_lm as train_lm
from pydl.tasks._lm.trained import TrainedLanguageModel as TrainedLanguageModel
from pydl.tasks._loading import load as load
from pydl.tasks._plot import plot as plot
from pydl.tasks._pretrained.decoder import PretrainedDecoder as PretrainedDecoder
from pydl.tasks._pretrained.encoder import PretrainedEncoder as PretrainedEncoder
from pydl.tasks._quantize import quantize as quantize
from pydl.tasks._script import run as run
from pydl.tasks._shard import shard as shard
from pydl.tasks._tag.train import train_tag as train_tag
from pydl.tasks._tag.trained import TrainedTagger as TrainedTagger
from pydl.tasks._text.train import train_text as train_text
from pydl.tasks._text.trained import TrainedTextClassifier as TrainedTextClassifier

_exports.publish(__name__)
