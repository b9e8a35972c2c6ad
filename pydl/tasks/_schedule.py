"""The learning rate over a run of `pydl train`."""

from pydl.optim import Optimizer
from pydl.train import Controller, Trainer


class LinearSchedule(Controller):
    """Each group's rate rises to its `initial_lr`, stays there, and falls to 0.

    `warm_up` and `decay` are the shares of the `steps` that the rise and the fall take.
    """

    def __init__(self, steps: int, warm_up: float = 0.0, decay: float = 1.0) -> None:
        self._steps, self._warm_up, self._decay = steps, warm_up, decay

    def set_rates(self, optimizer: Optimizer, step: int) -> None:
        """For the step that follows `step` others."""
        rising = (step + 1) / max(self._warm_up * self._steps, 1)
        factor = max(min(rising, 1, (1 - step / self._steps) / self._decay), 0)
        for group in optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor

    def after_step(self, trainer: Trainer) -> None:
        self.set_rates(trainer.optimizer, trainer.step)

    def _settings(self) -> list[object]:
        return []  # A finished run may be given more epochs.
