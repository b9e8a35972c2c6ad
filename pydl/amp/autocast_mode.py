"""Each thread's permission, for each kind of device, to multiply in a narrower dtype."""

import functools
import threading
import warnings
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, NamedTuple

from pydl._core.tensor.autocast import DEVICE_BITS, autocast_devices, swap_autocast_devices
from pydl._core.tensor.device import available_devices
from pydl._core.tensor.dtypes import bfloat16, float16
from pydl._core.tensor.dtypes import dtype as DType
from pydl._ops.arguments import checked_choice, checked_instance


class _Mode(NamedTuple):
    is_enabled: bool
    dtype: DType


_OUTSIDE = {"cpu": _Mode(False, bfloat16), "cuda": _Mode(False, float16)}


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.modes = {device_type: [mode] for device_type, mode in _OUTSIDE.items()}  # The innermost is the last.
        self.outer_devices: list[int] = []  # What the kernels were permitted before each open `autocast`.


_this_thread = _ThisThread()


def _modes(op: str, device_type: str) -> list[_Mode]:
    return _this_thread.modes[checked_choice(op, "device_type", device_type, tuple(_OUTSIDE))]


def is_usable(op: str, device_type: str) -> bool:
    """False, with a warning, for CUDA where there is no GPU."""
    if device_type == "cuda" and len(available_devices()) == 1:
        warnings.warn(f"{op}: CUDA is not available, so it is disabled.", stacklevel=3)
        return False
    return True


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` takes this kind of device: "cpu" or "cuda"."""
    return device_type in _OUTSIDE


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an enabled `autocast` for that kind of device."""
    return _modes("is_autocast_enabled", device_type)[-1].is_enabled


def get_autocast_dtype(device_type: str) -> DType:
    """That of this thread's innermost `autocast`. Outside any, bfloat16 for "cpu" and float16 for "cuda"."""
    return _modes("get_autocast_dtype", device_type)[-1].dtype


class autocast(ContextDecorator):
    """Permit products to round their operands to `dtype`, on this thread. A context manager, or a decorator.

    Tensors and sums stay float32, and an op's gradient is computed in the mode of the op. On the CPU, bfloat16 takes
    effect with AVX-512 BF16, and float16 never. On CUDA, either lets tensor cores round to TF32, which is as precise as
    the one and has the range of the other. `cache_enabled` is a hint.
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        outer = _modes("autocast", device_type)[-1]
        self.device, self.fast_dtype = device_type, outer.dtype if dtype is None else dtype
        is_narrow = checked_instance("autocast", "dtype", self.fast_dtype, DType) in (bfloat16, float16)
        self._mode = _Mode(bool(enabled) and is_narrow and is_usable("autocast", device_type), self.fast_dtype)

    def __enter__(self) -> "autocast":
        _this_thread.modes[self.device].append(self._mode)
        rounds = self._mode.is_enabled and (self.device == "cuda" or self.fast_dtype is bfloat16)
        bit, outer = DEVICE_BITS[self.device], autocast_devices()
        _this_thread.outer_devices.append(swap_autocast_devices(outer | bit if rounds else outer & ~bit))
        return self

    def __exit__(self, *exception: object) -> None:
        _this_thread.modes[self.device].pop()
        swap_autocast_devices(_this_thread.outer_devices.pop())


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorates a Function's `forward`, to note the mode for `custom_bwd`.

    With `cast_inputs`, it runs outside autocast. Its inputs need no cast, as autocast has narrowed none.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_enabled = cast_inputs is None and is_autocast_enabled(device_type)
        ctx._autocast = autocast(device_type, enabled=is_enabled)
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a Function's `backward`, to run it in the mode that its `custom_fwd` ran in."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *args, **kwargs)

    return backward
