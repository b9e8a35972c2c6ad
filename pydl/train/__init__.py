"""The training loop, its options and its controllers."""

from pydl.train._annealers import (
    ExponentialLearningRateAnnealer,
    LearningRateAnnealer,
    ScheduledLearningRateAnnealer,
    SimpleScheduler,
)
from pydl.train._config import TrainerConfig
from pydl.train._controllers import Controller, Schedule
from pydl.train._pipeline import GradientPipeline
from pydl.train._scipy import ScipyTrainer
from pydl.train._trainer import Trainer
from pydl.train._validator import TrainingValidator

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
