"""Taking a state dict into a tree of modules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance, checked_tensor
from pydl.errors import ArgumentError, DTypeError
from pydl.nn.parameter import Parameter

if TYPE_CHECKING:
    from pydl.nn._module.module import Module

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def overrides(module: Module, method: str) -> bool:
    """Whether a subclass has its own version of one of Module's methods."""
    return sum(method in vars(base) for base in type(module).__mro__) > 1


def plan_own_load(
    module: Module, state: Mapping[str, Any], prefix: str, assign: bool, keys: IncompatibleKeys
) -> Callable[[], None]:
    """Check the entries of `state` that belong to `module` itself, and return the action that takes them in."""
    own, has_extra = module._own_state(), overrides(module, "set_extra_state")
    expected = [*own, EXTRA_STATE] if has_extra else list(own)
    keys.missing_keys.extend(prefix + name for name in expected if prefix + name not in state)
    for key in state:
        name, dot, _ = str(key).removeprefix(prefix).partition(".")
        if str(key).startswith(prefix) and (module._modules.get(name) is None if dot else name not in expected):
            keys.unexpected_keys.append(key)
    present = [name for name in own if prefix + name in state]
    given = {name: _checked_like(own[name], prefix + name, state[prefix + name]) for name in present}
    copy_in = module._plan_load(prefix[:-1], given)
    adopted = {name: _as_member(own[name], value) for name, value in given.items()} if assign else {}
    derives_state = overrides(module, "_plan_load")  # From its buffers, which it therefore takes in itself.
    if derives_state:
        adopted = {name: value for name, value in adopted.items() if name in module._parameters}

    def load() -> None:
        for name, value in adopted.items():
            setattr(module, name, value)
        if not assign or derives_state:
            copy_in()
        if has_extra and prefix + EXTRA_STATE in state:
            module.set_extra_state(state[prefix + EXTRA_STATE])

    return load


def _checked_like(current: Tensor, key: str, value: Any) -> Tensor:
    if current.is_sparse:
        return checked_instance("load_state_dict", key, value, type(current))
    return checked_tensor("load_state_dict", key, value)


def _as_member(current: Tensor, value: Tensor) -> Tensor:
    if not isinstance(current, Parameter):
        return value
    return value if isinstance(value, Parameter) else Parameter(value, current.requires_grad)


def load_state(root: Module, state_dict: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state_dict, Mapping):
        raise DTypeError(f"load_state_dict: expected a mapping, not {type(state_dict).__name__}.")
    keys = IncompatibleKeys([], [])
    actions: list[Callable[[], None]] = []
    errors: list[str] = []

    def visit(module: Module, state: dict[str, Any], prefix: str) -> None:
        arguments = state, prefix, {"assign_to_params_buffers": assign}, True, *keys, errors
        first_action = len(actions)
        for hook in list(module._load_state_dict_pre_hooks.values()):
            hook.function(module, *arguments)
        if overrides(module, "_load_from_state_dict"):
            module._load_from_state_dict(*arguments)
        else:
            actions.append(plan_own_load(module, state, prefix, assign, keys))
        for name, child in module._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                visit(child, {key: value for key, value in state.items() if str(key).startswith(path)}, path)
        for hook in list(module._load_state_dict_post_hooks.values()):
            while len(actions) > first_action:  # The hook must see the loaded values.
                actions.pop(first_action)()
            hook.function(module, keys)

    visit(root, dict(state_dict), "")
    if strict and any(keys):
        errors.append(f"Missing keys: {keys.missing_keys}. Unexpected keys: {keys.unexpected_keys}.")
    if errors:
        raise ArgumentError(f"load_state_dict: the state does not fit {type(root).__name__}. {' '.join(errors)}")
    for load in actions:
        load()
    actions.clear()  # `visit` refers to itself, so they would hold the state's memory until the next collection.
    return keys
