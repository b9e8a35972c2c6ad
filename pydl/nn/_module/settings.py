"""The base of the layers whose repr is a list of their settings."""

from typing import Any

from pydl.nn._module.module import Module


class Settings(Module):
    """Keeps each keyword as an attribute, and shows them in the layer's repr, with whether it has its `bias`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def extra_repr(self) -> str:
        shown = {name: getattr(self, name) for name in self._setting_names if name != "inplace" or self.inplace}
        if "bias" in self._parameters:
            shown["bias"] = self.bias is not None
        return ", ".join(f"{name}={repr(value) if isinstance(value, str) else value}" for name, value in shown.items())
