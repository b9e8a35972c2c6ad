"""Module: a tree of named parameters, buffers and submodules."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydl._core.dtypes import float32, float64
from pydl._core.ops.creation import empty
from pydl._core.sparse_rows import SparseRows
from pydl._core.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from pydl.nn.parameter import Parameter

_Self = TypeVar("_Self", bound="Module")
_Member = TypeVar("_Member")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def clear_grad(parameter: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        parameter.grad = None
    elif parameter.grad is not None:
        parameter.grad.zero_()


class Module:
    """The base of all layers and models. Assign parameters and submodules as attributes, and define `forward`."""

    # Members are also ordinary attributes, so reading one costs nothing extra. These record kind and order.
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _unsaved_buffers: set[str]

    def __init__(self) -> None:
        vars(self).update(_parameters={}, _buffers={}, _modules={}, _unsaved_buffers=set())
        self.training = True

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            raise UnsupportedError(f"{type(self).__name__} does not define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _register(self, registry: str, kind: type, name: str, value: object) -> None:
        if "_modules" not in vars(self):
            raise ArgumentError(f"{type(self).__name__}: call super().__init__() before assigning `{name}`.")
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"A member's name must be a non-empty string without dots, not {name!r}.")
        if value is not None and not isinstance(value, kind):
            raise DTypeError(f"`{name}` must be a {kind.__name__} or None, not {type(value).__name__}.")
        if name in ("training", "_parameters", "_buffers", "_modules") or callable(getattr(type(self), name, None)):
            raise ArgumentError(f"`{name}` cannot name a member: {type(self).__name__} already uses it.")
        for other in {"_parameters", "_buffers", "_modules"} - {registry}:
            vars(self)[other].pop(name, None)
        vars(self)[registry][name] = vars(self)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained. It is in `state_dict` if `persistent`."""
        if name in vars(self) and name not in self._buffers:
            raise ArgumentError(f"`{name}` cannot name a buffer: {type(self).__name__} already has that attribute.")
        self._register("_buffers", Tensor, name, tensor)
        (self._unsaved_buffers.discard if persistent else self._unsaved_buffers.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", Module, name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter) or name in vars(self).get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in vars(self).get("_modules", ()):
            self.add_module(name, value)
        elif name in vars(self).get("_buffers", ()):
            self._register("_buffers", Tensor, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        for registry in (self._parameters, self._buffers, self._modules):
            registry.pop(name, None)

    def named_modules(
        self, memo: set[int] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if remove_duplicate and id(self) in memo:
            return
        memo.add(id(self))
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def _named_members(
        self, members_of: Callable[[Module], Mapping[str, _Member | None]], prefix: str, recurse: bool, distinct: bool
    ) -> Iterator[tuple[str, _Member]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, distinct) if recurse else [(prefix, self)]:
            for name, member in members_of(module).items():
                if member is not None and not (distinct and id(member) in seen):
                    seen.add(id(member))
                    yield _join(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(lambda module: module._parameters, prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda module: module._buffers, prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return self._named_members(lambda module: module._modules, "", False, True)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def apply(self: _Self, fn: Callable[[Module], object]) -> _Self:
        """Call `fn` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self: _Self, mode: bool = True) -> _Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            clear_grad(parameter, set_to_none)

    def to(self: _Self, *args: Any, **kwargs: Any) -> _Self:
        """Move every parameter and buffer in place, as `Tensor.to` would. Integers keep their dtype."""
        if not empty(0).to(*args, **kwargs).is_floating_point():
            raise DTypeError(f"{type(self).__name__}.to: a module's dtype must be float32 or float64.")
        for tensor in (*self.parameters(), *self.buffers()):
            if not tensor.is_floating_point():
                continue
            source = tensor.detach()
            moved, grad = source.to(*args, **kwargs), tensor.grad
            if moved is not source:
                tensor.data = moved
                if grad is not None:
                    tensor.grad = (grad.to_dense() if isinstance(grad, SparseRows) else grad).to(moved)
        return self

    def cpu(self: _Self) -> _Self:
        return self.to("cpu")

    def double(self: _Self) -> _Self:
        return self.to(float64)

    def float(self: _Self) -> _Self:
        return self.to(float32)

    def _own_state(self) -> dict[str, Tensor]:
        buffers = {name: buffer for name, buffer in self._buffers.items() if name not in self._unsaved_buffers}
        return {name: tensor for name, tensor in {**self._parameters, **buffers}.items() if tensor is not None}

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> OrderedDict[str, Tensor]:
        """Every parameter and persistent buffer by its dotted name. The tensors share the module's memory."""
        members = self._named_members(Module._own_state, "", True, False)
        return OrderedDict((prefix + name, tensor if keep_vars else tensor.detach()) for name, tensor in members)

    def _plan_load(self, prefix: str, given: dict[str, Tensor]) -> Callable[[], None]:
        """Check this module's own entries of a state dict, and return the action that takes them in."""
        own = self._own_state()
        for name, value in given.items():
            if value.shape != own[name].shape:
                raise ShapeError(
                    f"load_state_dict: size mismatch for `{_join(prefix, name)}`: the state has shape "
                    f"{tuple(value.shape)}, but the module has {tuple(own[name].shape)}."
                )

        def load() -> None:
            for name, value in given.items():
                own[name].detach().copy_(value.detach())

        return load

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> IncompatibleKeys:
        """Copy values in by name. Everything is checked first, so a refused state changes nothing."""
        if not isinstance(state_dict, Mapping):
            raise DTypeError(f"load_state_dict: expected a mapping, not {type(state_dict).__name__}.")
        expected = self.state_dict(keep_vars=True)
        keys = IncompatibleKeys(
            [key for key in expected if key not in state_dict], [key for key in state_dict if key not in expected]
        )
        if strict and any(keys):
            raise ArgumentError(
                f"load_state_dict: the state does not fit {type(self).__name__}. "
                f"Missing keys: {keys.missing_keys}. Unexpected keys: {keys.unexpected_keys}."
            )
        for key in expected.keys() & state_dict.keys():
            if not isinstance(state_dict[key], Tensor):
                raise DTypeError(f"load_state_dict: `{key}` must be a Tensor, not {type(state_dict[key]).__name__}.")
        actions = []
        for path, module in self.named_modules(remove_duplicate=False):
            names = [name for name in module._own_state() if _join(path, name) in state_dict]
            actions.append(module._plan_load(path, {name: state_dict[_join(path, name)] for name in names}))
        for load in actions:
            load()
        return keys

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *(f"({name}): {child!r}" for name, child in self._modules.items())]
        body = "\n".join(lines)
        if self._modules or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{type(self).__name__}({body})"


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[None]:
    """Put all of `model` in training or evaluation mode, and afterwards each part back in its own."""
    modes = [(module, module.training) for module in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training
