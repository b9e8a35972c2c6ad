import math

from pydl._core.dispatch.checks import checked_floating, checked_tensor
from pydl._core.tensor.dtypes import bool_
from pydl._core.tensor.tensor import Tensor
from pydl.errors import DTypeError, ShapeError
from pydl.nn._layers.linear import Linear
from pydl.nn._module.arguments import DeviceArgument, DTypeArgument, checked_size
from pydl.nn._module.module import Module

_OP = "AdditiveAttention"


def _require_shape(name: str, tensor: Tensor, *needed: int | str) -> None:
    """A word stands for any size."""
    shape = tuple(checked_tensor(_OP, name, tensor).shape)
    fits = (isinstance(want, str) or want == got for want, got in zip(needed, shape, strict=True))
    if len(shape) != len(needed) or not all(fits):
        raise ShapeError(f"{_OP}: `{name}` must be ({', '.join(map(str, needed))}), but it is {shape}.")


class AdditiveAttention(Module):
    """The values' mean, weighted by the softmax of score[s] = v . tanh(W query + U key[s] + b) (Bahdanau et al., 2015).

    W is `query_proj`, U and b are `key_proj`, and v is `score_proj`.
    """

    def __init__(
        self,
        query_size: int,
        key_size: int,
        hidden_size: int,
        *,
        bias: bool = True,
        device: DeviceArgument = None,
        dtype: DTypeArgument = None,
    ) -> None:
        super().__init__()
        self.query_size = checked_size(self, "query_size", query_size, 1)
        self.key_size = checked_size(self, "key_size", key_size, 1)
        self.hidden_size = checked_size(self, "hidden_size", hidden_size, 1)
        self.query_proj = Linear(query_size, hidden_size, False, device, dtype)
        self.key_proj = Linear(key_size, hidden_size, bias, device, dtype)
        self.score_proj = Linear(hidden_size, 1, False, device, dtype)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor | None = None,
        *,
        key_padding_mask: Tensor | None = None,
        projected_key: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(output, weights) for query (N, query_size) or (N, L, query_size), and key (N, S, key_size).

        `value`, (N, S, any size), is `key` unless given. Keys are ignored where `key_padding_mask`, (N, S), is True; an
        example with none left gets zeros. A decoder can compute `projected_key = layer.key_proj(key)` just once.
        """
        _require_shape("key", key, "batch", "keys", self.key_size)
        batch, keys = key.shape[:2]
        is_single = checked_floating(_OP, "query", query).ndim <= 2
        _require_shape("query", query, batch, *(() if is_single else ("queries",)), self.query_size)
        _require_shape("value", key if value is None else value, batch, keys, "features")
        if projected_key is not None:
            _require_shape("projected_key", projected_key, batch, keys, self.hidden_size)
        if key_padding_mask is not None:
            _require_shape("key_padding_mask", key_padding_mask, batch, keys)
            if key_padding_mask.dtype != bool_:
                raise DTypeError(f"{_OP}: `key_padding_mask` must be bool, not {key_padding_mask.dtype}.")

        def unpadded(x: Tensor) -> Tensor:
            """Padding may hold infinities or NaNs, which a weight of 0 would not cancel."""
            return x if key_padding_mask is None else x.masked_fill(key_padding_mask.unsqueeze(2), 0)

        values = unpadded(key if value is None else value)
        if projected_key is None:
            projected_key = self.key_proj(values if value is None else unpadded(key))
        else:
            projected_key = unpadded(projected_key)
        projected_query = self.query_proj(query.unsqueeze(1) if is_single else query)
        scores = self.score_proj((projected_query.unsqueeze(2) + projected_key.unsqueeze(1)).tanh()).squeeze(3)
        if key_padding_mask is None:
            weights = scores.softmax(2)
        else:
            ignored = key_padding_mask.unsqueeze(1)
            has_none = ignored.all(2, keepdim=True)
            weights = scores.masked_fill(ignored & ~has_none, -math.inf).softmax(2).masked_fill(has_none, 0)
        output = weights @ values
        return (output.squeeze(1), weights.squeeze(1)) if is_single else (output, weights)
