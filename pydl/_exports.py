"""Each public module's `__all__`, made from the names that it has, so that none is listed a second time.

Type checkers find the same names by themselves: definitions, star imports and `from module import name as name`.
"""

import sys
from importlib import import_module


def publish(module: str, also: str = "", on_demand: dict[str, str] | None = None) -> None:
    """List the names that `module` has so far, if they have no underscore. Only a package lists those that it imports.

    `also` has more names, and any that the package lacks is a submodule to import on first use. So are the keys of
    `on_demand`, with the names that each defines. Type checkers need all those imported under `if TYPE_CHECKING`.
    """
    members = vars(sys.modules[module])
    home_of = {name: home for home, names in (on_demand or {}).items() for name in names.split()}
    own = [name for name in members if "__path__" in members or getattr(members[name], "__module__", None) == module]
    members["__all__"] = sorted({*(name for name in own if name[0] != "_"), *also.split(), *home_of})

    def get(name: str) -> object:
        if name in home_of:
            members[name] = getattr(import_module(f"{module}.{home_of[name]}"), name)
            return members[name]
        if name in members["__all__"]:
            return import_module(f"{module}.{name}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    if on_demand:
        members.update(__getattr__=get, __dir__=lambda: list(members["__all__"]))
