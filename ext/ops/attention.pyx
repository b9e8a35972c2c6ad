"""Scaled dot-product attention, as one op."""
from pydl._core.autograd.record cimport needs_grad, record_outputs
from pydl._core.autograd.rule cimport FRESH, new_rule, with_autocast
from pydl._core.dispatch.checks cimport (
    broadcast_shapes, require_floating, require_like, require_probability, require_same_device, require_tensor,
)
from pydl._core.dispatch.scalars cimport checked_number
from pydl._core.ops.random cimport next_seed
from pydl._core.tensor.dtypes cimport BOOLEAN, FLOATING
from pydl._core.tensor.tensor cimport Tensor, array_as, shape_of, wrap

from pydl._composites.attention import attention as composite_attention
from pydl._core.autograd.composite import through
from pydl._core.autograd.saved import zero_gradients
from pydl._core.dispatch.op import layer_op, public_op
from pydl.errors import DTypeError, ShapeError

cdef str OP = "scaled_dot_product_attention"


cdef tuple checked_inputs(query, key, value):
    cdef Tensor q = require_floating(OP, "query", query)
    cdef Tensor k = require_like(OP, "key", key, "query", q, None)
    cdef Tensor v = require_like(OP, "value", value, "query", q, None)
    shapes = shape_of(q), shape_of(k), shape_of(v)
    if min(map(len, shapes)) < 2 or shapes[0][-1] != shapes[1][-1] or shapes[1][-2] != shapes[2][-2]:
        raise ShapeError(
            f"{OP}: `query`, `key` and `value` have the shapes {shapes[0]}, {shapes[1]} and {shapes[2]}; "
            "they must be (..., L, E), (..., S, E) and (..., S, V)."
        )
    return shapes


cdef int check_mask(mask, Tensor q, tuple weights_shape) except -1:
    if mask is None:
        return 0
    cdef Tensor tensor = require_tensor(OP, "attn_mask", mask)
    require_same_device(OP, q, tensor)
    if tensor.dtype.kind != BOOLEAN and tensor.dtype.kind != FLOATING:
        raise DTypeError(f"{OP}: `attn_mask` must be bool or floating, not {tensor.dtype.name}. Use .bool().")
    shape = shape_of(tensor)
    fits = [size == 1 or size == needed for size, needed in zip(shape[::-1], weights_shape[::-1])]
    if len(shape) > len(weights_shape) or not all(fits):
        raise ShapeError(f"{OP}: `attn_mask` has shape {shape}, which does not broadcast to {weights_shape}.")
    return 0


cdef object bias_of(Tensor mask, Tensor q):
    """What the mask adds to the scores."""
    if mask is None:
        return None
    if mask.dtype.kind == FLOATING:
        return array_as(mask, q.dtype)
    distinct = mask.array[(*[slice(1) if step == 0 else slice(None) for step in mask.array.strides], ...)]
    number = q.dtype.numpy.type
    return q.backend.xp.where(distinct, number(0), number("-inf"))


cdef object with_batch(xp, array, tuple batch):
    return array if array.shape[:-2] == batch else xp.broadcast_to(array, batch + array.shape[-2:])


cdef object widened(backend, array):
    """A matrix without columns gets one of zeros, which changes no product."""
    return array if array.shape[-1] else backend.memory.zeros((*array.shape[:-1], 1), array.dtype)


