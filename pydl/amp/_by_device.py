"""`cuda.amp` and `cpu.amp`: the older spellings, in which the module names the device."""

from functools import partial
from typing import Any

from pydl import amp
from pydl._core.tensor.dtypes import bfloat16, float16
from pydl._core.tensor.dtypes import dtype as DType
from pydl._submodules import stand_for_submodules, submodule


def amp_module(device_type: str) -> Any:
    narrow = float16 if device_type == "cuda" else bfloat16

    class autocast(amp.autocast):
        """`pydl.autocast` for this module's kind of device."""

        def __init__(self, enabled: bool = True, dtype: DType = narrow, cache_enabled: bool = True) -> None:
            super().__init__(device_type, dtype, enabled, cache_enabled)

    class GradScaler(amp.GradScaler):
        """`pydl.GradScaler` for this module's kind of device."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(device_type, *args, **kwargs)

    module = submodule(f"pydl.{device_type}", "amp", __doc__=f'`pydl.amp`, with "{device_type}" as the device type.')
    for kind in (autocast, GradScaler):
        kind.__module__, kind.__qualname__ = module.__name__, kind.__name__  # Where pickle will look for it.
        setattr(module, kind.__name__, kind)
    for decorator in (amp.custom_fwd, amp.custom_bwd):
        setattr(module, decorator.__name__, partial(decorator, device_type=device_type))
    stand_for_submodules(module.__name__, "autocast_mode grad_scaler")
    return module
