"""A last line for the traceback of a script that has stopped at a name that pydl lacks.

The errors themselves stay as Python makes them, so `hasattr`, `find_spec` and a script's own fallbacks work.
"""

import re
import sys
from types import ModuleType, TracebackType

from pydl._core.tensor.tensor import Tensor
from pydl._version import __version__
from pydl.nn._module.module import Module

# What a scripted module has. `jit.script` and `jit.trace` return a plain one.
OF_TORCHSCRIPT = {"save", "code", "graph", "inlined_graph", "_save_for_lite_interpreter"}
OF_MODULES = {"bfloat16", "half", "to_empty", "type", "xpu"}


def _in_torch(module: str | None) -> str | None:
    package, dot, inside = (module or "").partition(".")
    return f"torch{dot}{inside}" if package in ("torch", "pydl") else None


def _what_is_missing(error: BaseException) -> str | None:
    if isinstance(error, ImportError) and (module := _in_torch(error.name)):
        member = re.match(r"cannot import name '(\w+)'", str(error))
        return f"`{module}.{member[1]}`" if member else f"`{module}`"
    if not isinstance(error, AttributeError):
        return None
    owner, name = error.obj, error.name
    if isinstance(owner, ModuleType):
        return (module := _in_torch(owner.__name__)) and f"`{module}.{name}`"
    if isinstance(owner, Tensor) or owner is Tensor:
        return f"`Tensor.{name}`"
    if isinstance(owner, Module) and name in OF_TORCHSCRIPT:
        return f"TorchScript, so `jit.script` and `jit.trace` return a plain module, with no `{name}`"
    if isinstance(owner, Module) and name in OF_MODULES:
        return f"`Module.{name}`"
    return f"`{type(owner).__name__}.{name}`" if _in_torch(type(owner).__module__) else None


def explain_missing_names() -> None:
    print_traceback = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        print_traceback(kind, error, traceback)
        # A package may have put an error of its own in front.
        causes = filter(None, (error, error.__cause__ or error.__context__))
        if missing := next(filter(None, map(_what_is_missing, causes)), None):
            print(f"pydl: `torch` here is pydl {__version__}, and pydl lacks {missing}.", file=sys.stderr)

    sys.excepthook = hook
