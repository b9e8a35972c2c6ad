"""The training loop, its options and its controllers."""

from pydl.train._config import TrainerConfig
from pydl.train._control.annealers import (
    ExponentialLearningRateAnnealer,
    LearningRateAnnealer,
    ScheduledLearningRateAnnealer,
    SimpleScheduler,
)
from pydl.train._control.controllers import Controller, Schedule
from pydl.train._control.validator import TrainingValidator
from pydl.train._scipy import ScipyTrainer
from pydl.train._step.pipeline import GradientPipeline
from pydl.train._trainer import Trainer

__all__ = [
    "Controller",
    "ExponentialLearningRateAnnealer",
    "GradientPipeline",
    "LearningRateAnnealer",
    "Schedule",
    "ScheduledLearningRateAnnealer",
    "ScipyTrainer",
    "SimpleScheduler",
    "Trainer",
    "TrainerConfig",
    "TrainingValidator",
]
