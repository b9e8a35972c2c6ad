"""A softmax in two levels, which spends less on the rare classes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_ndim, checked_shape, checked_sizes, require
from pydl.errors import IndexRangeError
from pydl.nn import functional as F
from pydl.nn._layers.linear import Linear
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_non_negative, checked_size
from pydl.nn._module.containers import ModuleList, Sequential
from pydl.nn._module.module import Module


class _Scored(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over `n_classes` classes that are numbered from the commonest to the rarest.

    The head chooses among the classes below cutoffs[0], and a cluster for each further range. Cluster i, from 1 on,
    chooses within its range from a projection to in_features / div_value^i features. `forward(input, target)`, for
    ([N,] in_features) and ([N]), returns each target's log-probability as `output`, and minus their mean as `loss`.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.in_features = checked_size(self, "in_features", in_features)
        self.n_classes = checked_size(self, "n_classes", n_classes)
        self.cutoffs = [*checked_sizes(type(self).__name__, (cutoffs,)), self.n_classes]
        ascends = len(self.cutoffs) > 1 and all(low < high for low, high in pairwise([0, *self.cutoffs]))
        require(self, ascends, "cutoffs", cutoffs, f"one or more rising numbers from 1 to {self.n_classes - 1}")
        self.div_value, self.head_bias = checked_non_negative(self, "div_value", div_value, False), head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(self.in_features, self.head_size, head_bias, device, dtype)
        self.tail, divisor = ModuleList(), 1.0
        for low, high in pairwise(self.cutoffs):
            divisor *= self.div_value
            require(self, divisor > 2.0**-32, "div_value", div_value, "larger")
            width = int(self.in_features // divisor)
            projection = Linear(self.in_features, width, False, device, dtype)
            self.tail.append(Sequential(projection, Linear(width, high - low, False, device, dtype)))

    def reset_parameters(self) -> None:
        """Draw the weights of the head and of each cluster again, as `Linear` does."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _Scored:
        op = type(self).__name__
        checked_shape(op, "target", target_, checked_ndim(op, "input", input_, 1, 2).shape[:-1])
        x, ids = input_ if input_.ndim == 2 else input_.unsqueeze(0), target_.flatten()
        if ((ids < 0) | (ids >= self.n_classes)).any():
            raise IndexRangeError(f"{op}: `target` must hold ids from 0 to {self.n_classes - 1}.")
        choices, losses = ids, x.new_zeros(ids.shape)
        for cluster, (low, high) in enumerate(pairwise(self.cutoffs)):
            is_inside = (ids >= low) & (ids < high)
            if (rows := is_inside.nonzero().flatten()).numel():
                within = F.cross_entropy(self.tail[cluster](x[rows]), ids[rows] - low, reduction="none")
                losses = losses.index_add(0, rows, within)
                choices = choices.masked_fill(is_inside, self.shortlist_size + cluster)
        losses = losses + F.cross_entropy(self.head(x), choices, reduction="none")
        return _Scored(-losses.reshape(target_.shape), losses.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class: (..., in_features) to (..., n_classes)."""
        common, *clusters = self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        rare = [share + tail(input).log_softmax(-1) for share, tail in zip(clusters, self.tail, strict=True)]
        return cat([common, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class for each row of (N, in_features). The clusters are opened only where one leads."""
        best: Tensor = self.head(checked_ndim(type(self).__name__, "input", input, 2)).argmax(1)
        rows = (best >= self.shortlist_size).nonzero().flatten()
        return best.index_copy(0, rows, self.log_prob(input[rows]).argmax(1))
