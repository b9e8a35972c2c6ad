"""Linear layers of which each example uses a small part. A block of the weight is one row of its first dimension."""

import math

from pydl._core.dispatch.checks import checked_floating
from pydl._core.ops.block_sparse import block_products, covering_blocks
from pydl._core.ops.creation import empty, zeros
from pydl._core.ops.rows import embedding
from pydl._core.tensor.dtypes import int64
from pydl._core.tensor.tensor import Tensor
from pydl.autograd import no_grad
from pydl.errors import ArgumentError, ShapeError
from pydl.nn import init
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size, checked_window_size
from pydl.nn._module.settings import Settings
from pydl.nn.parameter import Parameter


class _Blocks(Settings):
    bias: Parameter | None
    sparse: bool

    def _allocate(
        self, grid: tuple[int, int], block: tuple[int, int], bias: bool, device: DeviceArgument, dtype: DTypeArgument
    ) -> None:
        """`grid` counts the blocks and `block` is the shape of one, both as (out, in)."""
        self._grid, self._block = grid, block
        self.weight = Parameter(empty(math.prod(grid), *block, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(self.weight.new_empty(grid[0], block[0])) if bias else None)

    def _apply_blocks(self, input: Tensor, in_indices: Tensor, out_indices: Tensor) -> Tensor:
        op = type(self).__name__
        output = block_products(op, input, self.weight, in_indices, out_indices, self._grid[1], self.sparse)
        return output if self.bias is None else output + embedding(out_indices, self.bias, sparse=self.sparse)

    def dense_weight(self) -> Tensor:
        """The blocks side by side, as the weight of a Linear layer between all units."""
        return self.weight.reshape(*self._grid, *self._block).transpose(1, 2).flatten(2).flatten(0, 1)


class BlockSparse(_Blocks):
    """A linear map between two rows of blocks, of which each example names the few that are active.

        y[n, m] = scales[n, m] * (bias[o] + sum over l of W[o, in_indices[n, l]] @ x[n, l]),  o = out_indices[n, m]

    W[o, i] is weight[o * in_blocks + i], of shape (out_block_size, in_block_size). With `sparse`, the gradients hold
    only the blocks that were used.
    """

    def __init__(
        self,
        in_blocks: int,
        in_block_size: int,
        out_blocks: int,
        out_block_size: int,
        *,
        bias: bool = True,
        sparse: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__(
            in_blocks=checked_size(self, "in_blocks", in_blocks, 1),
            in_block_size=checked_size(self, "in_block_size", in_block_size, 1),
            out_blocks=checked_size(self, "out_blocks", out_blocks, 1),
            out_block_size=checked_size(self, "out_block_size", out_block_size, 1),
        )
        self.sparse = sparse
        grid, block = (self.out_blocks, self.in_blocks), (self.out_block_size, self.in_block_size)
        self._allocate(grid, block, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As Linear's, for a tenth of the inputs being active."""
        init._uniform_for_fan_in(self, 0.1 * self.in_blocks * self.in_block_size)

    def forward(
        self,
        input: Tensor,
        in_indices: Tensor | None = None,
        out_indices: Tensor | None = None,
        scales: Tensor | None = None,
    ) -> Tensor:
        """From (N, L, in_block_size) with `in_indices` (N, L), to (N, M, out_block_size) with `out_indices` (N, M).

        A side that has one block may go without indices, and is then a plain (N, block_size). `scales` is (N, M).
        """
        shape = tuple(checked_floating("BlockSparse", "input", input).shape)
        sources = self._only_block("in", self.in_blocks, input) if in_indices is None else in_indices
        targets = self._only_block("out", self.out_blocks, input) if out_indices is None else out_indices
        if in_indices is None and shape[1:] != (self.in_block_size,):
            raise ShapeError(
                f"BlockSparse: without `in_indices`, `input` must be (batch, {self.in_block_size}), not {shape}."
            )
        output = self._apply_blocks(input.unsqueeze(1) if in_indices is None else input, sources, targets)
        if scales is not None:
            if checked_floating("BlockSparse", "scales", scales).shape != targets.shape:
                raise ShapeError(
                    f"BlockSparse: `scales` must be {tuple(targets.shape)}, one for each active output block, "
                    f"but it is {tuple(scales.shape)}."
                )
            output = output * scales.unsqueeze(2)
        return output.squeeze(1) if out_indices is None else output

    def _only_block(self, side: str, blocks: int, input: Tensor) -> Tensor:
        if blocks != 1:
            raise ArgumentError(f"BlockSparse: `{side}_indices` is needed, since `{side}_blocks` is {blocks}.")
        return zeros(*input.shape[:1], 1, dtype=int64, device=input.device)


class WindowSparse(_Blocks):
    """A linear map of which each example uses one run of inputs and one run of `window_size` outputs.

        y[n] = W[o : o + window_size, i : i + width] @ x[n] + b[o : o + window_size],  o, i = out_start[n], in_start[n]

    W is kept in square blocks of `block_size`, laid out as in BlockSparse and padded with zeros, so that with `sparse`
    the gradients hold only the blocks around the windows. `dense_weight()` gives W; b starts `bias.flatten()`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        window_size: int,
        *,
        bias: bool = True,
        sparse: bool = True,
        block_size: int = 32,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__(
            in_features=checked_size(self, "in_features", in_features, 1),
            out_features=checked_size(self, "out_features", out_features, 1),
            window_size=checked_window_size(self, window_size, out_features),
            block_size=checked_size(self, "block_size", block_size, 1),
        )
        self.sparse = sparse
        height, width = min(self.block_size, self.out_features), min(self.block_size, self.in_features)
        grid = math.ceil(self.out_features / height), math.ceil(self.in_features / width)
        self._allocate(grid, (height, width), bias, device, dtype)
        self.reset_parameters()

    @no_grad()
    def reset_parameters(self) -> None:
        """As Linear's."""
        init._uniform_for_fan_in(self, self.in_features)
        blocks = self.weight.view(*self._grid, *self._block)
        blocks[-1, :, (self.out_features - 1) % self._block[0] + 1 :] = 0
        blocks[:, -1, :, (self.in_features - 1) % self._block[1] + 1 :] = 0
        if self.bias is not None:
            self.bias.view(-1)[self.out_features :] = 0

    def forward(self, input: Tensor, in_start: Tensor | None = None, out_start: Tensor | None = None) -> Tensor:
        """From (N, width) to (N, window_size). The starts are (N,); a window that is a whole side needs none."""
        if checked_floating("WindowSparse", "input", input).ndim != 2 or not 1 <= input.shape[1] <= self.in_features:
            raise ShapeError(
                f"WindowSparse: `input` must be (batch, width) with a width from 1 to {self.in_features}, "
                f"but it is {tuple(input.shape)}."
            )
        out_blocks, out_places = self._cover("out", out_start, self.window_size, input)
        in_blocks, in_places = self._cover("in", in_start, input.shape[1], input)
        count, size = in_blocks.shape[1], self._block[1]
        padded = input.new_zeros(len(input), count * size).scatter(1, in_places, input)
        output = self._apply_blocks(padded.view(len(input), count, size), in_blocks, out_blocks)
        return output.flatten(1).gather(1, out_places)

    def _cover(self, side: str, start: Tensor | None, width: int, input: Tensor) -> tuple[Tensor, Tensor]:
        name, axis, features = f"{side}_start", int(side == "in"), getattr(self, f"{side}_features")
        if start is None:
            if width != features:
                raise ArgumentError(f"WindowSparse: `{name}` is needed for a window of {width} in {features} features.")
            start = zeros(len(input), dtype=int64, device=input.device)
        return covering_blocks("WindowSparse", name, start, input, width, features, self._block[axis])

    def dense_weight(self) -> Tensor:
        """W, of shape (out_features, in_features)."""
        return super().dense_weight()[: self.out_features, : self.in_features]
