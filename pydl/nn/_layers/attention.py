"""Multi-head attention."""

import math

from pydl._core.ops.attention import attend
from pydl._core.ops.creation import empty
from pydl._core.ops.joining import cat
from pydl._core.tensor.dtypes import bool_
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, DTypeError, ShapeError, kind_of
from pydl.nn import functional as F
from pydl.nn import init
from pydl.nn._layers.linear import Linear
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_probability, checked_size
from pydl.nn._module.module import Module
from pydl.nn.parameter import Parameter


def _additive(name: str, mask: Tensor, shapes: list[tuple[int, ...]], like: Tensor) -> Tensor:
    """What a mask adds to the scores. A bool one is True where attention is forbidden."""
    if not isinstance(mask, Tensor) or not (mask.is_floating_point() or mask.dtype is bool_):
        kind = mask.dtype if isinstance(mask, Tensor) else kind_of(mask)
        raise DTypeError(f"MultiheadAttention: `{name}` must be a bool or floating Tensor, not {kind}.")
    if not any(len(shape) == mask.ndim and shape == mask.shape for shape in shapes):
        needed = " or ".join(map(str, shapes))
        raise ShapeError(f"MultiheadAttention: `{name}` has shape {tuple(mask.shape)}, but the inputs need {needed}.")
    return mask if mask.is_floating_point() else like.new_zeros(mask.shape).masked_fill(mask, -math.inf)


class MultiheadAttention(Module):
    """Project queries, keys and values, let `num_heads` slices of them attend side by side, and project the result.

    Inputs are (length, batch, features), or (batch, length, features) with `batch_first`, or (length, features).
    `add_bias_kv` appends a learned key and value to every sequence, and `add_zero_attn` appends a pair of zeros.
    """

    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = checked_size(self, "embed_dim", embed_dim, 1)
        self.num_heads = checked_size(self, "num_heads", num_heads, 1)
        if width % num_heads:
            raise ArgumentError(f"MultiheadAttention: `num_heads` ({num_heads}) must divide `embed_dim` ({width}).")
        self.head_dim = width // self.num_heads
        self.kdim = width if kdim is None else checked_size(self, "kdim", kdim)
        self.vdim = width if vdim is None else checked_size(self, "vdim", vdim)
        self.dropout = checked_probability(self, "dropout", dropout)
        self.add_zero_attn = bool(add_zero_attn)
        self.batch_first = batch_first
        is_stacked = self.kdim == self.vdim == width
        for name, shape, is_wanted in [
            ("in_proj_weight", (3 * width, width), is_stacked),
            ("q_proj_weight", (width, width), not is_stacked),
            ("k_proj_weight", (width, self.kdim), not is_stacked),
            ("v_proj_weight", (width, self.vdim), not is_stacked),
            ("in_proj_bias", (3 * width,), bias),
            ("bias_k", (1, 1, width), add_bias_kv),
            ("bias_v", (1, 1, width), add_bias_kv),
        ]:
            self.register_parameter(name, Parameter(empty(shape, device=device, dtype=dtype)) if is_wanted else None)
        self.out_proj = Linear(width, width, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name.startswith("bias_"):
                init.xavier_normal_(parameter)

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        if not all(isinstance(each, Tensor) for each in (query, key, value)):
            kinds = ", ".join(kind_of(each) for each in (query, key, value))
            raise DTypeError(f"MultiheadAttention: `query`, `key` and `value` must be Tensors, not {kinds}.")
        q, k, v = (tuple(each.shape) for each in (query, key, value))
        batch_axis = 0 if self.batch_first else 1
        if (
            len(q) not in (2, 3)
            or len(k) != len(q)
            or (len(q) == 3 and q[batch_axis] != k[batch_axis])
            or (q[-1], k[-1], v) != (self.embed_dim, self.kdim, (*k[:-1], self.vdim))
        ):
            layout = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            needed = map(layout.format, "LSS", (self.embed_dim, self.kdim, self.vdim))
            raise ShapeError(
                f"MultiheadAttention: `query`, `key` and `value` have the shapes {q}, {k} and {v}; "
                f"they must be {', '.join(needed)}, or the same without the batch."
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Inputs that are one tensor share a product."""
        stacked, bias, width = self.in_proj_weight, self.in_proj_bias, self.embed_dim
        if stacked is not None and query is key is value:
            return list(F.linear(query, stacked, bias).split(width, -1))
        is_paired = stacked is not None and key is value
        inputs, sizes = ([query, key], [width, 2 * width]) if is_paired else ([query, key, value], [width] * 3)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if stacked is None else stacked.split(sizes)
        biases = [None] * len(sizes) if bias is None else bias.split(sizes)
        return [
            part for group in zip(inputs, weights, biases, strict=True) for part in F.linear(*group).split(width, -1)
        ]

    def _heads(self, x: Tensor) -> Tensor:
        """From the inputs' layout to (batch, heads, length, head_dim)."""
        if x.ndim == 2:
            return x.reshape(1, x.size(0), self.num_heads, self.head_dim).transpose(1, 2)
        x = x.reshape(*x.shape[:2], self.num_heads, self.head_dim)
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        shape = (x.size(0), self.num_heads, 1, self.head_dim)
        extras = [] if learned is None else [self._heads(learned).expand(shape)]
        extras += [x.new_zeros(shape)] if self.add_zero_attn else []
        return cat([x, *extras], 2) if extras else x

    def _bias(
        self, attn_mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, is_batched: bool
    ) -> Tensor | None:
        batch, heads, length, _ = q.shape
        bias = None
        if attn_mask is not None:
            bias = _additive("attn_mask", attn_mask, [(length, keys), (batch * heads, length, keys)], q)
            bias = bias.reshape(batch, heads, length, keys) if bias.ndim == 3 else bias
        if padding is not None:
            padding = _additive("key_padding_mask", padding, [(batch, keys) if is_batched else (keys,)], q)
            padding = padding.reshape(batch, 1, 1, keys)
            bias = padding if bias is None else bias + padding
        return bias

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, shaped as `query` is, and the weights: (batch, L, S), or (batch, heads, L, S) if not averaged.

        `key_padding_mask` is (batch, S), and `attn_mask` is (L, S) or (batch * heads, L, S). A bool mask is True where
        attention is forbidden, and a float one is added to the scores. `is_causal` lets query i see only the keys up
        to i, and needs no `attn_mask`.
        """
        self._check(query, key, value)
        is_batched = query.ndim == 3
        q, k, v = map(self._heads, self._project(query, key, value))
        keys, extras = k.shape[2], (self.bias_k is not None) + self.add_zero_attn
        if is_causal and extras:  # The appended keys come last, yet every query sees them.
            attn_mask = q.new_full((q.shape[2], keys), -math.inf).triu(1) if attn_mask is None else attn_mask
            is_causal = False
        bias = self._bias(attn_mask, key_padding_mask, q, keys, is_batched)
        if extras:
            k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
            bias = None if bias is None else cat([bias, bias.new_zeros(*bias.shape[:-1], extras)], -1)
        mixed, *found = attend(q, k, v, bias, self.dropout if self.training else 0, is_causal, None, need_weights)
        mixed = mixed.permute(2, 0, 1, 3) if is_batched and not self.batch_first else mixed.transpose(1, 2)
        result = self.out_proj(mixed.reshape(query.shape))
        if not need_weights:
            return result, None
        weights = found[0].mean(1) if average_attn_weights else found[0]
        return result, weights if is_batched else weights.squeeze(0)
