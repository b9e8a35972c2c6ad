"""`help()` has something to say of every public name, other than constants such as `pi` and the dtypes."""

import functools
import importlib
import inspect
import types

from interface.listing import RESULTS, public_modules

PROPERTIES = property, functools.cached_property, types.GetSetDescriptorType


def is_ours(kind):
    return kind.__module__.startswith("pydl.")


def is_constant(thing):
    is_code = inspect.ismodule(thing) or inspect.isclass(thing) or inspect.isroutine(thing)
    return not (is_code or (callable(thing) and is_ours(type(thing))))


def has_docstring(thing):
    """Without one, a dataclass shows its signature, an instance that of its class, and compiled code may say None."""
    doc = thing.__doc__
    if inspect.isclass(thing):
        return bool(doc) and not doc.startswith(f"{thing.__name__}(")
    return bool(doc) and doc not in ("None", type(thing).__doc__)


def own_members(kind):
    """The public methods and properties that `kind` itself defines."""
    found = {name: getattr(kind, name) for name in list(vars(kind)) if name[0] != "_"}
    return {name: each for name, each in found.items() if inspect.isroutine(each) or isinstance(each, PROPERTIES)}


def test_every_public_name_has_a_docstring():
    places = [(module, name) for module in public_modules() for name in module.__all__]
    places += [(importlib.import_module(home), name) for home, name in RESULTS.values()]
    named = {f"{module.__name__}.{name}": getattr(module, name) for module, name in places}
    lacking = [path for path, thing in named.items() if not is_constant(thing) and not has_docstring(thing)]

    classes = {base for thing in named.values() if inspect.isclass(thing) for base in thing.__mro__ if is_ours(base)}
    members = {kind: own_members(kind) for kind in classes}
    for kind in classes:
        for name in members[kind]:  # An override may rely on the docstring of what it overrides.
            versions = [members[base][name] for base in kind.__mro__ if name in members.get(base, ())]
            if not any(map(has_docstring, versions)):
                lacking.append(f"{kind.__module__}.{kind.__name__}.{name}")

    assert len(named) > 500
    assert sum(map(len, members.values())) > 500
    assert sorted(lacking) == []
