"""Submodules that have no file, so that PyTorch's longer import paths lead somewhere."""

import sys
from types import ModuleType
from typing import Any


def submodule(package: str, name: str, /, **members: object) -> Any:
    """A module of `members`, since scripts write `import torch.backends.cudnn as cudnn`."""
    vars(sys.modules[package]).setdefault("__path__", [])  # Only a package may have submodules.
    module = sys.modules[f"{package}.{name}"] = ModuleType(f"{package}.{name}")
    vars(module).update(members, __all__=[])
    return module


def stand_for_submodules(package: str, names: str) -> None:
    """Let `package` itself be each of these submodules, as `optim.adam` in `optim.adam.Adam`."""
    module = sys.modules[package]
    vars(module).setdefault("__path__", [])
    for name in names.split():
        vars(module)[name] = sys.modules[f"{package}.{name}"] = module
