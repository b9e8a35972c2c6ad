from enum import IntEnum

class Kind(IntEnum):
    PUBLIC = 1
    LAYER = 2
    HELPER = 4
    KERNEL = 8
    ENGINE = 16

def add_observer(observer: object) -> None: ...
def remove_observer(observer: object) -> None: ...
def active_observers() -> tuple[object, ...]: ...
