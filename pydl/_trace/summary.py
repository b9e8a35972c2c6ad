"""A table of a model's layers, from one forward pass."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from pydl._nested import tensors_in
from pydl._ops.arguments import checked_instance
from pydl._trace.report import columns, size
from pydl.autograd import no_grad
from pydl.nn._module.module import Module, in_mode


class Layer(NamedTuple):
    """One module. `parameters` counts its submodules' too; `output_shapes` are those of its first call."""

    name: str
    kind: str
    output_shapes: list[tuple[int, ...]]
    calls: int
    parameters: int


class Summary:
    """A model's `layers`, and its totals: `parameters`, `trainable_parameters` and `bytes`. Print it for a table."""

    def __init__(self, model: Module, layers: list[Layer]) -> None:
        self.layers = layers
        self.parameters = layers[0].parameters
        self.trainable_parameters = sum(each.numel() for each in model.parameters() if each.requires_grad)
        self.bytes = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))

    def __repr__(self) -> str:
        rows = [["Layer", "Output", "Calls", "Parameters"]]
        for layer in self.layers:
            *parents, name = layer.name.split(".")
            label = f"{'  ' * (len(parents) + 1)}{name} ({layer.kind})" if name else layer.kind
            shapes = " ".join(str(list(shape)) for shape in layer.output_shapes)
            rows.append([label, shapes or "-", f"{layer.calls:,}", f"{layer.parameters:,}"])
        counts = f"{self.parameters:,} parameters, {self.trainable_parameters:,} of them trainable"
        return f"{columns(rows, 2)}\n{counts}; {size(self.bytes)} with the buffers"


def summary(model: Module, /, *inputs: Any, **keywords: Any) -> Summary:
    """Each layer's output shape and size, from `model(*inputs, **keywords)` in evaluation mode.

    Without inputs the model is not called. A shared parameter counts once.
    """
    checked_instance("summary", "model", model, Module)
    outputs: dict[int, list[list[tuple[int, ...]]]] = {id(module): [] for module in model.modules()}

    def note(module: Module, args: object, output: object) -> None:
        outputs[id(module)].append([tuple(each.shape) for each in tensors_in(output)])

    if inputs or keywords:
        with no_grad(), in_mode(model, training=False), ExitStack() as hooks:
            for module in model.modules():
                hooks.enter_context(module.register_forward_hook(note))
            model(*inputs, **keywords)
    layers = []
    for name, module in model.named_modules():
        calls, count = outputs[id(module)], sum(parameter.numel() for parameter in module.parameters())
        layers.append(Layer(name, type(module).__name__, calls[0] if calls else [], len(calls), count))
    return Summary(model, layers)
