"""The blocks that transformers are stacked from."""

from collections.abc import Callable

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import require
from pydl.nn import functional as F
from pydl.nn._layers.attention import MultiheadAttention
from pydl.nn._layers.dropout import Dropout
from pydl.nn._layers.linear import Linear
from pydl.nn._layers.normalisation import LayerNorm
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument
from pydl.nn._module.module import Module

Activation = Callable[[Tensor], Tensor]


class _TransformerLayer(Module):
    """Steps of attention and then a two-layer network, each with dropout, a residual connection and a norm."""

    _attention_names: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        is_known = callable(activation) or activation in ("relu", "gelu")
        require(self, is_known, "activation", activation, "'relu', 'gelu' or a function")
        for name in self._attention_names:
            self.add_module(
                name,
                MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype),
            )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm_first = norm_first
        steps = range(1, len(self._attention_names) + 2)
        for step in steps:
            self.add_module(f"norm{step}", LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))
        for step in steps:
            self.add_module(f"dropout{step}", Dropout(dropout))
        self.activation: Activation = activation if callable(activation) else getattr(F, activation)

    def _residual(self, x: Tensor, norm: Activation, step: Activation) -> Tensor:
        return x + step(norm(x)) if self.norm_first else norm(x + step(x))

    # Subclasses written for PyTorch override and call the `_block` methods by these names.
    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        attended, _ = self.self_attn(
            x, x, x, attn_mask=attn_mask, key_padding_mask=key_padding_mask, need_weights=False, is_causal=is_causal
        )
        result: Tensor = self.dropout1(attended)
        return result

    def _ff_block(self, x: Tensor) -> Tensor:
        dropout = self.dropout2 if len(self._attention_names) == 1 else self.dropout3
        result: Tensor = dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))
        return result


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention, then a two-layer network. Each step is norm(x + f(x)), or x + f(norm(x)) with `norm_first`.

    The input and the masks are as `MultiheadAttention` takes them, and the result has the input's shape.
    """

    _attention_names = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = self._residual(src, self.norm1, lambda x: self._sa_block(x, src_mask, src_key_padding_mask, is_causal))
        return self._residual(x, self.norm2, self._ff_block)


class TransformerDecoderLayer(_TransformerLayer):
    """A `TransformerEncoderLayer` with a step in the middle that attends to `memory`, an encoder's result."""

    _attention_names = ("self_attn", "multihead_attn")

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        attended, _ = self.multihead_attn(
            x, mem, mem, attn_mask=attn_mask, key_padding_mask=key_padding_mask, need_weights=False, is_causal=is_causal
        )
        result: Tensor = self.dropout2(attended)
        return result

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = self._residual(tgt, self.norm1, lambda x: self._sa_block(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal))
        x = self._residual(
            x, self.norm2, lambda x: self._mha_block(x, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        )
        return self._residual(x, self.norm3, self._ff_block)
