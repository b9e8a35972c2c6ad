from types import ModuleType
from typing import final

from pydl._core.tensor.device import device as Device

@final
class Backend:
    device: Device
    is_host: bool
    xp: ModuleType
    def __init__(self, device: Device, array_module: str) -> None: ...
    def __getattr__(self, family: str) -> ModuleType: ...
