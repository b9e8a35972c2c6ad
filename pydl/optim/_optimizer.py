"""What all optimizers share: parameter groups, their state, and the loop over them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, ClassVar

from pydl._core.ops.optim import check_step
from pydl._core.tensor import Tensor
from pydl.autograd import enable_grad
from pydl.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from pydl.nn._module import clear_grad

Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer:
    """The base class. `params` is an iterable of tensors, or of dicts with "params" and options for those alone."""

    _buffer_names: ClassVar[tuple[str, ...]] = ()  # The parts of a parameter's state that have its shape.

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise DTypeError(f"{self._name}: `params` must be an iterable of tensors, not {type(params).__name__}.")
        given: list[Any] = list(params)
        if not given:
            raise ArgumentError(f"{self._name}: got an empty parameter list.")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _check_options(self, group: dict[str, Any]) -> None:
        """Raise if a group's options make no sense."""

    def _require_non_negative(self, group: dict[str, Any], *names: str) -> None:
        for name in names:
            if not 0 <= group[name] < math.inf:
                raise ArgumentError(f"{self._name}: `{name}` must be finite and not negative, but it is {group[name]}.")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        params = param_group["params"]
        if isinstance(params, set):
            raise DTypeError(f"{self._name}: parameters must come in a fixed order, which a set does not have.")
        group = {**self.defaults, **param_group, "params": [params] if isinstance(params, Tensor) else list(params)}
        seen = {id(parameter) for other in self.param_groups for parameter in other["params"]}
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor):
                raise DTypeError(f"{self._name}: only tensors can be optimized, not {type(parameter).__name__}.")
            if not parameter.is_leaf:
                raise ArgumentError(f"{self._name}: a tensor that was computed from others cannot be optimized.")
            if id(parameter) in seen:
                raise ArgumentError(f"{self._name}: a parameter of shape {tuple(parameter.shape)} is listed twice.")
            seen.add(id(parameter))
        self._check_options(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _buffers(self, state: dict[str, Any]) -> dict[str, Tensor]:
        return {name: state[name] for name in self._buffer_names if state.get(name) is not None}

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters():
            clear_grad(parameter, set_to_none)

    def _update(self, parameter: Tensor, group: dict[str, Any], state: dict[str, Any]) -> None:
        raise UnsupportedError(f"{self._name} does not define step().")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure`, if given, is called first and its result returned."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        work = [(tensor, group) for group in self.param_groups for tensor in group["params"] if tensor.grad is not None]
        for parameter, _ in work:  # A step that is refused changes nothing.
            check_step(self._name, parameter, self._buffers(self.state[parameter]))
        for parameter, group in work:
            self._update(parameter, group, self.state[parameter])
        return loss

    def state_dict(self) -> dict[str, Any]:
        """The options and state, with parameters numbered in order. The tensors are the live ones."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {numbers[parameter]: dict(state) for parameter, state in self.state.items() if state},
            "param_groups": [{**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a copy of what `state_dict` returned."""
        saved = deepcopy(state_dict)
        sizes = [[len(group["params"]) for group in groups] for groups in (saved["param_groups"], self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ArgumentError(f"{self._name}: the state has groups of {sizes[0]} parameters, not of {sizes[1]}.")
        groups, states = [], {}
        for saved_group, group in zip(saved["param_groups"], self.param_groups, strict=True):
            groups.append({**self.defaults, **saved_group, "params": group["params"]})
            self._check_options(groups[-1])
            for number, parameter in zip(saved_group["params"], group["params"], strict=True):
                state = states[parameter] = saved["state"].get(number, {})
                for name, buffer in self._buffers(state).items():
                    if buffer.shape != parameter.shape:
                        raise ShapeError(
                            f"{self._name}: the saved `{name}` has shape {tuple(buffer.shape)}, "
                            f"but its parameter has {tuple(parameter.shape)}."
                        )
                    state[name] = buffer.to(parameter)
        self.param_groups, self.state = groups, defaultdict(dict, states)
