"""The registry of ops, `__all__`, the stubs and the reference name the same things, and an op serves as a function."""

import ast
import copy
import functools
import inspect
import pickle
import pydoc
import re
import weakref
from pathlib import Path

import pytest

import pydl
from interface.listing import CHECKOUT, public_modules
from pydl._core.dispatch.op import Op, public_ops
from pydl._trace.settings import describe_experiment
from pydl.nn import functional as F

NAMESPACES = [pydl, F, pydl.special, pydl.linalg]
FUNCTIONS = [(namespace, name) for namespace in NAMESPACES for name in namespace.__all__]
METHODS = {name: getattr(pydl.Tensor, name) for name in list(vars(pydl.Tensor)) if name[0] != "_"}


def names_bound_by(statements):
    """What type checkers export from these statements."""
    for node in statements:
        if isinstance(node, ast.If):
            yield from names_bound_by(node.body)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield from starred(node.module) if alias.name == "*" else [alias.name] * (alias.asname == alias.name)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            yield from (each.id for each in names if isinstance(each.ctx, ast.Store))


@functools.cache
def statements_of(module):
    stem = Path(pydl.__file__).parents[1].joinpath(*module.split("."))
    places = stem / "__init__.py", stem.with_suffix(".py"), stem.with_suffix(".pyi")
    return ast.parse(next(filter(Path.exists, places)).read_text(encoding="utf-8")).body


def class_in(module, name):
    return next(node for node in statements_of(module) if isinstance(node, ast.ClassDef) and node.name == name)


def starred(module):
    """What type checkers take for `from module import *`."""
    for node in statements_of(module):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return set(ast.literal_eval(node.value))
    return {name for name in names_bound_by(statements_of(module)) if name[0] != "_" or name == "__version__"}


def reference_of(namespace):
    text = (CHECKOUT / "docs/api.md").read_text(encoding="utf-8")
    if namespace is pydl:
        passage = re.search(r"^## `pydl`\n(.*?)^## ", text, re.M | re.S)[1]
    else:
        passage = re.search(rf"^\| \[?`{namespace.__name__.removeprefix('pydl.')}`.*? \| (.*)", text, re.M)[1]
    return set(re.findall(r"`(\w+)`", passage))


def test_every_op_is_public():
    reachable = [*(getattr(*pair) for pair in FUNCTIONS), *METHODS.values()]
    assert len(public_ops()) > 400
    assert [op for op in public_ops() if op not in reachable] == []


@pytest.mark.parametrize("namespace", NAMESPACES[1:], ids=lambda namespace: namespace.__name__)
def test_every_function_of_tensors_is_an_op(namespace):
    functions = filter(inspect.isroutine, (getattr(namespace, name) for name in namespace.__all__))
    assert set(functions) - set(public_ops()) == set()


@pytest.mark.parametrize("namespace", NAMESPACES, ids=lambda namespace: namespace.__name__)
def test_the_reference_lists_exactly_what_is_there(namespace):
    assert reference_of(namespace) == {
        name for name in namespace.__all__ if not inspect.ismodule(getattr(namespace, name))
    }


def test_type_checkers_see_every_public_name():
    for module in public_modules():
        if module.__spec__ is not None:  # Those of `pydl.backends` have no source.
            assert set(module.__all__) - starred(module.__name__) == set(), module.__name__


@pytest.mark.parametrize("namespace", NAMESPACES, ids=lambda namespace: namespace.__name__)
def test_type_checkers_see_no_function_that_is_not_there(namespace):
    assert starred(namespace.__name__) - set(namespace.__all__) == set()


def test_the_stub_of_tensor_has_exactly_its_methods():
    stub = class_in("pydl._core.tensor.tensor", "Tensor")
    families = [ast.unparse(base.value).removeprefix("_") for base in stub.bases]
    parts = [stub, *(class_in(f"pydl._core.ops.{family}", "_Methods") for family in families)]
    assert {name for part in parts for name in names_bound_by(part.body) if name[0] != "_"} == METHODS.keys()


def test_ops_pickle_copy_and_describe_themselves():
    for op in public_ops():
        assert pickle.loads(pickle.dumps(op)) is copy.deepcopy(op) is op
        assert inspect.signature(op) == inspect.signature(op.function)
        assert f"\n{op.__name__}(" in pydoc.render_doc(op, renderer=pydoc.plaintext)


def test_a_checkpoint_knows_an_op_by_the_name_that_it_had_as_a_function():
    layer = pydl.nn.TransformerEncoderLayer(4, 1, activation="gelu")
    facts = describe_experiment(layer, functools.partial(F.cross_entropy, label_smoothing=0.25))
    assert isinstance(F.cross_entropy, Op)
    assert facts.items() >= {("model.activation", "gelu"), ("loss.func", "cross_entropy")}
    assert not any(name.startswith(("loss.func.", "loss.func's", "model.activation'")) for name in facts)


def test_an_op_takes_attributes_and_weak_references_as_a_function_does():
    op = Op(lambda x: x, 0)
    op.note, reference = "kept", weakref.ref(op)
    assert reference().note == "kept"
    del op
    assert reference() is None


def test_a_method_refuses_what_is_no_tensor():
    for method in (pydl.Tensor.item, pydl.Tensor.size, pydl.Tensor.tolist, pydl.Tensor.sum):
        with pytest.raises(TypeError):
            method(5)
