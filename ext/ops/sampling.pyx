"""Drawing a class from logits with a temperature, top-k and top-p, and the checks that any such sampler needs."""
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY, isfinite

from pydl._core.dispatch.checks cimport private_ids, require_floating, require_same_device
from pydl._core.dispatch.scalars cimport checked_integer, checked_number
from pydl._core.ops.random cimport random_source
from pydl._core.tensor.tensor cimport shape_of, wrap

from math import prod

import numpy

from pydl._core.dispatch.op import layer_op
from pydl.errors import ArgumentError, IndexRangeError, ShapeError

PADDING = -100


cdef Options checked_options(str op, object temperature, object top_k, object top_p) except *:
    cdef Options options = Options(
        checked_number(op, "temperature", temperature), 1 if top_p is None else checked_number(op, "top_p", top_p),
        PY_SSIZE_T_MAX if top_k is None else checked_integer(op, "top_k", top_k),
    )
    if not 0 <= options.temperature < INFINITY:
        raise ArgumentError(f"{op}: `temperature` must be finite and not negative, but it is {temperature}.")
    if options.top_k < 1:
        raise ArgumentError(f"{op}: `top_k` must be at least 1, or None for no limit, not {top_k}.")
    if not 0 < options.top_p <= 1:
        raise ArgumentError(f"{op}: `top_p` must be above 0 and at most 1, not {top_p}.")
    if options.temperature == 0:
        options.top_k = 1
    return options


cdef object checked_exclude(str op, object exclude, Tensor x):
    ids = private_ids(op, "exclude", exclude)
    require_same_device(op, x, exclude)
    shape, rows = shape_of(exclude), shape_of(x)[:-1]
    if not shape or len(shape) > 1 and shape[:-1] != rows:
        raise ShapeError(
            f"{op}: `exclude` has shape {shape}, but an input of shape {shape_of(x)} needs "
            f"({''.join([f'{size}, ' for size in rows])}M), or (M,) for every row."
        )
    return ids


cdef object as_rows(object flat, Tensor exclude):
    return flat.reshape(prod(shape_of(exclude)[:-1]), shape_of(exclude)[-1])


cdef int require_drawable(str op, object log_probs) except -1:
    cdef double total = log_probs[0] if len(log_probs) == 1 else (log_probs * 2.0 ** -64).sum()
    if total == -INFINITY:
        raise ArgumentError(f"{op}: cannot sample, since every class of a row is excluded or impossible.")
    if not isfinite(total):
        raise ArgumentError(f"{op}: cannot sample, since the input or the weights hold NaN or infinity.")
    return 0


cdef object draw_columns(str op, object logits, object backend, Options options, object source):
    xp, order, count = backend.xp, None, min(options.top_k, logits.shape[1])
    with numpy.errstate(all="ignore"):
        require_drawable(op, logits.max(1))
        if options.top_k == 1:
            return logits.argmax(1)
        if count < logits.shape[1] or options.top_p < 1:
            order = backend.ranking.leading(logits, count, True)
            logits = logits[xp.arange(len(logits))[:, None], order]
        logits = logits.astype("float64")
        if options.top_p < 1:
            sums = xp.cumsum(xp.exp((logits - logits[:, :1]) / options.temperature), 1)
            logits[:, 1:] = xp.where(sums[:, :-1] < options.top_p * sums[:, -1:], logits[:, 1:], -INFINITY)
        # The largest of logit / T + Gumbel noise, scaled so that no temperature overflows.
        noise = backend.memory.from_host(source.gumbel(size=logits.shape))
        if options.temperature > 1:
            drawn = (logits / options.temperature + noise).argmax(1)
        else:
            drawn = (logits + options.temperature * noise).argmax(1)
    return drawn if order is None else order[xp.arange(len(order)), drawn]


@layer_op("sample", is_random=True)
def sample_columns(logits, temperature=1.0, generator=None, *, top_k=None, top_p=None, exclude=None):
    """(...): for each row of `logits` (..., C), a column drawn from softmax(logits / temperature).

    The options mean what they do in `SoftmaxTree.sample`. `exclude` may be padded with -100.
    """
    op = "sample"
    cdef Tensor x = require_floating(op, "logits", logits)
    cdef Options options = checked_options(op, temperature, top_k, top_p)
    backend, shape, source = x.backend, shape_of(x), random_source(op, generator)
    if not shape or not shape[-1]:
        raise ShapeError(f"{op}: `logits` must be (..., classes) with at least one class, but it has shape {shape}.")
    count, width = prod(shape[:-1]), shape[-1]
    values = x.array.reshape(count, width)
    if exclude is not None:
        ids = checked_exclude(op, exclude, x)
        if (stray := backend.rows.first_outside(ids, width, PADDING)) is not None:
            raise IndexRangeError(f"{op}: the excluded class {stray} is out of range for {width} classes.")
        padded = backend.memory.empty((count, width + 1), values.dtype)  # Padding goes to the last column.
        padded[:, :width], columns = values, as_rows(backend.xp.where(ids < 0, width, ids), exclude)
        padded[backend.xp.arange(count)[:, None], columns] = -INFINITY
        values = padded[:, :width]
    return wrap(draw_columns(op, values, backend, options, source).reshape(shape[:-1]), backend)
