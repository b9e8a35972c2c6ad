"""The training loop, its options and its controllers."""

from pydl import _exports
from pydl.train._config import TrainerConfig as TrainerConfig
from pydl.train._control.annealers import ExponentialLearningRateAnnealer as ExponentialLearningRateAnnealer
from pydl.train._control.annealers import LearningRateAnnealer as LearningRateAnnealer
from pydl.train._control.annealers import ScheduledLearningRateAnnealer as ScheduledLearningRateAnnealer
from pydl.train._control.annealers import SimpleScheduler as SimpleScheduler
from pydl.train._control.controllers import Controller as Controller
from pydl.train._control.controllers import Schedule as Schedule
from pydl.train._control.validator import TrainingValidator as TrainingValidator
from pydl.train._scipy import ScipyTrainer as ScipyTrainer
from pydl.train._step.pipeline import GradientPipeline as GradientPipeline
from pydl.train._trainer import Trainer as Trainer

_exports.publish(__name__)
