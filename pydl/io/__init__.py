"""Files. Nothing is ever pickled, and no file can run code."""

from pydl import _exports
from pydl.io._arrays import read_idx as read_idx
from pydl.io._container.serialization import load as load
from pydl.io._container.serialization import save as save
from pydl.io._examples.layout import Example as Example
from pydl.io._examples.layout import TextLayout as TextLayout
from pydl.io._examples.reader import read_examples as read_examples
from pydl.io._images import Images as Images
from pydl.io._images import read_images as read_images
from pydl.io._shards.batches import ShardBatches as ShardBatches
from pydl.io._shards.folder import convert as convert
from pydl.io._shards.folder import read_shards as read_shards

_exports.publish(__name__)
