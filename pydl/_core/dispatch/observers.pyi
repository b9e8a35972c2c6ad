from enum import IntFlag

class Kind(IntFlag):
    PUBLIC = 1
    LAYER = 2
    HELPER = 4
    KERNEL = 8
    ENGINE = 16

def add_observer(observer: object) -> None: ...
def remove_observer(observer: object) -> None: ...
def active_observers() -> tuple[object, ...]: ...
