"""What scripts do to modules. Each story runs in pydl, and again in PyTorch to confirm what it expects."""

import copy
import importlib
import pickle
import weakref
from collections import OrderedDict

import pytest

import pydl


def doubler(lib):
    layer = lib.nn.Linear(1, 1, bias=False)
    layer.weight.data.fill_(2)
    return layer


def test_forward_hooks_replace_values_in_order_until_removed(lib):
    layer, x = doubler(lib), lib.ones(1)
    handles = [
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1),
        layer.register_forward_hook(lambda module, args, output: output + args[0]),
        layer.register_forward_hook(lambda module, args, output: output * 10, prepend=True),
    ]
    assert layer(x).item() == copy.deepcopy(layer)(x).item() == 42
    for handle in handles:
        handle.remove()
    with layer.register_forward_pre_hook(lambda module, args, kwargs: ((kwargs["z"],), {}), with_kwargs=True):
        assert layer(z=x * 4).item() == 8
    assert layer(x).item() == 2


def test_a_hook_can_ask_to_run_after_a_failure(lib):
    layer, outputs = doubler(lib), []
    layer.register_forward_hook(lambda module, args, output: outputs.append(output), always_call=True)
    with pytest.raises(RuntimeError):
        layer(lib.ones(3))
    assert outputs == [None]


def test_backward_hooks_see_and_replace_gradients(lib):
    layer, x, seen = doubler(lib), lib.ones(1, requires_grad=True), []

    def hook(module, grad_input, grad_output):
        seen.append((grad_input[0].item(), grad_output[0].item()))
        return (grad_input[0] + 1,)

    layer.register_full_backward_pre_hook(lambda module, grad_output: (grad_output[0] * 5,))
    layer.register_full_backward_hook(hook)
    (layer(x) * 3 + x).sum().backward()
    assert (seen, x.grad.item(), layer.weight.grad.item()) == ([(30, 15)], 32, 15)


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_backward_hook_runs_when_no_input_needs_a_gradient(lib):
    layer, seen = doubler(lib), []
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs[0].item())))
    layer(lib.ones(1)).sum().backward()
    assert seen == [((None,), 1)]


def test_the_output_of_a_hooked_module_can_be_written_to():
    layer, x, seen = doubler(pydl), pydl.ones(1, requires_grad=True), []
    layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0].item()))
    layer(x).mul_(3).backward()
    assert (seen, x.grad.item()) == ([3], 6)


def test_buffers_by_assignment(lib):
    module = lib.nn.Module()
    module.kept, module.scratch = lib.nn.Buffer(lib.ones(1)), lib.nn.Buffer(lib.ones(1), persistent=False)
    module.kept += 1
    module.scratch = lib.zeros(2)
    assert [name for name, _ in module.named_buffers()] == ["kept", "scratch"]
    assert {key: value.tolist() for key, value in module.state_dict().items()} == {"kept": [2]}
    assert module.double().get_buffer("scratch").dtype == module.scratch.dtype == lib.float64


