"""The entry points of `torch.export`. No graph is captured: the program is the module that was given."""

from dataclasses import dataclass
from typing import Any, NoReturn

from pydl._ops.arguments import checked_instance
from pydl.jit import refuse_program_file
from pydl.nn._module.module import Module

__all__ = ["Dim", "ExportedProgram", "export", "load", "save"]


class Dim(str):
    """The name of a free axis, which `pydl.onnx.export` takes too. `min` and `max` are hints.

    `AUTO` and `DYNAMIC` have no name, so only `export` takes them.
    """

    AUTO, DYNAMIC, STATIC = object(), object(), None

    def __new__(cls, name: str, *, min: int | None = None, max: int | None = None) -> "Dim":
        return super().__new__(cls, checked_instance("Dim", "name", name, str))


@dataclass(frozen=True)
class ExportedProgram:
    """Holds a module, and no graph."""

    _module: Module

    def module(self) -> Module:
        """The very module that `export` was given."""
        return self._module

    @property
    def state_dict(self) -> dict[str, Any]:
        """The module's present `state_dict()`."""
        return self._module.state_dict()


def export(
    mod: Module, args: tuple[Any, ...], kwargs: Any = None, *, dynamic_shapes: Any = None, **hints: Any
) -> ExportedProgram:
    """Wraps the module, without calling it."""
    return ExportedProgram(checked_instance("export", "mod", mod, Module))


def save(ep: Any, f: Any, **hints: Any) -> NoReturn:
    """Raises, and writes nothing."""
    refuse_program_file("export.save")


def load(f: Any, **hints: Any) -> NoReturn:
    """Raises: an exported program is code."""
    refuse_program_file("export.load")
