"""Looking up bags of rows of a table, and reducing each to one row."""
from pydl._core.autograd.lazy cimport deferred
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, new_rule
from pydl._core.dispatch.checks cimport private_ids, require_like, require_same_device
from pydl._core.ops.rows cimport checked_lookup
from pydl._core.tensor.sparse_rows cimport sparse_rows
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from pydl._core.autograd.composite import through
from pydl._core.dispatch.op import public_op
from pydl._core.ops.joining import cat
from pydl.errors import ArgumentError, ShapeError, UnsupportedError

cdef str OP = "embedding_bag"


cdef object checked_bounds(Tensor input, offsets, bint include_last_offset):
    """Where each bag starts, and where the last ends."""
    xp, shape = input.backend.xp, shape_of(input)
    if len(shape) == 2 and offsets is None:
        return xp.arange(shape[0] + 1, dtype="int64") * shape[1]
    if len(shape) != 1 or offsets is None:
        raise ShapeError(
            f"{OP}: `input` must be (bags, length) without `offsets`, or (ids,) with them. "
            f"It has shape {shape}, and `offsets` is {'None' if offsets is None else 'given'}."
        )
    starts = private_ids(OP, "offsets", offsets)
    require_same_device(OP, input, offsets)
    if len(shape_of(offsets)) != 1 or len(starts) < include_last_offset:
        needed = "(bags + 1,)" if include_last_offset else "(bags,)"
        raise ShapeError(f"{OP}: `offsets` must be {needed}, but it has shape {shape_of(offsets)}.")
    if not len(starts):
        return xp.zeros(1, "int64")
    bounds = xp.empty(len(starts) + 1, "int64")
    bounds[:-1], bounds[-1] = starts, shape[0]
    if not input.backend.bags.are_ordered(bounds):
        raise ArgumentError(
            f"{OP}: `offsets` must start at 0, never fall, and not pass the length of `input`, {shape[0]}; "
            f"but it is {starts}."
        )
    return bounds[:-1] if include_last_offset else bounds


@public_op
def embedding_bag(
    input, weight, offsets=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, mode="mean", sparse=False,
    per_sample_weights=None, include_last_offset=False, padding_idx=None,
):
    """The "sum", "mean" or "max" of the rows of `weight` in each bag of ids: (bags, width). An empty bag gives zeros.

    `input` is (bags, length), or one run of ids in which bag b starts at offsets[b]; with `include_last_offset`, a
    further offset ends the last. `padding_idx` is left out of every bag. `per_sample_weights`, shaped as `input` is,
    scale the rows of a sum.
    """
    if mode not in ("sum", "mean", "max"):
        raise ArgumentError(f"{OP}: `mode` must be 'sum', 'mean' or 'max', not {mode!r}.")
    if per_sample_weights is not None and mode != "sum":
        raise UnsupportedError(f"{OP}: `per_sample_weights` needs mode='sum', not {mode!r}.")
    ids, padding = checked_lookup(OP, input, weight, padding_idx, max_norm, norm_type)
    cdef Tensor table = weight, scales = None
    backend, xp, shape, given_shape = table.backend, table.backend.xp, shape_of(table), shape_of(input)
    bounds, factors = checked_bounds(input, offsets, include_last_offset), None
    if per_sample_weights is not None:
        scales = require_like(OP, "per_sample_weights", per_sample_weights, "weight", table, None)
        if shape_of(scales) != given_shape:
            raise ShapeError(f"{OP}: `per_sample_weights` has shape {shape_of(scales)}, but `input` has {given_shape}.")
        factors = scales.array.reshape(-1)

    given_count, used = len(ids), slice(int(bounds[-1]) if include_last_offset or len(bounds) == 1 else None)
    if padding is not None:
        used = xp.flatnonzero(ids[used] != padding)
        bounds = xp.searchsorted(used, bounds).astype("int64", copy=False)
    ids, factors, sizes = ids[used], None if factors is None else factors[used], bounds[1:] - bounds[:-1]
    kernels, weights, for_table, for_scales = backend.bags, table.array, needs_grad(table), needs_grad(scales)
    if mode == "max":
        result, winners = kernels.maxima(weights, ids, bounds)
    else:
        result = kernels.sums(weights, ids, bounds, factors)
    if mode == "mean":
        divisors = xp.maximum(sizes, 1).astype(weights.dtype)[:, None]
        backend.pointwise.update("divide", result, divisors)

    def backward(grad):
        scales_grad = None
        if for_scales:
            products = backend.memory.zeros((given_count,), weights.dtype)
            products[used] = kernels.dots(weights, ids, bounds, grad)
            scales_grad = products.reshape(given_shape)
        if not for_table:
            return None, scales_grad
        if mode == "mean":
            grad = backend.pointwise.binary("divide", grad, divisors)
        if mode == "max":
            distinct, rows = kernels.maxima_backward(ids, winners, grad)
        else:  # Each distinct id has a bag too: of the rows of `grad` that it went into.
            distinct, positions, starts = kernels.group(ids)
            owners = kernels.owners(bounds, positions)
            rows = kernels.sums(grad, owners, starts, None if factors is None else factors[positions])
        if scale_grad_by_freq:
            counts = xp.maximum(xp.diff(kernels.group(ids)[2]), 1)  # Padding occurs 0 times.
            backend.pointwise.update("divide", rows, counts.astype(rows.dtype)[:, None])
        if sparse:
            return sparse_rows(distinct, rows, shape, backend), scales_grad
        return deferred(lambda total: backend.rows.scatter_add(total, distinct, rows)), scales_grad

    def formula(grad, saved):
        def composite(weight, per_sample):
            rows = weight[wrap(ids, backend)]
            if mode == "max":  # An empty bag's winner is -1.
                return cat([rows.new_zeros(1, shape[1]), rows]).gather(0, wrap(winners + 1, backend))
            if per_sample is not None:
                rows = rows * per_sample.reshape(-1)[used if padding is None else wrap(used, backend)].unsqueeze(1)
            owners = wrap(kernels.owners(bounds, xp.arange(len(ids))), backend)
            sums = rows.new_zeros(len(sizes), shape[1]).index_add(0, owners, rows)
            return sums / wrap(divisors, backend) if mode == "mean" else sums

        table_grad, scales_grad = through(composite, grad, saved)
        if scale_grad_by_freq and for_table:
            table_grad = table_grad / wrap(ids, backend).bincount(minlength=shape[0]).clamp(min=1).unsqueeze(1)
        return table_grad, scales_grad

    reads = None if scales is None else (table if for_scales else None, scales if for_table else None)
    return record(OP, (table, scales), result, new_rule(backward, FRESH, formula), reads)
