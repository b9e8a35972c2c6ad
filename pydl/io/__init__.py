"""Files. Nothing is ever pickled or unpickled."""

from pydl.io._arrays import read_idx
from pydl.io._container.serialization import load, save
from pydl.io._examples.layout import Example, TextLayout
from pydl.io._examples.reader import read_examples
from pydl.io._images import Images, read_images
from pydl.io._shards.batches import ShardBatches
from pydl.io._shards.folder import convert, read_shards

__all__ = [
    "Example",
    "Images",
    "ShardBatches",
    "TextLayout",
    "convert",
    "load",
    "read_examples",
    "read_idx",
    "read_images",
    "read_shards",
    "save",
]
