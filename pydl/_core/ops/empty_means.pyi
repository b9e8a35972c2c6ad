from threading import local
from typing import Any

class Listener(local):
    means: list[tuple[Any, Any]] | None

listener: Listener
