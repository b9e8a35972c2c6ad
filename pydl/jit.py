"""TorchScript's entry points. pydl runs Python as it is written, so they return what they are given."""

import typing
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from pydl._submodules import submodule
from pydl.errors import UnsupportedError
from pydl.nn._module.module import Module

__all__ = [
    "Attribute", "Final", "ScriptModule", "annotate", "export", "fork", "freeze", "ignore", "interface", "is_scripting",
    "is_tracing", "load", "optimize_for_inference", "save", "script", "script_if_tracing", "script_method", "trace",
    "trace_module", "unused", "wait",
]  # fmt: skip

_Given = TypeVar("_Given")

Final = typing.Final
annotations = submodule(
    __name__, "annotations", **{name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple")}
)


def script(obj: _Given, *hints: Any, **named_hints: Any) -> _Given:
    """Returns the module, function or class as it is."""
    return obj


def trace(func: _Given, example_inputs: Any = None, *hints: Any, **named_hints: Any) -> _Given:
    """Returns the module or function as it is, without calling it. It goes on following its own branches and mode."""
    return func


def trace_module(mod: _Given, inputs: Any, *hints: Any, **named_hints: Any) -> _Given:
    """Returns the module as it is, without calling it."""
    return mod


def freeze(mod: _Given, *hints: Any, **named_hints: Any) -> _Given:
    """Returns the module as it is, not a copy."""
    return mod


def export(fn: _Given) -> _Given:
    """A mark for the compiler, which leaves the function or class as it is."""
    return fn


optimize_for_inference = freeze
interface = script_if_tracing = script_method = unused = export


def ignore(drop: Any = False, **hints: Any) -> Any:
    """Like `export`, with or without parentheses."""
    return drop if callable(drop) else export


def annotate(the_type: Any, the_value: _Given) -> _Given:
    """Returns the value."""
    return the_value


def Attribute(value: _Given, type: Any) -> _Given:
    """Returns the value, which is what a scripted module would hold."""
    return value


def is_scripting() -> bool:
    """Always False."""
    return False


is_tracing = is_scripting


class Future(Generic[_Given]):
    """A result that is already there."""

    def __init__(self, result: _Given) -> None:
        self._result = result

    def wait(self) -> _Given:
        return self._result


def fork(func: Callable[..., _Given], *args: Any, **kwargs: Any) -> Future[_Given]:
    """Calls `func` at once, as PyTorch does outside TorchScript. `wait` gives the result."""
    return Future(func(*args, **kwargs))


def wait(future: Future[_Given]) -> _Given:
    """The result of a `fork`."""
    return future.wait()


def refuse_program_file(op: str) -> NoReturn:
    raise UnsupportedError(
        f"{op}: pydl neither writes nor reads a program of PyTorch's. Save the model's state_dict() with pydl.save, "
        "or write it for another runtime with pydl.onnx.export."
    )


def save(m: Any, f: Any, _extra_files: Any = None) -> NoReturn:
    """Raises, and writes nothing."""
    refuse_program_file("jit.save")


def load(f: Any, map_location: Any = None, *hints: Any, **named_hints: Any) -> NoReturn:
    """Raises: a TorchScript file is code."""
    refuse_program_file("jit.load")


class ScriptModule(Module):
    """A base class for models written for TorchScript. It is an ordinary Module, and its `save` raises."""

    def save(self, f: Any, _extra_files: Any = None) -> NoReturn:
        """Raises, and writes nothing. Save the `state_dict()` with `pydl.save` instead."""
        refuse_program_file("ScriptModule.save")