@pytest.mark.parametrize("duplicate", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_writes_to_the_tables_show_as_attributes(lib, duplicate):
    original = lib.nn.Sequential(OrderedDict(a=lib.nn.ReLU(), b=doubler(lib)))
    model, tanh = duplicate(original), lib.nn.Tanh()
    model._modules["a"] = tanh
    assert model.a is model[0] is tanh
    assert (original.a is tanh) == (original is model)
    del model.b._parameters["weight"]
    assert not hasattr(model.b, "weight")
    model._modules = OrderedDict(c=tanh)
    assert (model.c, hasattr(model, "a")) == (tanh, False)


def test_a_dropped_model_is_freed_at_once():
    model = copy.copy(pydl.nn.Sequential(doubler(pydl)))
    weight = weakref.ref(model[0].weight)
    del model
    assert weight() is None


def test_dotted_paths(lib):
    model = lib.nn.ModuleDict({"body": lib.nn.Sequential(doubler(lib))})
    assert model.get_parameter("body.0.weight") is model.get_submodule("body.0").weight
    model.set_submodule("body.0", lib.nn.ReLU())
    with pytest.raises(AttributeError, match="weight"):
        model.get_parameter("body.0.weight")


def test_to_moves_gradients_and_keeps_the_parameter(lib):
    layer = doubler(lib)
    weight = layer.weight
    layer(lib.ones(1)).sum().backward()
    assert layer.to("cpu", lib.float64).weight is weight
    assert (weight.dtype, weight.grad.dtype, weight.grad.item()) == (lib.float64, lib.float64, 1)


def test_saving_and_loading_can_be_overridden(lib):
    class Renamed(lib.nn.Linear):
        note = None

        def state_dict(self, *args, **kwargs):
            state = super().state_dict(*args, **kwargs)
            state[kwargs["prefix"] + "w"] = state.pop(kwargs["prefix"] + "weight")
            return state

        def _load_from_state_dict(self, state, prefix, *args):
            state[prefix + "weight"] = state.pop(prefix + "w")
            super()._load_from_state_dict(state, prefix, *args)

        def get_extra_state(self):
            return "hello"

        def set_extra_state(self, state):
            self.note = state

    source, target = (lib.nn.Sequential(Renamed(2, 2)) for _ in range(2))
    assert list(source.state_dict()) == ["0.bias", "0._extra_state", "0.w"]
    assert repr(target.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert (target[0].weight.tolist(), target[0].note) == (source[0].weight.tolist(), "hello")


def test_state_dict_hooks_rename_and_excuse_keys(lib):
    source, target, seen = doubler(lib), lib.nn.Linear(1, 1), []

    def after_load(module, keys):
        seen.append(module.weight.item())
        keys.missing_keys.remove("bias")

    source.register_state_dict_pre_hook(lambda module, prefix, keep_vars: seen.append(prefix))
    source.register_state_dict_post_hook(lambda module, state, *_: state.update(w=state.pop("weight")))
    target.register_load_state_dict_pre_hook(lambda module, state, *_: state.update(weight=state.pop("w")))
    target.register_load_state_dict_post_hook(after_load)
    state = source.state_dict()
    target.load_state_dict(state)
    assert (list(state), seen) == (["w"], ["", 2])


def test_assign_adopts_the_tensors(lib):
    layer, value = doubler(lib).requires_grad_(False), lib.ones(1, 1, dtype=lib.float64)
    layer.load_state_dict({"weight": value}, assign=True)
    assert isinstance(layer.weight, lib.nn.Parameter)
    assert (layer.weight.data_ptr(), layer.weight.requires_grad) == (value.data_ptr(), False)


def test_container_arithmetic(lib):
    nn, layer = lib.nn, doubler(lib)
    chain = nn.Sequential(layer) * 2 + nn.Sequential(nn.ReLU())
    chain += nn.Sequential(layer)
    assert chain(lib.ones(1)).item() == 8
    assert (type(chain.pop(2)), list(chain._modules)) == (nn.ReLU, ["0", "1", "2"])
    assert repr(nn.ModuleList([nn.ReLU(), nn.ReLU()]) + nn.ModuleList([nn.Tanh()])).splitlines() == [
        "ModuleList(",
        "  (0-1): 2 x ReLU()",
        "  (2): Tanh()",
        ")",
    ]
    table = nn.ParameterDict({"b": lib.ones(1)}) | nn.ParameterDict({"a": lib.ones(2)})
    assert isinstance(table.setdefault("c", lib.ones(3)), nn.Parameter)
    assert (table.popitem()[0], list(reversed(table.copy())), table.get("z")) == ("c", ["a", "b"], None)


def test_long_import_paths(lib):
    assert importlib.import_module(f"{lib.__name__}.nn.modules.module").Module is lib.nn.Module
    assert (lib.nn.modules.linear.Linear, lib.nn.parameter.Parameter) == (lib.nn.Linear, lib.nn.Parameter)
