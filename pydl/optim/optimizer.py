"""What all optimizers share: parameter groups and their state."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any

from pydl._core.ops.optim import clear_grads
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, UnsupportedError, kind_of
from pydl.nn._module.module import clear_grad

__all__ = ["Optimizer", "ParamsT", "required"]

ParamsT = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]


class _Required:
    """The default of an option that every group must give."""

    def __repr__(self) -> str:
        return "<required parameter>"

    def __reduce__(self) -> str:
        return "required"


required: Any = _Required()


def _copy_for(parameter: Tensor, value: Any) -> Any:
    """A copy of saved state, with its tensors on `parameter`'s device and its floats in that precision."""
    if isinstance(value, Tensor):
        return value.detach().to(parameter if value.is_floating_point() else parameter.device, copy=True)
    if type(value) is dict:
        return {key: deepcopy(item) if key == "step" else _copy_for(parameter, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy_for(parameter, item) for item in value)
    return deepcopy(value)


class Optimizer:
    """The base class. `params` is an iterable of tensors, or of dicts with "params" and options for those alone.

    A subclass defines `step`, reading `param_groups` and keeping what it needs in `state[parameter]`.
    """

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        given = self.__listed(params)
        if not given:
            raise ArgumentError(f"{type(self).__name__}: got an empty parameter list.")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __listed(self, params: object) -> list[Any]:
        op = type(self).__name__
        if isinstance(params, set):
            raise DTypeError(f"{op}: parameters must come in a fixed order, which a set does not have.")
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise DTypeError(f"{op}: `params` must be an iterable of tensors, not {kind_of(params)}.")
        return list(params)

    def _check_options(self, group: dict[str, Any]) -> None:
        """Raise if a group's options make no sense."""

    def _check_saved(self, group: dict[str, Any], states: dict[Tensor, dict[str, Any]]) -> None:
        """Raise if a saved group, or the saved state of its parameters, does not suit this optimizer."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more tensors, given as a dict with "params" and any options that differ from the defaults."""
        op = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise DTypeError(f"{op}: a parameter group must be a dict with the key 'params'.")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else self.__listed(given)
        group = {**self.defaults, **param_group, "params": params}
        if params and all(isinstance(item, tuple) and len(item) == 2 for item in params):
            group["param_names"], group["params"] = map(list, zip(*params, strict=True))
        seen = {id(parameter) for other in self.param_groups for parameter in other["params"]}
        for parameter in group["params"]:
            if not isinstance(parameter, Tensor):
                raise DTypeError(f"{op}: only tensors can be optimized, not {kind_of(parameter)}.")
            if not parameter.is_leaf:
                raise ArgumentError(f"{op}: a tensor that was computed from others cannot be optimized.")
            if id(parameter) in seen:
                raise ArgumentError(f"{op}: a parameter of shape {tuple(parameter.shape)} is listed twice.")
            seen.add(id(parameter))
        for name, value in group.items():
            if value is required:
                raise ArgumentError(f"{op}: a parameter group does not give the required option `{name}`.")
        self._check_options(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the `.grad` of each of its parameters to None, or without `set_to_none` zero it in place."""
        for group in self.param_groups:
            if set_to_none:
                clear_grads(group["params"])
                continue
            for parameter in group["params"]:
                clear_grad(parameter, False)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure`, if given, is called first and its result returned."""
        raise UnsupportedError(f"{type(self).__name__} does not define step().")

    def state_dict(self) -> dict[str, Any]:
        """The options and state, with parameters numbered in order. The tensors are the live ones."""
        parameters = self._parameters()
        numbers = {parameter: number for number, parameter in enumerate(parameters)}
        state: dict[Any, Any] = {numbers[p]: dict(self.state[p]) for p in parameters if self.state.get(p)}
        state.update({key: value for key, value in self.state.items() if not isinstance(key, Tensor)})
        return {
            "state": state,
            "param_groups": [{**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a copy of what `state_dict` returned. A refused state changes nothing."""
        op = type(self).__name__
        try:
            saved_groups = deepcopy(state_dict["param_groups"])
            numbers = [[int(number) for number in group["params"]] for group in saved_groups]
            saved = dict(state_dict["state"])
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(f"{op}: `state_dict` is not an optimizer's state ({error!r}).") from None
        sizes = list(map(len, numbers)), [len(group["params"]) for group in self.param_groups]
        if sizes[0] != sizes[1]:
            raise ArgumentError(f"{op}: the state has groups of {sizes[0]} parameters, not of {sizes[1]}.")
        groups, states = [], {}
        for saved_group, group_numbers, group in zip(saved_groups, numbers, self.param_groups, strict=True):
            pairs = zip(group_numbers, group["params"], strict=True)
            loaded = {tensor: _copy_for(tensor, saved.pop(number)) for number, tensor in pairs if number in saved}
            if not all(isinstance(state, Mapping) for state in loaded.values()):
                raise ArgumentError(f"{op}: each parameter's saved state must be a dict.")
            self._check_saved(saved_group, loaded)
            names = {"param_names": group["param_names"]} if "param_names" in group else {}
            groups.append({**self.defaults, **names, **saved_group, "params": group["params"]})
            self._check_options(groups[-1])
            states.update(loaded)
        self.__setstate__({"param_groups": groups, "state": defaultdict(dict, {**states, **deepcopy(saved)})})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Runs on loading and on copying. Subclasses extend it to fill in options that older states lack."""
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])
