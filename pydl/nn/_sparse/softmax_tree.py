import math
from collections.abc import Callable

import numpy as np

from pydl._core.ops import tree as ops
from pydl._core.ops.creation import empty, from_numpy, tensor
from pydl._core.ops.random import Generator
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_integer, checked_number, require
from pydl.errors import ArgumentError, DTypeError, ShapeError
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module
from pydl.nn._sparse.tree import Tree
from pydl.nn.parameter import Parameter


class SoftmaxTree(Module):
    """A softmax over very many classes, factored along a tree: p(class | x) is the product of a softmax at each node.

    Every node but the root has a row of `weight` and a `bias`. With `sparse`, their gradients hold only the rows on
    the targets' paths. With `max_norm`, a row whose L2 norm exceeds it is scaled down, in place, before it is used.
    """

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        tree: Tree,
        bias: bool = True,
        sparse: bool = True,
        max_norm: float | None = None,
        ignore_index: int = -100,
        *,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        if not isinstance(tree, Tree):
            raise DTypeError(f"SoftmaxTree: `tree` must be a pydl.Tree, not {type(tree).__name__}.")
        if max_norm is not None:
            require(self, checked_number("SoftmaxTree", "max_norm", max_norm) > 0, "max_norm", max_norm, "positive")
        ignore_index = checked_integer("SoftmaxTree", "ignore_index", ignore_index)
        if ignore_index < 0 and ignore_index in tree._topology.ids:
            raise ArgumentError(f"SoftmaxTree: the tree has the id {ignore_index}. Choose another `ignore_index`.")
        self.in_features = checked_size(self, "in_features", in_features, 1)
        self.sparse = sparse
        self.max_norm = max_norm
        self.ignore_index = ignore_index
        rows = len(tree._topology.ids) - 1
        self.weight = Parameter(empty(rows, in_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(rows)) if bias else None)
        self._adopt(tree)
        self.reset_parameters()

    @property
    def tree(self) -> Tree:
        """The tree in use: the constructor's, or the one last loaded."""
        return self._tree

    def _adopt(self, tree: Tree) -> None:
        self._tree = tree
        # Read-only, so that the tree which is saved is always the tree in use.
        self.register_buffer("fan_outs", from_numpy(tree._topology.fan_outs).to(self.weight.device))
        self.register_buffer("node_ids", from_numpy(tree._topology.ids).to(self.weight.device))

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._adopt(self._tree)  # A deep copy of a buffer would be writable.

    def reset_parameters(self) -> None:
        """Small weights, and biases that predict the tree's counts: an untrained layer is a unigram model."""
        bound = 1 / math.sqrt(self.in_features)
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            self.bias.detach().copy_(tensor(self._tree._log_priors()))

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """log p(target | input), (...), for input (..., in_features). It is 0 where the target is `ignore_index`.

        Targets (..., M) are M candidates for each row, and give (..., M). One may be an inner node of a hierarchy.
        """
        return ops.target_log_prob(
            self._tree._topology, input, target, self.weight, self.bias, self.ignore_index, self.max_norm, self.sparse
        )

    def loss(self, input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
        """-log p(target | input). Ignored targets are left out of the mean, which is NaN if none remain."""
        return ops.reduce_log_probs(self(input, target), target, self.ignore_index, reduction)

    def log_prob(self, input: Tensor) -> Tensor:
        """The whole distribution, (..., n_classes), with columns in the order of `tree.classes`."""
        return ops.log_prob(self._tree._topology, input, self.weight, self.bias, self.max_norm)

    def topk(self, input: Tensor, k: int, *, exclude: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(log_probs, classes), each (..., k), of the `k` likeliest classes, or of all if there are fewer, best first.

        Exact, by a search that skips unlikely branches. The results carry no gradient. `exclude` holds classes to leave
        out: (..., M) padded with `ignore_index`, or (M,) for every row. It does not change the others' probabilities.
        A row with fewer than `k` classes left ends in -inf and `ignore_index`.
        """
        return ops.topk(
            self._tree._topology, input, k, self.weight, self.bias, self.max_norm, exclude, self.ignore_index
        )

    def sample(
        self,
        input: Tensor,
        temperature: float = 1.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        exclude: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        """One class for each row, (...), with probability proportional to p^(1 / temperature); 0 picks the likeliest.

        The classes in `exclude`, which is as in `topk`, are left out. Of the rest, `top_k` keeps the likeliest; of
        those, `top_p` keeps the fewest likeliest whose share, at this temperature, reaches it. The draw is exact.
        """
        layer = self.weight, self.bias, self.max_norm, exclude, self.ignore_index
        return ops.sample(self._tree._topology, input, *layer, temperature, top_k, top_p, generator)

    def _stored_tree(self, where: str, given: dict[str, Tensor]) -> Tree:
        missing = sorted(self._own_state().keys() - given.keys())
        if missing:
            raise ArgumentError(f"{where} cannot be loaded without {missing}.")
        fan_outs, ids = given["fan_outs"].numpy(force=True), given["node_ids"].numpy(force=True)
        pairs = (fan_outs, self._tree._topology.fan_outs), (ids, self._tree._topology.ids)
        if all(stored.dtype == own.dtype and np.array_equal(stored, own) for stored, own in pairs):
            return self._tree  # With the counts that it was built from.
        try:
            tree = Tree._from_arrays(fan_outs, ids)
        except ArgumentError as error:
            raise ArgumentError(f"{where} is damaged. {error}") from None
        if not np.array_equal(tree.classes, self._tree.classes):
            raise ShapeError(f"{where} has other classes ({tree.n_classes}) than the layer ({self._tree.n_classes}).")
        if self.ignore_index < 0 and self.ignore_index in ids:
            raise ArgumentError(f"{where} has the id {self.ignore_index}, which is the layer's `ignore_index`.")
        return tree

    def _plan_load(self, prefix: str, given: dict[str, Tensor]) -> Callable[[], None]:
        where = f"load_state_dict: the tree saved for `{prefix or type(self).__name__}`"
        tree = self._stored_tree(where, given) if "fan_outs" in given or "node_ids" in given else self._tree
        rows = len(tree._topology.ids) - 1
        shapes = {name: (rows, *each.shape[1:]) for name, each in self.named_parameters(recurse=False) if name in given}
        for name, shape in shapes.items():
            if given[name].shape != shape:
                raise ShapeError(f"{where} needs a `{name}` of shape {shape}, not {tuple(given[name].shape)}.")

        def load() -> None:
            if tree is not self._tree or self.fan_outs.device != self.weight.device:
                self._adopt(tree)
            for name, shape in shapes.items():
                parameter, value = getattr(self, name), given[name].detach()
                if parameter.shape != shape:  # The Parameter stays, so that optimizers still hold it.
                    parameter.data, parameter.grad = parameter.new_empty(shape), None
                # With `assign` it is that very memory, and writing to it would copy every page of a mapped file.
                if (parameter.data_ptr(), parameter.stride()) != (value.data_ptr(), value.stride()):
                    parameter.detach().copy_(value)

        return load

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, tree={self._tree!r}, bias={self.bias is not None}"
