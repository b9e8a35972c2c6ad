"""Learning-rate schedules. Call a scheduler's `step` after the optimizer's, once a batch or once an epoch."""

from pydl import _exports
from pydl.optim.lr_scheduler._base import LRScheduler as LRScheduler
from pydl.optim.lr_scheduler._composite import ChainedScheduler as ChainedScheduler
from pydl.optim.lr_scheduler._composite import SequentialLR as SequentialLR
from pydl.optim.lr_scheduler._cycles import CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts
from pydl.optim.lr_scheduler._cycles import CyclicLR as CyclicLR
from pydl.optim.lr_scheduler._cycles import OneCycleLR as OneCycleLR
from pydl.optim.lr_scheduler._decays import ConstantLR as ConstantLR
from pydl.optim.lr_scheduler._decays import CosineAnnealingLR as CosineAnnealingLR
from pydl.optim.lr_scheduler._decays import ExponentialLR as ExponentialLR
from pydl.optim.lr_scheduler._decays import LinearLR as LinearLR
from pydl.optim.lr_scheduler._decays import MultiStepLR as MultiStepLR
from pydl.optim.lr_scheduler._decays import PolynomialLR as PolynomialLR
from pydl.optim.lr_scheduler._decays import StepLR as StepLR
from pydl.optim.lr_scheduler._functions import LambdaLR as LambdaLR
from pydl.optim.lr_scheduler._functions import MultiplicativeLR as MultiplicativeLR
from pydl.optim.lr_scheduler._plateau import ReduceLROnPlateau as ReduceLROnPlateau

_LRScheduler = LRScheduler  # The name that older scripts subclass.

_exports.publish(__name__)
