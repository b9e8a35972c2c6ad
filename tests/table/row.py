"""What a row of the table says.

A shape is a string with a word for each dimension, so that one row serves both a fixed case and a random search:

    "n 3"        a letter is any size from 1 up, the same wherever it occurs in the row
    "2*c h+4"    arithmetic on letters, without spaces
    "... k"      any leading dimensions, the same for each input that has them
    "* k"        any leading dimensions that broadcast against those of the row's other inputs
    ""           a scalar
"""

from dataclasses import dataclass

import numpy as np

import pydl


@dataclass
class Values:
    """A float input, uniform between `low` and `high`. A bare shape stands for one of these."""

    shape: str
    low: float = -2
    high: float = 2

    def draw(self, rng, sizes):
        # Exact in float32, so that both precisions see the same numbers.
        return np.asarray(rng.uniform(self.low, self.high, sizes.shape(self.shape)), np.float32).astype(np.float64)


@dataclass
class Ids:
    """An int64 input in [low, below). `below` is a word of a shape."""

    shape: str
    below: str
    low: int = 0

    def draw(self, rng, sizes):
        return np.asarray(rng.integers(self.low, sizes.size(self.below), sizes.shape(self.shape)))


@dataclass
class Mask:
    shape: str

    def draw(self, rng, sizes):
        return np.asarray(rng.random(sizes.shape(self.shape)) < 0.5)


class Row:
    """`run(lib, *tensors)` works with pydl or PyTorch as `lib`, and `twin(*arrays)` does the same in float64 NumPy.

    Both return a result or a sequence of them, and neither writes to an input. Float inputs require a gradient. A
    twin of None means that `run` itself works on arrays, with NumPy as `lib`.

    `detached`: how many of the last results have no gradient although they depend on the inputs.
    `in_torch`: False for what PyTorch lacks, or a function like `run` that gives PyTorch's spelling of it.
    `tolerance`: a factor on the allowed error, for an ill-conditioned op.
    """

    def __init__(self, name, run, twin, *inputs, detached=0, in_torch=True, tolerance=1):
        self.name, self.run, self.detached, self.tolerance = name, run, detached, tolerance
        self.twin = twin or (lambda *arrays: run(np, *arrays))
        self.inputs = [Values(each) if isinstance(each, str) else each for each in inputs]
        self.in_torch = run if in_torch is True else in_torch

    def draw(self, rng, sizes):
        return [each.draw(rng, sizes) for each in self.inputs]


class Layer(Row):
    """A row for a module, whose parameters become further inputs.

    `build(nn)` makes the module, and `call(module, *tensors)` runs it if a plain call will not do.
    `twin(weights, *arrays)` gets the parameters as a dict by name.
    """

    def __init__(self, name, build, twin, *inputs, call=None, **options):
        self.build, self.call, count = build, call, len(inputs)
        shapes = {name: " ".join(map(str, value.shape)) for name, value in build(pydl.nn).named_parameters()}

        def run(lib, *tensors):
            module = build(lib.nn).to(tensors[0].device)
            for dtype in [tensor.dtype for tensor in tensors if tensor.is_floating_point()][:1]:
                module.to(dtype)
            for path, weight in zip(shapes, tensors[count:], strict=True):
                *parents, leaf = path.split(".")
                owner = module
                for parent in parents:
                    owner = getattr(owner, parent)
                delattr(owner, leaf)
                setattr(owner, leaf, weight)
            return call(module, *tensors[:count]) if call else module(*tensors[:count])

        def twin_of_all(*arrays):
            return twin(dict(zip(shapes, arrays[count:], strict=True)), *arrays[:count])

        weights = [Values(shape, -0.7, 0.7) for shape in shapes.values()]
        super().__init__(name, run, twin_of_all, *inputs, *weights, **options)
