"""Members of a package that are imported on first use, which keeps `import pydl` short."""

import sys
from collections.abc import Callable
from importlib import import_module


def members_on_demand(package: str, homes: dict[str, str]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__` for `package`. `homes` has, for a module in it, the names that it defines.

    Any other name in the package's `__all__` is a submodule. Type checkers need all of them imported as usual, under
    `if TYPE_CHECKING`.
    """
    members = vars(sys.modules[package])
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def get(name: str) -> object:
        if name in home_of:
            members[name] = getattr(import_module(f"{package}.{home_of[name]}"), name)
            return members[name]
        if name in members["__all__"]:
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, lambda: sorted(members["__all__"])
