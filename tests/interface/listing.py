"""The public interface as text: a line for each name, member and flag, the same on every Python.

`python tests/interface/listing.py` rewrites released.txt with what the manual shows of the pydl that is installed.
"""

import argparse
import ast
import functools
import importlib
import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path

import pydl
from pydl.cli import main
from pydl.cli._parser import build_parser

RELEASED = Path(__file__).with_name("released.txt")
CHECKOUT = Path(__file__).parents[2]
FOR_DEVELOPERS = {"architecture.md", "contributing.md"}
# Public, but no name leads to them: they are the types of results.
RESULTS = {
    "the result of pydl.summary": ("pydl._trace.summary", "Summary"),
    "a layer of pydl.summary": ("pydl._trace.summary", "Layer"),
    "a line of pydl.tape": ("pydl._trace.tape", "Line"),
    "a row of pydl.profile": ("pydl._trace.profile", "Section"),
    "a hook's handle": ("pydl._handles", "RemovableHandle"),
    "the result of pydl.nn.WindowGate": ("pydl.nn._sparse.window_gates", "Window"),
    "the result of pydl.topk": ("pydl._ops.searching", "Picked"),
    "the result of pydl.utils.data.get_worker_info": ("pydl.utils.data._worker_info", "WorkerInfo"),
}
# The manual uses their members without naming the class.
UNNAMED = {"pydl.Tensor", "pydl.nn.Module", "pydl.optim.Optimizer"}
UNNAMED |= {"pydl.TrainerConfig", "pydl.optim.lr_scheduler.LRScheduler"}
UNNAMED |= {f"pydl.tasks.{name}" for name in pydl.tasks.__all__ if name.startswith("Trained")}
# Special methods count only if they are a way to use the object. Each Python adds others of its own.
PUBLIC_MEMBER = re.compile(
    r"[^_].*|__([ir]?(add|sub|mul|matmul|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)|neg|pos|abs|invert|[lg][te]"
    r"|call|len|iter|next|reversed|contains|(get|set|del)item|enter|exit|bool|int|float|index|array|dlpack(_device)?)__"
)
# Cython makes the operators of a C slot all together, but these only decline.
DECLINING = {pydl.device: {"__ge__", "__gt__", "__le__", "__lt__"}, pydl.SparseRows: {"__rtruediv__"}}


def public_modules(module=pydl):
    yield module
    for member in (getattr(module, name) for name in module.__all__):
        if inspect.ismodule(member) and member.__name__.startswith(f"{module.__name__}."):
            yield from public_modules(member)


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "pydl"


def _literal(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))  # Whether it is written 1 or 1.0 changes no program.
    if value is None or isinstance(value, bool | int | float | str | pydl.dtype):
        return repr(value)
    return getattr(value, "__name__", "...")


class _Shown(str):
    __repr__ = str.__str__


def _signature(function, is_method=False):
    """Without annotations, or "" where Python cannot tell."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return ""
    if is_method and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    defaults = [each.default if each.default is each.empty else _Shown(_literal(each.default)) for each in parameters]
    bare = [
        each.replace(annotation=each.empty, default=shown) for each, shown in zip(parameters, defaults, strict=True)
    ]
    return str(inspect.Signature(bare))


@functools.cache
def _attributes(kind):
    """Those that the methods of a class written in Python give to its instances."""
    try:
        source = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    except (OSError, TypeError):
        return set()
    names = set()
    for node in ast.walk(source):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            names.add(node.attr)
        elif isinstance(node, ast.Call) and re.fullmatch(r"self\.register_(buffer|parameter)", ast.unparse(node.func)):
            names.update(first.value for first in node.args[:1] if isinstance(first, ast.Constant))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "super().__init__":
            keeps_keywords = any(base.__name__ == "Settings" for base in kind.__mro__)
            names.update(keyword.arg for keyword in node.keywords if keyword.arg and keeps_keywords)
    return names


def _member(kind, name, member):
    if name in getattr(kind, "__dataclass_fields__", ()):
        return f"= {_literal(member)}"
    if isinstance(member, staticmethod | classmethod):
        return _signature(getattr(kind, name))
    is_operator = name.startswith("__")  # Python names the operands of a compiled one differently in each version.
    return _signature(member, is_method=True) if callable(member) and not is_operator else ""


def _members(kind):
    members = {}
    for base in reversed(kind.__mro__):
        if _is_ours(base):
            members |= dict.fromkeys([*_attributes(base), *getattr(base, "__dataclass_fields__", ())], "")
            members |= {name: _member(kind, name, member) for name, member in vars(base).items()}
    declining = DECLINING.get(kind, ())
    return {name: text for name, text in members.items() if PUBLIC_MEMBER.fullmatch(name) and name not in declining}


def _constructor(kind):
    for base in filter(_is_ours, kind.__mro__):
        for name in ("__init__", "__new__"):
            if inspect.isfunction(function := getattr(vars(base).get(name), "__func__", vars(base).get(name))):
                return _signature(function, is_method=True)
    return ""


def _class_lines(path, kind, paths, is_short):
    bases = [
        base for base in kind.__mro__[1:] if base in paths or (base.__module__ == "builtins" and base is not object)
    ]
    inherited = {item for base in bases if is_short for item in _members(base).items()}
    is_only_returned = path.startswith(("<", "pydl.tasks.Trained", "pydl.onnx."))
    yield path, "" if is_only_returned else _constructor(kind)
    for base in bases:
        if not (is_short and any(other is not base and issubclass(other, base) for other in bases)):
            yield f"{path} is a {paths.get(base, base.__name__)}", ""
    yield from ((f"{path}.{name}", text) for name, text in _members(kind).items() if (name, text) not in inherited)


def _command_lines(command, parser):
    """A command's line has what it cannot do without. Each flag and each choice has a line of its own."""
    required = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _command_lines(f"{command} {name}", inner)
        elif action.option_strings:
            for flag in action.option_strings:
                yield f"{command} {flag}", "" if action.nargs == 0 else "VALUE"
                yield from ((f"{command} {flag} {choice}", "") for choice in action.choices or ())
            required += action.option_strings[:1] if action.required else []
        else:
            required += ["ARGUMENT"] if action.nargs not in ("?", "*") else []
    yield command, f"needs {' '.join(sorted(required))}" if required else ""


