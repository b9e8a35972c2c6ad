"""Module: a tree of named parameters, buffers and submodules."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydl._core.dispatch.module_call import shorten_calls
from pydl._core.ops.creation import empty
from pydl._core.tensor.device import device as Device
from pydl._core.tensor.dtypes import float32, float64
from pydl._core.tensor.layouts import Sparse
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._core.tensor.tensor import Tensor
from pydl._handles import RemovableHandle, add_hook
from pydl.autograd import no_grad
from pydl.errors import ArgumentError, DTypeError, MissingMemberError, ShapeError, UnsupportedError, kind_of
from pydl.nn._module.hooks import Hook, call_with_hooks
from pydl.nn._module.loading import EXTRA_STATE, IncompatibleKeys, load_state, overrides, plan_own_load
from pydl.nn._module.members import Members, join
from pydl.nn.parameter import Buffer, Parameter

_Self = TypeVar("_Self", bound="Module")
_Member = TypeVar("_Member")

_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_HOOK_TABLES = (
    *("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
    *("_state_dict_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)


def clear_grad(parameter: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        parameter.grad = None
    elif parameter.grad is not None:
        if isinstance(parameter.grad, Tensor) and parameter.grad.requires_grad:
            parameter.grad = parameter.grad.detach()
        parameter.grad.zero_()


class Module:
    """The base of all layers and models. Assign parameters and submodules as attributes, and define `forward`."""

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: dict[int, Hook]
    _forward_hooks: dict[int, Hook]
    _backward_pre_hooks: dict[int, Hook]
    _backward_hooks: dict[int, Hook]
    _state_dict_pre_hooks: dict[int, Hook]
    _state_dict_hooks: dict[int, Hook]
    _load_state_dict_pre_hooks: dict[int, Hook]
    _load_state_dict_post_hooks: dict[int, Hook]

    def __init__(self) -> None:
        vars(self).update({table: Members(self) for table in _MEMBER_TABLES})
        vars(self).update({table: {} for table in _HOOK_TABLES}, _non_persistent_buffers_set=set(), training=True)

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """The computation that the class describes. Call the module itself, so that its hooks run too."""
            raise UnsupportedError(f"{type(self).__name__} does not define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    __usual_call = __call__

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__call__ is Module.__usual_call:
            shorten_calls(cls)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return add_hook(self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return add_hook(self._forward_hooks, Hook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when backward reaches the module. It may return another `grad_output`."""
        return add_hook(self._backward_pre_hooks, Hook(hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when backward leaves it. It may return another `grad_input`."""
        return add_hook(self._backward_hooks, Hook(hook), prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`register_full_backward_hook`. So `grad_input` is the module's, and not that of the last op in it."""
        return self.register_full_backward_hook(hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict`."""
        return add_hook(self._state_dict_pre_hooks, Hook(hook))

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after `state_dict`. It may edit the state."""
        return add_hook(self._state_dict_hooks, Hook(hook))

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, ...)`, with the arguments of `_load_from_state_dict`, before loading."""
        return add_hook(self._load_state_dict_pre_hooks, Hook(hook))

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the keys, and so excuse them."""
        return add_hook(self._load_state_dict_post_hooks, Hook(hook))

    def _register(self, registry: str, kind: type, name: str, value: object) -> None:
        if "_modules" not in vars(self):
            raise ArgumentError(f"{type(self).__name__}: call super().__init__() before assigning `{name}`.")
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"A member's name must be a non-empty string without dots, not {name!r}.")
        if value is not None and not isinstance(value, (kind, Sparse) if kind is Tensor else kind):
            raise DTypeError(f"`{name}` must be a {kind.__name__} or None, not {kind_of(value)}.")
        if name in ("training", *_MEMBER_TABLES) or callable(getattr(type(self), name, None)):
            raise ArgumentError(f"`{name}` cannot name a member: {type(self).__name__} already uses it.")
        for other in _MEMBER_TABLES:
            if other != registry:
                vars(self)[other].pop(name, None)
        vars(self)[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter as the attribute `name`. None keeps the name, but is left out of `parameters()`."""
        self._register("_parameters", Parameter, name, param)

    def register_buffer(self, name: str, tensor: Tensor | Sparse | None, persistent: bool = True) -> None:
        """Add a dense or sparse tensor that is not trained. It is in `state_dict` if `persistent`."""
        if name in vars(self) and name not in self._buffers:
            raise ArgumentError(f"`{name}` cannot name a buffer: {type(self).__name__} already has that attribute.")
        self._register("_buffers", Tensor, name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule as the attribute `name`, as assigning it would."""
        self._register("_modules", Module, name, module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in attributes.get("_modules", ()):
            self.add_module(name, value)
        elif isinstance(value, Buffer):
            attributes.pop(name, None)
            self.register_buffer(name, value, value.persistent)
        elif name in attributes.get("_buffers", ()):
            self._register("_buffers", Tensor, name, value)
        elif name in _MEMBER_TABLES:
            members = dict(value)
            attributes.get(name, {}).clear()
            attributes.setdefault(name, Members(self)).update(members)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        for table in _MEMBER_TABLES:
            vars(self)[table].pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def __copy__(self: _Self) -> _Self:
        """The same members, in tables of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        for table in (*_HOOK_TABLES, "_non_persistent_buffers_set"):
            vars(twin)[table] = vars(self)[table].copy()
        for table in _MEMBER_TABLES:
            vars(twin)[table] = Members(twin)
            vars(twin)[table].update(vars(self)[table])
        return twin

    def _member_at(self, target: str, table: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        member = vars(owner)[table].get(name)
        if member is None:
            raise MissingMemberError(f"`{target}`: {type(owner).__name__} has no `{name}` among its {table[1:]}.")
        return member

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as "encoder.layers.0"."""
        return self._member_at(target, "_modules") if target else self

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. If `strict`, there must already be one there."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path, such as "encoder.layers.0.weight"."""
        parameter: Parameter = self._member_at(target, "_parameters")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path, such as "norm.running_mean"."""
        buffer: Tensor = self._member_at(target, "_buffers")
        return buffer

    def named_modules(
        self, memo: set[int] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Each of `modules()` with its dotted path. This module's own path is `prefix`."""
        memo = set() if memo is None else memo
        if remove_duplicate and id(self) in memo:
            return
        memo.add(id(self))
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, join(prefix, name), remove_duplicate)

    def _named_members(
        self, members_of: Callable[[Module], Mapping[str, _Member | None]], prefix: str, recurse: bool, distinct: bool
    ) -> Iterator[tuple[str, _Member]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, distinct) if recurse else [(prefix, self)]:
            for name, member in members_of(module).items():
                if member is not None and not (distinct and id(member) in seen):
                    seen.add(id(member))
                    yield join(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each of `parameters()` with its dotted name. Without `remove_duplicate`, a shared one comes under each."""
        return self._named_members(lambda module: module._parameters, prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each of `buffers()` with its dotted name. Without `remove_duplicate`, a shared one comes under each."""
        return self._named_members(lambda module: module._buffers, prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each of `children()` with its attribute's name."""
        return self._named_members(lambda module: module._modules, "", False, True)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """This module's parameters, and then with `recurse` those of all below it. A shared one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """This module's buffers, and then with `recurse` those of all below it. A shared one comes once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        """The submodules one level down, each once."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and all below it, depth first, parents before their children, each once."""
        return (module for _, module in self.named_modules())

    def apply(self: _Self, fn: Callable[[Module], object]) -> _Self:
        """Call `fn` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self: _Self, mode: bool = True) -> _Self:
        """Set `training`, which dropout and batch norm follow, on this module and all below it. Returns the module."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"{type(self).__name__}.train: `mode` must be True or False, not {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _Self) -> _Self:
        """`train(False)`. Gradients are still recorded: `no_grad` stops that."""
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Set `requires_grad` on every parameter, so False freezes them. Returns the module."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `.grad` to None, or without `set_to_none` zero it in place."""
        for parameter in self.parameters():
            clear_grad(parameter, set_to_none)

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        """Pass every tensor through `fn`. A Parameter stays the same object, so ties and optimizers still hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self.parameters(recurse=False):
                moved, grad = fn(parameter), parameter.grad
                if moved is not parameter:
                    parameter.data = moved
                    if grad is not None:
                        parameter.grad = fn(grad.to_dense() if isinstance(grad, SparseRows) else grad)
        for name, buffer in list(self._buffers.items()):
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self: _Self, *args: Any, **kwargs: Any) -> _Self:
        """Move every parameter, gradient and buffer, as `Tensor.to` would. Integers keep their dtype.

        `memory_format` is only a hint, as the kernels pack the weights in their own order.
        """
        kwargs.pop("memory_format", None)
        if not empty(0).to(*args, **kwargs).is_floating_point():
            raise DTypeError(f"{type(self).__name__}.to: a module's dtype must be float32 or float64.")

        def move(tensor: Tensor) -> Tensor:
            if tensor.dtype.is_floating_point:
                return tensor.to(*args, **kwargs)
            return tensor.to(empty(0, dtype=tensor.dtype, device=tensor.device).to(*args, **kwargs).device)

        return self._apply(move)

    def cpu(self: _Self) -> _Self:
        """Move every parameter, gradient and buffer to the CPU, and return the module."""
        return self.to("cpu")

    def cuda(self: _Self, device: int | str | Device | None = None) -> _Self:
        """Move every parameter, gradient and buffer to the GPU, and return the module."""
        return self.to(Device("cuda", device) if device is None or isinstance(device, int) else device)

    def share_memory(self: _Self) -> _Self:
        """Call `share_memory_` on every parameter and buffer, so that other processes can train this very model."""
        for tensor in (*self.parameters(), *self.buffers()):
            (cast(Any, tensor).values() if tensor.is_sparse else tensor).share_memory_()
        return self

    def double(self: _Self) -> _Self:
        """Convert the floating-point parameters, gradients and buffers to float64, and return the module."""
        return self.to(float64)

    def float(self: _Self) -> _Self:
        """Convert the floating-point parameters, gradients and buffers to float32, and return the module."""
        return self.to(float32)

    def _own_state(self) -> dict[str, Tensor]:
        buffers = {
            name: buffer for name, buffer in self._buffers.items() if name not in self._non_persistent_buffers_set
        }
        return {name: tensor for name, tensor in {**self._parameters, **buffers}.items() if tensor is not None}

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep something other than tensors in the `state_dict`."""
        raise UnsupportedError(f"{type(self).__name__} does not define get_extra_state().")

    def set_extra_state(self, state: Any) -> None:
        """Override this to take back, in `load_state_dict`, what `get_extra_state` returned."""
        raise UnsupportedError(f"{type(self).__name__} does not define set_extra_state().")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if overrides(self, "get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Every parameter and persistent buffer by its dotted name. The tensors share the module's memory."""
        destination = OrderedDict() if destination is None else destination
        for hook in list(self._state_dict_pre_hooks.values()):
            hook.function(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            if hook.function(self, destination, prefix, {}) is not None:
                raise ArgumentError("A state_dict post-hook must edit the state in place, and return None.")
        return destination

    def _plan_load(self, prefix: str, given: dict[str, Tensor]) -> Callable[[], None]:
        """Check this module's own entries of a state dict, and return the action that takes them in."""
        own = self._own_state()
        for name, value in given.items():
            if value.shape != own[name].shape:
                raise ShapeError(
                    f"load_state_dict: size mismatch for `{join(prefix, name)}`: the state has shape "
                    f"{tuple(value.shape)}, but the module has {tuple(own[name].shape)}."
                )

        def load() -> None:
            for name, value in given.items():
                if value.is_sparse:  # It may have other entries.
                    self._buffers[name] = value.detach().to(own[name].device, own[name].dtype, copy=True)
                else:
                    own[name].detach().copy_(value.detach())

        return load

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """PyTorch's place to adapt a state on its way in. A module that overrides it is loaded at once."""
        keys = IncompatibleKeys(missing_keys, unexpected_keys) if strict else IncompatibleKeys([], [])
        plan_own_load(self, state_dict, prefix, local_metadata.get("assign_to_params_buffers", False), keys)()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in by name, or with `assign` adopt the tensors.

        A state that is refused changes nothing, unless a module has a post-hook or its own `_load_from_state_dict`.
        """
        return load_state(self, state_dict, strict, assign)

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def _member_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        members = self._member_lines()
        lines = [*self.extra_repr().splitlines(), *members]
        body = "\n".join(lines)
        if members or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{self._get_name()}({body})"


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
