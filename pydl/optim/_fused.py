"""The base of the optimizers whose step is one compiled pass over each parameter."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from pydl._core.ops.optim import step
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_number, checked_shape, require
from pydl.autograd import enable_grad
from pydl.errors import ArgumentError, UnsupportedError
from pydl.optim.optimizer import Optimizer

Group = dict[str, Any]
Buffers = tuple[tuple[str | None, ...], float]


class FusedOptimizer(Optimizer):
    _rule: ClassVar[str]
    _counts_steps: ClassVar[bool] = True
    _non_negative: ClassVar[tuple[str, ...]]
    _own_option: ClassVar[str]  # One that tells this optimizer's saved groups from another's.

    def _buffers(self, group: Group) -> Buffers:
        """The names of the kernel's states, with None for one that `group` does not use, and their first value."""
        raise NotImplementedError

    def _settings(self, group: Group, count: float) -> dict[str, float]:
        """The kernel's numbers for a parameter's step number `count`."""
        raise NotImplementedError

    def _require_within(self, name: str, value: Any, top: float, closed: bool = False) -> None:
        value = checked_number(type(self).__name__, name, value)
        needed = "finite and not negative" if top == math.inf else f"in [0, {top}{']' if closed else ')'}"
        require(self, 0 <= value < top or (closed and value == top), name, value, needed)

    def _check_options(self, group: Group) -> None:
        for name in self._non_negative:
            self._require_within(name, group[name], math.inf)
        if group.get("differentiable"):
            raise UnsupportedError(f"{type(self).__name__}: a step cannot be `differentiable`.")

    def _check_saved(self, group: Group, states: dict[Tensor, dict[str, Any]]) -> None:
        op = type(self).__name__
        if self._own_option not in group:
            raise ArgumentError(f"{op}: the state has no `{self._own_option}`, so another kind of optimizer saved it.")
        names, _ = self._buffers({**self.defaults, **group})
        for parameter, state in states.items():
            for name in filter(None, names):
                if state.get(name) is not None:
                    checked_shape(f"{op}.load_state_dict", name, state[name], parameter.shape)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        op = type(self).__name__
        try:
            step(op, self._rule, self.param_groups, self.state, self._buffers, self._settings, self._counts_steps)
        except (TypeError, ValueError, ArithmeticError):
            for group in self.param_groups:  # Options can be edited at any time. Only a failed step pays to check them.
                self._check_options(group)
            raise
        return loss


def shared_settings(group: Group) -> dict[str, float]:
    return {"rate": group["lr"], "grad_scale": -1 if group["maximize"] else 1, "weight_decay": group["weight_decay"]}
