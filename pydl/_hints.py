"""PyTorch's switches that cannot change a result here, so that scripts which set them run."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from pydl._core.tensor.determinism import is_deterministic, set_deterministic
from pydl._core.tensor.device import device as Device
from pydl._ops.arguments import DeviceLike, checked_choice
from pydl.errors import UnsupportedError

__all__ = [
    "are_deterministic_algorithms_enabled", "compile", "get_default_device", "get_float32_matmul_precision",
    "set_default_device", "set_float32_matmul_precision", "use_deterministic_algorithms",
]  # fmt: skip

Model = TypeVar("Model")
_settings = {"precision": "highest"}


@overload
def compile(model: None = None, **options: Any) -> Callable[[Model], Model]: ...
@overload
def compile(model: Model, **options: Any) -> Model: ...
def compile(model: Any = None, **options: Any) -> Any:
    """Returns the model or function as it is: pydl has no compile step."""
    return compile if model is None else model


def set_float32_matmul_precision(precision: str) -> None:
    """Permits less precision. pydl always multiplies in full float32."""
    choices = "highest", "high", "medium"
    _settings["precision"] = checked_choice("set_float32_matmul_precision", "precision", precision, choices)


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given, and at first "highest"."""
    return str(_settings["precision"])


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make a GPU add and assign in a fixed order. On the CPU, one seed and thread count always give the same bytes."""
    set_deterministic(bool(mode))


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given, and at first False."""
    return is_deterministic()


def set_default_device(device: DeviceLike) -> None:
    """Raises unless `device` is the CPU or None."""
    if device is not None and Device(device).type != "cpu":
        raise UnsupportedError("set_default_device: a new tensor is on the CPU, unless it is given `device=`.")


def get_default_device() -> Device:
    """The CPU."""
    return Device("cpu")
