"""The base of the layers that only remember a function's settings."""

from typing import Any

from pydl.nn._module.module import Module


class Settings(Module):
    """Keeps each keyword as an attribute, and shows them in the layer's repr."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def extra_repr(self) -> str:
        shown = [name for name in self._setting_names if name != "inplace" or self.inplace]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