@layer_op("attention")
def attend(query, key, value, mask, dropout_p, bint is_causal, scale, bint with_weights):
    """[result] or [result, weights]. The weights are (..., L, S), as dropout left them."""
    q_shape, k_shape, v_shape = checked_inputs(query, key, value)
    cdef Tensor q = query, k = key, v = value
    backend, dtype = q.backend, q.dtype.numpy
    batch = broadcast_shapes(OP, broadcast_shapes(OP, q_shape[:-2], k_shape[:-2]), v_shape[:-2])
    weights_shape, out_shape = (*batch, q_shape[-2], k_shape[-2]), (*batch, q_shape[-2], v_shape[-1])
    check_mask(mask, q, weights_shape)
    dropout, for_mask = require_probability(OP, "dropout_p", dropout_p), needs_grad(mask)
    inputs = (q, k, v, mask)
    scale = max(q_shape[-1], 1) ** -0.5 if scale is None else checked_number(OP, "scale", scale)
    if 0 in weights_shape:
        arrays = [backend.memory.zeros(shape, dtype) for shape in (out_shape, weights_shape)[:1 + with_weights]]
        outputs = [wrap(array, backend) for array in arrays]
        shapes = q_shape, k_shape, v_shape, weights_shape
        rule = new_rule(lambda grads: [backend.memory.zeros(each, dtype) for each in shapes], FRESH, zero_gradients)
        record_outputs(OP, inputs, outputs, rule, None)
        return outputs
    arguments = (
        *[with_batch(backend.xp, widened(backend, array), batch) for array in (q.array, k.array, v.array)],
        bias_of(mask, q), scale, is_causal, dropout, next_seed() if dropout else 0,
    )

    def backward(grads):
        out_grad = widened(backend, backend.memory.zeros(out_shape, dtype) if grads[0] is None else grads[0])
        weights_grad = grads[1] if with_weights else None
        *found, bias_grad = backend.attention.backward(*arguments, out_grad, weights_grad, for_mask)
        found = [grad if shape[-1] else grad[..., :0] for grad, shape in zip(found, (q_shape, k_shape, v_shape))]
        return *found, bias_grad

    def formula(grads, saved):
        kept = None
        if dropout:
            kept = wrap(backend.pointwise.dropout(backend.xp.ones(weights_shape, dtype), *arguments[-2:]), backend)
        return through(lambda *given: composite_attention(*given, weights_shape, scale, is_causal, kept), grads, saved)

    out, weights = backend.attention.forward(*arguments, with_weights)
    outputs = [wrap(array, backend) for array in (out if v_shape[-1] else out[..., :0], weights)[:1 + with_weights]]
    record_outputs(OP, inputs, outputs, with_autocast(new_rule(backward, FRESH, formula)), inputs)
    return outputs


cdef Tensor repeat_heads(Tensor x, repeats):
    shape = shape_of(x)
    spread = x.unsqueeze(-3).expand(*shape[:-2], repeats, *shape[-2:])
    return spread.reshape(*shape[:-3], shape[-3] * repeats, *shape[-2:])


cdef Tensor attend_in_groups(query, key, value, mask, dropout_p, is_causal, scale):
    """Each group of query heads shares a head of keys and values, which is broadcast rather than copied."""
    q_shape, k_shape, v_shape = checked_inputs(query, key, value)
    if min(len(q_shape), len(k_shape), len(v_shape)) < 3:
        raise ShapeError(f"{OP}: with `enable_gqa`, `query`, `key` and `value` must be (..., heads, length, size).")
    heads, groups, value_groups = q_shape[-3], k_shape[-3], v_shape[-3]
    if not groups or not value_groups or heads % groups or heads % value_groups:
        raise ShapeError(
            f"{OP}: the heads of `key` ({groups}) and `value` ({value_groups}) must divide those of `query` ({heads})."
        )
    if groups != value_groups:
        key, value = repeat_heads(key, heads // groups), repeat_heads(value, heads // value_groups)
        return attend(query, key, value, mask, dropout_p, is_causal, scale, False)[0]
    batch = broadcast_shapes(OP, broadcast_shapes(OP, q_shape[:-3], k_shape[:-3]), v_shape[:-3])
    check_mask(mask, query, (*batch, heads, q_shape[-2], k_shape[-2]))
    split = groups, heads // groups
    if mask is not None and mask.ndim >= 3:
        shape = shape_of(mask)
        mask = mask.reshape(*shape[:-3], *(split if shape[-3] == heads else (1, 1)), *shape[-2:])
    query = query.reshape(*q_shape[:-3], *split, *q_shape[-2:])
    key, value = key.unsqueeze(-3), value.unsqueeze(-3)
    return attend(query, key, value, mask, dropout_p, is_causal, scale, False)[0].flatten(-4, -3)


@public_op
def scaled_dot_product_attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):
    """softmax(query @ key.T * scale + mask) @ value, from (..., L, E), (..., S, E) and (..., S, V) to (..., L, V).

    `attn_mask` broadcasts to (..., L, S): a bool mask is True where a query may look, and a float one is added.
    With `is_causal`, query i sees the keys up to i. A query that sees no key gives zeros. `scale` defaults to
    1 / sqrt(E). With `enable_gqa`, keys and values may have fewer heads (dimension -3) than queries.
    """
    if enable_gqa:
        return attend_in_groups(query, key, value, attn_mask, dropout_p, is_causal, scale)
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale, False)[0]
