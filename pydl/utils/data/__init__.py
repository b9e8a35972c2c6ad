"""Datasets, samplers, and the DataLoader that turns them into batches."""

from pydl import _exports
from pydl.utils.data import dataloader as dataloader
from pydl.utils.data import dataset as dataset
from pydl.utils.data import distributed as distributed
from pydl.utils.data import sampler as sampler
from pydl.utils.data.dataloader import *
from pydl.utils.data.dataset import *
from pydl.utils.data.distributed import *
from pydl.utils.data.sampler import *

_exports.publish(__name__)
