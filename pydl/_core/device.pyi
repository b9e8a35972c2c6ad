from types import ModuleType

from typing_extensions import Self, disjoint_base

@disjoint_base
class device:
    def __new__(cls, type: str | int | device, index: int | None = None) -> Self: ...
    @property
    def type(self) -> str: ...
    @property
    def index(self) -> int | None: ...

_Device = device

@disjoint_base
class Backend:
    device: _Device
    is_host: bool
    xp: ModuleType
    def __init__(self, name: str, array_module: str) -> None: ...
    def __getattr__(self, family: str) -> ModuleType: ...

CPU: Backend

def started_backends() -> list[Backend]: ...
def available_devices() -> list[device]: ...
def backend_for(requested: device | str | int | None, default: Backend = ...) -> Backend: ...
