"""Calls skip Module.__call__ only where it would just call forward."""

import inspect
from unittest import mock

import pytest

import pydl
from pydl import nn


class Echo(nn.Module):
    def forward(self, *args, **kwargs):
        return args, kwargs


@pytest.mark.parametrize("kwargs", [{}, {"key": 1}])
@pytest.mark.parametrize("args", [(), (1,), ((1, 2),), (1, 2, 3)])
def test_forward_gets_the_arguments(args, kwargs):
    assert Echo()(*args, **kwargs) == (args, kwargs)


def test_forward_may_be_replaced_on_the_instance_or_the_class():
    module = Echo()
    with mock.patch.object(Echo, "forward", staticmethod(str)):
        assert module(1) == "1"
    module.forward = lambda x: -x
    assert module(1) == -1


def test_a_class_or_any_of_its_bases_may_define_its_own_call():
    class Mixin:
        def __call__(self, *args):
            return "mixed", super().__call__(*args)

    class Mixed(Mixin, Echo):
        pass

    class Heir(Mixed):
        pass

    assert Mixed()(1) == Heir()(1) == ("mixed", ((1,), {}))


@pytest.mark.parametrize("level", range(3))
def test_call_may_be_patched_at_any_level_before_or_after_a_class_is_made(level):
    class Middle(Echo):
        pass

    class Early(Middle):
        pass

    with mock.patch.object([nn.Module, Echo, Middle][level], "__call__", return_value="patched"):

        class Late(Middle):
            pass

        assert Early()(1) == Late()(1) == "patched"
    assert Early()(1) == Late()(1) == ((1,), {})


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
def test_a_hook_of_any_kind_runs_until_it_is_removed(kind):
    class Double(nn.Module):
        def forward(self, x):
            return 2 * x

    module, calls = Double(), []
    handle = getattr(module, f"register_{kind}_hook")(lambda *_: calls.append(kind))
    for _ in range(2):
        module(pydl.ones(1, requires_grad=True)).backward()
        handle.remove()
    assert calls == [kind]


def test_a_subclass_may_take_keywords_for_another_base():
    class Tagged:
        def __init_subclass__(cls, tag):
            cls.tag = tag

    class Both(Echo, Tagged, tag=3):
        pass

    assert (Both.tag, Both()(1)) == (3, ((1,), {}))


@pytest.mark.parametrize("args", [(), (1,)])
def test_endless_recursion_is_an_error(args):
    module = Echo()
    vars(module)["forward"] = module
    with pytest.raises(RecursionError):
        module(*args)


def test_a_module_has_a_signature():
    assert list(inspect.signature(Echo()).parameters) == ["args", "kwargs"]
