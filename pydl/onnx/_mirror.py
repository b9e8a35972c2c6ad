"""A copy of a model with traced tensors in place of its own. The export runs that, and leaves the model alone."""

from collections import OrderedDict, defaultdict, deque
from copy import copy
from types import MethodType
from typing import Any

from pydl._core.tensor.tensor import Tensor
from pydl.nn._module.members import Members
from pydl.nn._module.module import Module
from pydl.onnx._dispatch import dtype_of
from pydl.onnx._graph import Value
from pydl.onnx._tensors import Storage, TracedTensor
from pydl.onnx._trace import current, tracing


class Mirror:
    """With `weights_are_inputs`, nothing is computed ahead from the tensors of the `state_dict`."""

    def __init__(self, model: Module, weights_are_inputs: bool) -> None:
        self._copies, self._weights_are_inputs = current().stand_ins, weights_are_inputs
        self._names = {id(each): name for name, each in (*model.named_buffers(), *model.named_parameters())}
        with tracing(None):
            self._saved = set(model.state_dict())
        self.weights: list[Value] = []
        self.modules: list[Module] = []
        self.shared: list[Any] = []  # The attributes that are not copied.
        self.model: Module = self._of(model)

    def _of(self, thing: Any) -> Any:
        if id(thing) in self._copies:
            return self._copies[id(thing)][1]
        if isinstance(thing, Tensor):
            return self._noted(thing, self._tensor(thing))
        if isinstance(thing, Module):
            return self._module(thing)
        if type(thing) in (dict, OrderedDict, defaultdict):
            result = self._noted(thing, copy(thing))
            result.update({key: self._of(item) for key, item in list(thing.items())})
            return result
        if type(thing) in (list, deque):
            result = self._noted(thing, copy(thing))
            result.clear()
            result.extend([self._of(item) for item in list(thing)])
            return result
        if type(thing) is tuple or (isinstance(thing, tuple) and hasattr(thing, "_make")):
            return tuple.__new__(type(thing), map(self._of, thing))
        if type(thing) is MethodType and isinstance(thing.__self__, Module):
            return MethodType(thing.__func__, self._of(thing.__self__))
        if type(thing) is set:
            return set(thing)
        self.shared.append(thing)
        return thing

    def _noted(self, original: Any, replacement: Any) -> Any:
        self._copies[id(original)] = original, replacement
        return replacement

    def _tensor(self, tensor: Tensor) -> TracedTensor:
        name = self._names.get(id(tensor), "")
        with tracing(None):
            example = tensor.detach()
        value = Value(dtype_of(example), tuple(example.shape), example.numpy(force=True), name)
        result = TracedTensor(example, value, Storage(f"the model's `{name}`" if name else "a tensor of the model's"))
        result._kind, result._is_example = type(tensor), not (self._weights_are_inputs and name in self._saved)
        if not result._is_example:
            value.is_replaceable = True
            self.weights.append(value)
        return result

    def _module(self, module: Module) -> Module:
        result: Module = self._noted(module, Module.__new__(type(module)))
        self.modules.append(result)
        for name, member in list(vars(module).items()):
            if isinstance(member, Members):
                vars(result)[name] = Members(result)
                vars(result)[name].update({key: self._of(item) for key, item in member.items()})
            else:
                vars(result)[name] = self._of(member)
        return result
