"""Replacing a module's weight by a function of other parameters, computed afresh before each call."""

from typing import TypeVar

from pydl._core.ops.random import randn
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import require
from pydl._ops.reductions import vector_norm
from pydl.autograd import no_grad
from pydl.errors import ArgumentError, IndexRangeError
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter

_Module = TypeVar("_Module", bound=Module)


class _Derived:
    """A forward pre-hook that sets the attribute `name`."""

    name: str
    suffixes: tuple[str, ...]  # Of the members that stand in for the weight.

    def compute(self, module: Module, may_update: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, args: object) -> None:
        setattr(module, self.name, self.compute(module, module.training))

    def install(self, module: Module) -> None:
        delattr(module, self.name)
        setattr(module, self.name, self.compute(module, False).detach())  # A leaf, so that deepcopy works.
        module.register_forward_pre_hook(self)


def _weight(op: str, module: Module, name: str, dim: int | None) -> Parameter:
    weight = module._parameters.get(name) if isinstance(module, Module) else None
    if weight is None:
        raise ArgumentError(f"{op}: {type(module).__name__} has no parameter `{name}`, or it is already normalised.")
    if dim is not None and not -weight.ndim <= dim < weight.ndim:
        raise IndexRangeError(f"{op}: `dim` is {dim}, but `{name}` has {weight.ndim} dimensions.")
    return weight


def _remove(op: str, kind: type[_Derived], module: _Module, name: str) -> _Module:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook.function, kind) and hook.function.name == name:
            weight = hook.function.compute(module, False).detach()
            for suffix in ("", *kind.suffixes):
                delattr(module, name + suffix)
            del module._forward_pre_hooks[key]
            module.register_parameter(name, Parameter(weight))
            return module
    raise ArgumentError(f"{op}: `{name}` of this {type(module).__name__} is not normalised in that way.")


class _WeightNorm(_Derived):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def norms(self, weight: Tensor) -> Tensor:
        if self.dim is None:
            return vector_norm(weight)
        others = tuple(axis for axis in range(weight.ndim) if axis != self.dim % weight.ndim)
        return vector_norm(weight, 2, others, keepdim=True) if others else weight.abs()

    def compute(self, module: Module, may_update: bool) -> Tensor:
        length: Tensor = getattr(module, f"{self.name}_g")
        direction: Tensor = getattr(module, f"{self.name}_v")
        return direction * (length / self.norms(direction))


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """weight = weight_g * weight_v / |weight_v|, with a norm for each index of `dim`, or one in all for None or -1."""
    hook = _WeightNorm(name, None if dim == -1 else dim)
    weight = _weight("weight_norm", module, name, hook.dim)
    module.register_parameter(f"{name}_g", Parameter(hook.norms(weight.detach()), weight.requires_grad))
    module.register_parameter(f"{name}_v", Parameter(weight.detach(), weight.requires_grad))
    hook.install(module)
    return module


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight a plain parameter again, with its present value."""
    return _remove("remove_weight_norm", _WeightNorm, module, name)


class _SpectralNorm(_Derived):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, iterations: int, eps: float, dim: int) -> None:
        self.name, self.iterations, self.eps, self.dim = name, iterations, eps, dim

    def unit(self, vector: Tensor) -> Tensor:
        return vector / vector_norm(vector).clamp(min=self.eps)

    def as_matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def compute(self, module: Module, may_update: bool) -> Tensor:
        weight: Tensor = getattr(module, f"{self.name}_orig")
        left: Tensor = getattr(module, f"{self.name}_u")
        right: Tensor = getattr(module, f"{self.name}_v")
        matrix = self.as_matrix(weight)
        with no_grad():
            for _ in range(self.iterations if may_update else 0):
                right.copy_(self.unit(left @ matrix))
                left.copy_(self.unit(matrix @ right))
        # Copies, since a second call may update the vectors before this one's backward.
        return weight / (left.clone() * (matrix @ right.clone())).sum()


def spectral_norm(
    module: _Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _Module:
    """weight = weight_orig / its largest singular value, estimated by power iteration at each call in training mode.

    `dim` is the weight's output dimension: by default 1 for a transposed convolution, and otherwise 0.
    """
    require("spectral_norm", n_power_iterations >= 1, "n_power_iterations", n_power_iterations, "positive")
    dim = int(getattr(module, "transposed", False) is True) if dim is None else dim
    hook, weight = _SpectralNorm(name, n_power_iterations, eps, dim), _weight("spectral_norm", module, name, dim)
    module.register_parameter(f"{name}_orig", weight)
    for suffix, size in zip("uv", hook.as_matrix(weight).shape, strict=True):
        module.register_buffer(f"{name}_{suffix}", hook.unit(randn(size, dtype=weight.dtype, device=weight.device)))
    hook.install(module)
    setattr(module, name, weight.detach())  # So that initialising `module.weight` afterwards reaches the parameter.
    return module


def remove_spectral_norm(module: _Module, name: str = "weight") -> _Module:
    """Make the weight a plain parameter again, with its present value."""
    return _remove("remove_spectral_norm", _SpectralNorm, module, name)
