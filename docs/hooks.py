"""MkDocs hooks, which add the pages that are not files in docs/: the API, the examples and CHANGELOG.md.

mkdocstrings reads source, but pydl's ops are compiled, and many of its names are imported on first use. So the
installed pydl is inspected, and its public names are written out as a package of stubs for mkdocstrings to read.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

import pydl

CHECKOUT = Path(__file__).parents[1]
STUBS = TemporaryDirectory()
# Code spans and indented blocks, or else a character that Markdown would take for markup.
MARKUP = re.compile(r"(`[^`]*`|(?<=\n\n)(?:    .*\n?)+)|([\\*_\[\]<])")


class Source(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def public_modules(module: ModuleType = pydl) -> Iterator[ModuleType]:
    if module.__all__:
        yield module
    for member in (getattr(module, name) for name in module.__all__):
        if inspect.ismodule(member) and member.__name__.startswith(f"{module.__name__}."):
            yield from public_modules(member)


def public_names(module: ModuleType) -> list[str]:
    names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
    return sorted(names, key=lambda name: name.strip("_").lower())


def is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "pydl"


def default(value: Any) -> Source:
    if isinstance(value, tuple):
        return Source(tuple(map(default, value)))
    if value is None or type(value) in (bool, int, float, str, pydl.dtype, pydl.layout, pydl.memory_format):
        return Source(repr(value))
    name = getattr(value, "__name__", "")
    return Source(name if name.isidentifier() else "...")


def signature(function: Any) -> str:
    """Without annotations, which compiled functions lack."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return "(*args, **kwargs)"
    bare = [each.replace(annotation=each.empty) for each in parameters]
    bare = [each if each.default is each.empty else each.replace(default=default(each.default)) for each in bare]
    return str(inspect.Signature(bare))


def docstring(thing: Any) -> str:
    """As a string literal. Docstrings are plain text with code in backticks, so other markup is escaped."""
    text = inspect.cleandoc(thing.__doc__ or "")
    return repr(MARKUP.sub(lambda found: found[1] or ("&lt;" if found[2] == "<" else f"\\{found[2]}"), text))


def class_stub(name: str, kind: type, paths: dict[type, str]) -> str:
    """What comes from a private base class is shown as the class's own. A public one is named instead."""
    public = [base for base in kind.__mro__[1:] if base in paths]
    own = [base for base in kind.__mro__ if is_ours(base) and not any(issubclass(other, base) for other in public)]
    members = {key: member for base in reversed(own) for key, member in vars(base).items() if key[0] != "_"}
    body = [docstring(kind)]
    if (parameters := signature(kind)) not in ("()", "(*args, **kwargs)"):
        body.append(f"def __init__(self, {parameters[1:]}: ...")
    for key, member in sorted(members.items()):
        if isinstance(member, staticmethod | classmethod):
            body += ["@staticmethod", stub(key, getattr(kind, key), paths)]
        elif callable(member) and not inspect.isclass(member):
            body.append(stub(key, member, paths))
        elif hasattr(member, "__get__"):
            body.append(f"{key}: ...\n{docstring(member)}")
    nearest = [
        paths[base] for base in public if not any(other is not base and issubclass(other, base) for other in public)
    ]
    return f"class {name}({', '.join(nearest)}):\n" + textwrap.indent("\n".join(body), "    ")


def stub(name: str, thing: Any, paths: dict[type, str]) -> str:
    if inspect.isclass(thing):
        return class_stub(name, thing, paths)
    if callable(thing):
        return f"def {name}{signature(thing)}:\n    {docstring(thing)}"
    value = default(thing)
    return f"{name}: ..." if value == "..." else f"{name} = {value}"


@event_priority(100)  # Before mkdocstrings reads its settings.
def on_config(config: MkDocsConfig) -> None:
    named = {module: {name: getattr(module, name) for name in public_names(module)} for module in public_modules()}
    paths: dict[type, str] = {}
    for module, things in named.items():
        for name, thing in things.items():
            if inspect.isclass(thing) and is_ours(thing):
                paths.setdefault(thing, f"{module.__name__}.{name}")
    for module, things in named.items():
        folder = Path(STUBS.name, *module.__name__.split("."))
        folder.mkdir(parents=True, exist_ok=True)
        stubs = [stub(name, thing, paths) for name, thing in things.items()]
        (folder / "__init__.py").write_text("\n".join([docstring(module), "import pydl", *stubs]), encoding="utf-8")
    config.plugins["mkdocstrings"].config.handlers["python"]["paths"] = [STUBS.name]
    (section,) = [item["API"] for item in config.nav if "API" in item]
    section += [{module.__name__: f"api/{module.__name__}.md"} for module in named if named[module]]


def on_files(files: Files, config: MkDocsConfig) -> None:
    modules = [module.__name__ for module in public_modules() if public_names(module)]
    pages = {f"api/{name}.md": f"# {name}\n\n::: {name}" for name in modules}
    examples = [path.relative_to(CHECKOUT).as_posix() for path in sorted(CHECKOUT.glob("examples/**/*.py"))]
    pages["examples.md"] = "# Examples\n\nThese programs are in the repository.\n\n"
    for path in examples:
        code = (CHECKOUT / path).read_text(encoding="utf-8")
        pages[f"{path}.md"] = f"# {path}\n\n````python\n{code}````"
        summary = (ast.get_docstring(ast.parse(code)) or "").partition("\n")[0]
        pages["examples.md"] += f"- [`{path}`]({path}.md): {summary}\n"
    pages["CHANGELOG.md"] = (CHECKOUT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Point each link that leaves docs/ at the page that `on_files` made of its target."""
    markdown = re.sub(r"\]\(((?:\.\./)*)\.\./(examples[^)]*)\)", r"](\1\2.md)", markdown)
    return re.sub(r"\]\(((?:\.\./)*)\.\./CHANGELOG\.md", r"](\1CHANGELOG.md", markdown)
