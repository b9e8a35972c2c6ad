"""Experts together with the gater that chooses among them."""

from collections.abc import Callable, Iterable
from itertools import pairwise

from pydl._core.ops.joining import stack
from pydl._core.ops.tree import reduce_log_probs
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_instance, checked_items, checked_shape
from pydl.errors import ArgumentError, DTypeError, ShapeError
from pydl.nn import functional as F
from pydl.nn._layers.linear import Linear
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument
from pydl.nn._module.containers import ModuleList
from pydl.nn._module.module import Module
from pydl.nn._sparse.softmax_tree import SoftmaxTree
from pydl.nn._sparse.sparse_linear import BlockSparse, WindowSparse
from pydl.nn._sparse.tree import Tree
from pydl.nn._sparse.window_gates import Window


def _is_tensor_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(item, Tensor) for item in value)


class BlockMixture(Module):
    """A stack of BlockSparse layers from a dense input to a dense output, whose hidden blocks a gater chooses.

    `gater(input)` gives a (scales, indices) pair for each hidden layer, as LazyKBest and `topk` do; a single pair need
    not be in a list. `activation` follows every expert but the last.
    """

    def __init__(
        self, experts: Iterable[BlockSparse], gater: Module, *, activation: Callable[[Tensor], Tensor] = F.tanh
    ) -> None:
        super().__init__()
        if not callable(activation):
            raise DTypeError(f"BlockMixture: `activation` must be a function, not {type(activation).__name__}.")
        given = checked_items("BlockMixture", "experts", experts)
        stages = [checked_instance(self, f"experts[{at}]", each, BlockSparse) for at, each in enumerate(given)]
        if len(stages) < 2 or stages[0].in_blocks != 1 or stages[-1].out_blocks != 1:
            raise ArgumentError(
                "BlockMixture: `experts` must be two or more layers, the first with in_blocks=1 and the last with "
                f"out_blocks=1, not {stages}."
            )
        for position, (before, after) in enumerate(pairwise(stages)):
            if (before.out_blocks, before.out_block_size) != (after.in_blocks, after.in_block_size):
                raise ShapeError(
                    f"BlockMixture: expert {position} gives {before.out_blocks} blocks of {before.out_block_size}, "
                    f"but the next takes {after.in_blocks} of {after.in_block_size}."
                )
        self.experts = ModuleList(stages)
        self.gater = checked_instance(self, "gater", gater, Module)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        """From (N, the first expert's in_block_size) to (N, the last one's out_block_size)."""
        *hidden, last = self.experts
        gates = self.gater(input)
        gates = [gates] if _is_tensor_pair(gates) else gates
        if not (isinstance(gates, tuple | list) and len(gates) == len(hidden) and all(map(_is_tensor_pair, gates))):
            raise ArgumentError(
                f"BlockMixture: `gater` must return a (scales, indices) pair for each of {len(hidden)} hidden layers."
            )
        active = None
        for expert, (scales, indices) in zip(hidden, gates, strict=True):
            input, active = self.activation(expert(input, active, indices, scales)), indices
        output: Tensor = last(input, active)
        return output


class WindowMixture(Module):
    """A WindowSparse layer whose output window a gater places and scales.

    `gater(input)` gives (scales, start), as a network that ends in a WindowGate does.
    """

    def __init__(self, expert: WindowSparse, gater: Module) -> None:
        super().__init__()
        self.expert = checked_instance(self, "expert", expert, WindowSparse)
        self.gater = checked_instance(self, "gater", gater, Module)

    def forward(self, input: Tensor, in_start: Tensor | None = None) -> Window:
        """From a dense input, or a window and its start, to (values, start), which the next such layer takes."""
        gate = self.gater(input)
        if not _is_tensor_pair(gate):
            raise ArgumentError("WindowMixture: `gater` must return (scales, start), as a WindowGate does.")
        scales, start = gate
        values = self.expert(input, in_start, start)
        if scales.shape != values.shape:
            raise ShapeError(
                f"WindowMixture: the gater's scales are {tuple(scales.shape)}, "
                f"but the expert's output is {tuple(values.shape)}."
            )
        return Window(scales * values, start)


class SoftmaxForest(Module):
    """A mixture of SoftmaxTree layers over the same classes: p(class | x) = sum over k of gate[k] p_k(class | x).

    The gate is the softmax of `gater(x)`, (..., len(trees)), by default a Linear layer. With `lower_bound`, `forward`
    and `loss` average the trees' log-probabilities instead, which is never more than the mixture's.
    """

    def __init__(
        self,
        in_features: int,
        trees: Iterable[Tree],
        gater: Module | None = None,
        *,
        lower_bound: bool = False,
        bias: bool = True,
        sparse: bool = True,
        max_norm: float | None = None,
        ignore_index: int = -100,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        trees = checked_items("SoftmaxForest", "trees", trees)
        options = bias, sparse, max_norm, ignore_index
        layers = [SoftmaxTree(in_features, tree, *options, device=device, dtype=dtype) for tree in trees]
        if len({layer.tree.classes.tobytes() for layer in layers}) != 1:
            raise ArgumentError("SoftmaxForest: `trees` must be one or more trees with the same classes.")
        self.in_features = in_features
        self.lower_bound = lower_bound
        self.ignore_index = ignore_index
        self.experts = ModuleList(layers)
        gater = Linear(in_features, len(layers), device=device, dtype=dtype) if gater is None else gater
        self.gater = checked_instance(self, "gater", gater, Module)

    def _log_gate(self, input: Tensor) -> Tensor:
        needed = (*input.shape[:-1], len(self.experts))
        return F.log_softmax(checked_shape("SoftmaxForest", "gater(input)", self.gater(input), needed), -1)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """log p(target | input), for the shapes that SoftmaxTree takes. It is 0 where the target is `ignore_index`."""
        log_probs, log_gate = stack([expert(input, target) for expert in self.experts], -1), self._log_gate(input)
        if log_probs.ndim > log_gate.ndim:
            log_gate = log_gate.unsqueeze(-2)
        mixed = (log_gate.exp() * log_probs).sum(-1) if self.lower_bound else (log_gate + log_probs).logsumexp(-1)
        return mixed.masked_fill(target.long() == self.ignore_index, 0)

    def loss(self, input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
        """The negative of `forward`. Ignored targets are left out of the mean, which is NaN if none remain."""
        return reduce_log_probs(self(input, target), target, self.ignore_index, reduction)

    def log_prob(self, input: Tensor) -> Tensor:
        """The mixture's whole distribution, (..., n_classes), with columns in the order of the trees' `classes`."""
        log_probs = stack([expert.log_prob(input) for expert in self.experts], -2)
        return (self._log_gate(input).unsqueeze(-1) + log_probs).logsumexp(-2)
