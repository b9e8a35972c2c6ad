"""A weight matrix in 8 bits. docs/file-formats.md describes its tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops.creation import arange, empty
from pydl._core.ops.int8 import MOST_EXACT_COLUMNS, PANEL_SHAPE, Int8Operand, int8_rows
from pydl._core.tensor.device import device as Device
from pydl._core.tensor.dtypes import float32, int64, uint8
from pydl._core.tensor.tensor import Size, Tensor
from pydl.errors import ArgumentError, MissingMemberError, UnsupportedError
from pydl.nn._module.module import Module

PANEL_ROWS, QUAD = PANEL_SHAPE
ZERO_CODE, LARGEST_STEPS = 128, 127
MOST_DEVIATIONS = 6  # A column's scale grows to keep its largest weight within this, or that would coarsen its row.
COLUMNS_FOR_AN_EXACT_ONE = 256
WEIGHTS_AT_ONCE = 1 << 17
TINY = np.finfo(np.float32).tiny


def _codes_shape(rows: int, columns: int, is_multiplied: bool) -> tuple[int, int, int, int]:
    panel = PANEL_ROWS if is_multiplied else 1
    return -(-rows // panel), -(-columns // QUAD), panel, QUAD


def saves_memory(rows: int, columns: int, is_multiplied: bool) -> bool:
    return int(np.prod(_codes_shape(rows, columns, is_multiplied))) + 4 * rows + 8 * columns < 4 * rows * columns


def _column_statistics(parts: list[NDArray[np.float32]], exact_count: int) -> tuple[NDArray[Any], ...]:
    """Each column's mean, and its standard deviation as a share of the largest; and the exact ones, which have 0."""
    rows = sum(map(len, parts))
    centres = (np.sum([part.sum(0, np.float64) for part in parts], 0) / rows).astype(np.float32)
    peaks = np.max([np.maximum(part.max(0) - centres, centres - part.min(0)) for part in parts], 0)
    shares = ((part - centres) / np.maximum(peaks, TINY) for part in parts)
    deviations = np.sqrt(np.sum([np.einsum("ij,ij->j", each, each) for each in shares], 0) / rows)
    spreads = peaks * np.maximum(deviations, 1 / MOST_DEVIATIONS)
    exact = np.sort(np.argsort(-peaks, kind="stable")[:exact_count])
    centres[exact] = spreads[exact] = 0
    return centres, (spreads / max(spreads.max(), TINY)).astype(np.float32), exact


class Int8Weight(Module, Int8Operand):
    """W[i, j] = scales[i] (code[i, j] - 128) column_scales[j] + centres[j]. A row whose scale is 0 is all zeros.

    An input that is always large tends to meet a column that hardly varies. The column's own centre and scale keep its
    rounding errors small, and shrink that input before it is rounded.

    In a large language model, the few largest weights meet inputs thousands of times the usual size, whose results a
    later layer has to cancel. So their columns stay in float32, in `exact`. Tied layers share one Int8Weight.
    """

    codes: Tensor
    scales: Tensor
    column_scales: Tensor
    centres: Tensor
    exact_columns: Tensor
    exact: Tensor

    def __init__(self, rows: int, columns: int, is_multiplied: bool) -> None:
        """The values are still to be loaded, or to be set by `round_from`."""
        super().__init__()
        self.register_buffer("codes", empty(_codes_shape(rows, columns, is_multiplied), dtype=uint8, device="cpu"))
        for name, size in (("scales", rows), ("column_scales", columns), ("centres", columns)):
            self.register_buffer(name, empty(size, dtype=float32, device="cpu"))
        count = min(columns // COLUMNS_FOR_AN_EXACT_ONE, MOST_EXACT_COLUMNS)
        self.register_buffer("exact_columns", empty(count, dtype=int64, device="cpu"))
        self.register_buffer("exact", empty(count, rows, dtype=float32, device="cpu"))
        self.training = False

    def round_from(self, name: str, weight: Tensor) -> None:
        matrix, codes, scales = weight.numpy(force=True), self.codes.numpy(), self.scales.numpy()
        (_, quads, panel, _), columns = codes.shape, matrix.shape[1]
        step = PANEL_ROWS * max(WEIGHTS_AT_ONCE // (PANEL_ROWS * columns), 1)
        starts = range(0, len(matrix), step)
        with np.errstate(all="ignore"):
            parts = [matrix[start : start + step] for start in starts]
            centres, spreads, exact = _column_statistics(parts, len(self.exact))
            self.exact_columns.numpy()[:], self.exact.numpy()[:] = exact, matrix[:, exact].T
            self.centres.numpy()[:], self.column_scales.numpy()[:] = centres, spreads
            inverses = np.where(spreads >= TINY, 1 / spreads, np.float32(0))
            for start, given in zip(starts, parts, strict=True):
                part, is_live = (given - centres) * inverses, given.any(1)
                steps = np.maximum(np.abs(part).max(1) / LARGEST_STEPS, TINY)
                if not np.isfinite(steps).all():
                    raise ArgumentError(f"quantize: `{name}` has a NaN, an infinity or a number too near to one.")
                scales[start : start + step] = steps * is_live
                padded = np.full((-(-len(part) // panel) * panel, quads * QUAD), ZERO_CODE, np.uint8)
                part *= (is_live / steps)[:, None]
                padded[: len(part), :columns] = np.rint(part, out=part) + ZERO_CODE
                panels = padded.view(np.uint32).reshape(-1, panel, quads, 1).swapaxes(1, 2)
                codes.view(np.uint32)[start // panel : (start + step) // panel] = panels

    @property
    def shape(self) -> Size:
        return Size((len(self.scales), len(self.centres)))

    @property
    def device(self) -> Device:
        return self.scales.device

    def __len__(self) -> int:
        return len(self.scales)

    def dequantize(self) -> Tensor:
        """W, in float32."""
        return int8_rows("dequantize", arange(len(self), device="cpu"), self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise MissingMemberError(
                f"A quantised weight is not a tensor, and has no `{name}`. Use its dequantize(), or name its layer in "
                "the `skip` of pydl.quantize."
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Int8Weight:
        moved = fn(self.scales)
        if moved.device.type != "cpu" or moved.dtype is not float32:
            raise UnsupportedError(
                f"A quantised model runs only on the CPU and in float32, not on {moved.device} in {moved.dtype}. "
                "Move the model that it was made from."
            )
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        return f"{self.shape[0]}, {self.shape[1]}"
