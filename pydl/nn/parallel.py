"""Wrappers that PyTorch spreads over several GPUs. A pydl process has at most one."""

from collections.abc import Sequence
from typing import Any

from pydl._core.tensor.device import available_devices, backend_for
from pydl._nested import map_tensors
from pydl._ops.arguments import DeviceLike, checked_instance
from pydl._submodules import stand_for_submodules
from pydl.distributed import refuse_without_group
from pydl.nn._module.module import Module

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]


def _gpus(device_ids: Sequence[DeviceLike] | None) -> list[int]:
    """Without a GPU there are none, whichever are asked for."""
    if len(available_devices()) == 1:
        return []
    return [backend_for(each).device.index or 0 for each in device_ids or [0]][:1]


def _call(module: Module, gpus: list[int], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if gpus:
        args, kwargs = map_tensors(lambda tensor: tensor.cuda(), (args, kwargs))
    return module(*args, **kwargs)


class DataParallel(Module):
    """Calls `module` on the whole batch. If there is a GPU, it first moves the module and its inputs there.

    The keys of its `state_dict` start with "module.".
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.dim = checked_instance(self, "module", module, Module), dim
        self.device_ids = _gpus(device_ids)
        if self.device_ids:
            self.cuda()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return _call(self.module, self.device_ids, inputs, kwargs)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[DeviceLike] | None = None,
    output_device: DeviceLike = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """One call of `DataParallel`, which does not move the module. `inputs` is one argument, or a tuple of them."""
    arguments = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return _call(module, _gpus(device_ids), arguments, module_kwargs or {})


class DistributedDataParallel(Module):
    """For imports and `isinstance`. Making one raises, since there is no process group."""

    def __init__(self, module: Module, *args: Any, **kwargs: Any) -> None:
        refuse_without_group("DistributedDataParallel")


stand_for_submodules(__name__, "distributed")
