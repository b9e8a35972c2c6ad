"""All that steps change, and copies of it: the best so far, and a running average."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from pydl._core.ops.optim import sums_of_squares
from pydl._core.tensor.tensor import Tensor
from pydl._nested import copied
from pydl.io._container.schema import Count
from pydl.io._container.scratch import evict_all, spilled
from pydl.nn import Module
from pydl.train._step.pipeline import GradientPipeline, blocks

Weights = dict[str, Tensor]


class Learner:
    """The model, any parameters that only the optimizer has, the optimizer's state, and the parameters' average."""

    def __init__(self, model: Module, pipeline: GradientPipeline) -> None:
        self.model, self.optimizer, self._pipeline, self._config = model, pipeline.optimizer, pipeline, pipeline.config
        self.averaged_steps = 0
        self._averages: list[Tensor] = []
        self._is_average_in_place = False

    def _outsiders(self) -> Weights:
        own = set(self.model.parameters())
        others = [each for group in self.optimizer.param_groups for each in group["params"] if each not in own]
        return {f"(optimizer).{number}": each for number, each in enumerate(others)}

    def is_finite(self) -> bool:
        return math.isfinite(sum(sums_of_squares(self._pipeline._optimized())))

    def signature(self) -> str:
        """Far cheaper than a digest, and enough to show that somebody has changed the parameters.

        A table with `max_norm` changes itself at any look-up.
        """
        renormed = {p for each in self.model.modules() if vars(each).get("max_norm") for p in each.parameters()}
        floats = [p.detach() for p in self._pipeline._everything if p.is_floating_point() and p not in renormed]
        return str([sums_of_squares(floats), [float(each.sum()) for each in floats]])

    def _live_weights(self) -> Weights:
        return {**self.model.state_dict(), **self._outsiders()}

    def copy_of(self, value: Any) -> Any:
        return spilled(value, self._config.checkpoint_dir)

    def weights(self) -> Weights:
        return dict(self.copy_of(self._live_weights()))

    def averaged_weights(self) -> Weights:
        with self.averaged():
            return self.weights()

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """From a copy that the trainer has made or read."""
        outsiders = self._outsiders()
        own = {name: each for name, each in weights.items() if name not in outsiders}
        # A module may keep its extra state as it is given.
        own |= {name: copied(own[name]) for name in own if str(name).endswith("_extra_state")}
        self.model.load_state_dict(own)
        for name in outsiders.keys() & weights.keys():
            outsiders[name].detach().copy_(weights[name])
        evict_all(weights)

    def groups(self) -> list[dict[str, Any]]:
        """A copy of the optimizer's options."""
        groups = [{key: each[key] for key in each if key != "params"} for each in self.optimizer.param_groups]
        return list(self.copy_of(groups))

    def load_moments(self, moments: Any, groups: Any = None) -> None:
        """Set the optimizer's state. Its rates and other options stay as they are, unless `groups` has them."""
        self.optimizer.state.clear()  # Freed before the next is made.
        groups = groups or self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})
        evict_all(moments)

    def snapshot(self) -> dict[str, Any]:
        average = {"count": self.averaged_steps, "averages": self._averages}
        moments = self.optimizer.state_dict()["state"]
        return dict(self.copy_of({"model": self._live_weights(), "moments": moments, "average": average}))

    def restore(self, snapshot: Mapping[str, Any], groups: Any = None) -> None:
        self.load_weights(snapshot["model"])
        self.load_moments(snapshot["moments"], groups)
        saved, parameters = snapshot["average"], self._pipeline._parameters if self._config.weight_averaging else ()
        self._averages = [each.to(like, copy=True) for each, like in zip(saved["averages"], parameters, strict=False)]
        self.averaged_steps = saved["count"] if self._averages else 0
        evict_all(saved)

    def update_average(self) -> None:
        """An exponential moving average, which is the plain mean until that forgets more slowly."""
        parameters, self.averaged_steps = self._pipeline._parameters, self.averaged_steps + 1
        share = max(1 - (self._config.weight_averaging or 0), 1 / self.averaged_steps)
        for average, parameter in zip(self._averages, parameters, strict=False):
            for average_block, block in blocks(average, parameter.detach()):
                average_block.add_((block - average_block).mul_(share))
        self._averages += [each.detach().clone() for each in parameters[len(self._averages) :]]

    def forget_average(self) -> None:
        self.averaged_steps, self._averages = 0, []

    def _swap_averages(self) -> None:
        self._is_average_in_place = not self._is_average_in_place
        for number, parameter in enumerate(self._pipeline._parameters[: len(self._averages)]):
            parameter.data, self._averages[number] = self._averages[number], parameter.detach()

    @contextmanager
    def averaged(self, is_wanted: bool = True) -> Iterator[None]:
        """The average, if there is one, in place of the parameters; or else the parameters themselves."""
        with ExitStack() as stack:
            if is_wanted != self._is_average_in_place:
                self._swap_averages()
                stack.callback(self._swap_averages)
            yield


@dataclass(frozen=True)
class Best:
    """The best value so far of the figure `by`, with its epoch and weights. Patience counts from `since`."""

    by: str
    smaller_is_better: bool
    since: Count = 0
    cost: float = math.nan
    epoch: Count = 0
    weights: dict[str, Any] | None = None
    moments: dict[Any, Any] | None = None

    def is_beaten_by(self, cost: float, min_improvement: float) -> bool:
        gain = self.cost - cost if self.smaller_is_better else cost - self.cost
        return math.isfinite(cost) and (self.weights is None or gain > abs(self.cost) * min_improvement)