def interface(is_short=False):
    """Each public thing's path, with its signature or default. `is_short` leaves out what another line implies."""
    named = [
        (f"{module.__name__}.{name}", getattr(module, name)) for module in public_modules() for name in module.__all__
    ]
    named += [("pydl.cli.main", main)]
    named += [(f"<{title}>", getattr(importlib.import_module(home), name)) for title, (home, name) in RESULTS.items()]
    paths = {thing: path for path, thing in reversed(named) if inspect.isclass(thing)}  # The shortest of each.
    lines = dict(_command_lines("$ pydl", build_parser()))
    for path, thing in named:
        if not inspect.isclass(thing):
            lines[path] = _signature(thing) if callable(thing) else ""
        elif is_short and paths[thing] != path:
            lines[path] = _constructor(thing)
        else:
            lines.update(_class_lines(path, thing, paths, is_short))
    return lines


def manual():
    """Its passages: the pages, except that the reference, which names everything, is cut into sections."""
    for page in [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("**/*.md"))]:
        text = page.read_text(encoding="utf-8")
        if page.name == "api.md":
            yield from text.split("\n## ")
        elif page.name not in FOR_DEVELOPERS:
            yield text


def _words_in_code(passage):
    return set(re.findall(r"-*\w[\w-]*", " ".join(re.findall(r"```.*?```|`[^`]*`", passage, re.DOTALL))))


def shown(lines, passages):
    """The `lines` whose last name is in the code of a passage. A member needs a passage that names its class too."""
    passages = [_words_in_code(passage) for passage in passages]
    modules = {module.__name__ for module in public_modules()}

    def is_shown(path):
        if path.startswith("$"):
            return any(path.split()[-1] in words for words in passages)
        if " is a " in path:
            return is_shown(path.partition(" is a ")[0])
        owner, _, name = path.rpartition(".") if not path.endswith(">") else (path, "", "")
        if not name or name.startswith("__"):  # A result or an operator is used without being named.
            return not name or is_shown(owner)
        if not owner or owner in modules or owner in UNNAMED or owner.startswith("<"):
            return any(name in words or name.removesuffix("_") in words for words in passages)
        return any({owner.rpartition(".")[2], name} <= words for words in passages)

    return {path: text for path, text in lines.items() if is_shown(path)}


def _parameters(signature):
    """Those that can be given by position, all by name, and which of *args and **kwargs there are."""
    found = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [*found.posonlyargs, *found.args]
    defaults = [*[None] * (len(positional) - len(found.defaults)), *found.defaults, *found.kw_defaults]
    keys = [*range(len(found.posonlyargs)), *(each.arg for each in (*found.args, *found.kwonlyargs))]
    named = {key: default and ast.unparse(default) for key, default in zip(keys, defaults, strict=True)}
    return keys[: len(positional)], named, {star for star, has in (("*", found.vararg), ("**", found.kwarg)) if has}


def still_serves(old, new):
    """Whether every use that the text `old` allowed means the same under `new`."""
    if old.startswith("needs") or new.startswith("needs"):
        return not Counter(new.split()) - Counter(old.split())
    if not (old.startswith("(") and new.startswith("(")):
        return old == new or (not old and new != "VALUE")
    (old_order, old_named, old_stars), (order, named, stars) = _parameters(old), _parameters(new)
    if len(order) < len(old_order) or not old_stars <= stars or ("*" in old_stars and len(order) > len(old_order)):
        return False
    renamed = dict(zip(old_order, order, strict=False))  # Only one that had no name may change it.
    if any(isinstance(key, str) and key != now for key, now in renamed.items()):
        return False
    kept = {renamed.get(key, key): default for key, default in old_named.items()}
    return all(key in named and default in (None, named[key]) for key, default in kept.items()) and all(
        named[key] is not None for key in named.keys() - kept.keys()
    )


def broken(released, present):
    """A message for each line of the text `released` that `present`, from `interface`, no longer honours."""
    messages = []
    for path, _, old in (line.partition("\t") for line in released.splitlines()):
        if path not in present:
            messages.append(f"{path}: it is gone")
        elif not still_serves(old, present[path]):
            messages.append(f"{path}: it was `{old}`, and is `{present[path]}`")
    return messages


if __name__ == "__main__":
    for message in broken(RELEASED.read_text(encoding="utf-8"), interface()):
        print(f"No longer as released: {message}")
    lines = (f"{path}\t{text}".rstrip() for path, text in sorted(shown(interface(is_short=True), manual()).items()))
    RELEASED.write_text("\n".join(lines) + "\n", encoding="utf-8")
