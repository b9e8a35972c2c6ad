"""Pooling and interpolation. All but the maximum are one linear map, with different taps along each axis."""
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, linear_rule
from pydl._core.dispatch.checks cimport require_floating
from pydl._core.dispatch.scalars cimport checked_integer
from pydl._core.ops._shared.planes cimport as_planes, outer_shape, per_axis
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap

from numbers import Integral, Real

from pydl._core.dispatch.op import helper, public_op
from pydl._core.ops._shared import taps
from pydl._core.ops._shared.planes import LARGEST
from pydl.errors import ArgumentError, ShapeError, UnsupportedError

MODE_DIMENSIONS = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3),
    "linear": (1,), "bilinear": (2,), "trilinear": (3,), "bicubic": (2,),
}


cdef list both_axes(list recipes):
    return recipes if len(recipes) == 2 else [recipes[0], taps.SINGLE]


cdef tuple over_depth(Tensor x, planes, list recipes):
    """A volume's `planes` are done first, as channels. This gives an image with a row for each, and its recipes."""
    area = recipes[1][2] * recipes[2][2]
    return planes.reshape(*shape_of(x)[:-2], area), [recipes[0], (taps.adaptive, area, area)]


cdef Tensor resampled(str op, Tensor x, list recipes):
    if len(recipes) == 3:
        image, rest = over_depth(x, resampled(op, x.flatten(-4, -3), recipes[1:]), recipes)
        return resampled(op, image, rest).reshape(*shape_of(x)[:-3], *[recipe[2] for recipe in recipes])
    backend, shape, table = x.backend, shape_of(x), taps.table
    rows, columns = both_axes(recipes)
    planes = as_planes(op, x, len(recipes))
    planes_shape, tables = planes.shape, (table(backend, rows, False), table(backend, columns, False))
    result = backend.pooling.resample(planes, *tables)
    result_shape, final_shape = result.shape, outer_shape(result, len(shape), len(recipes))

    def forward(array):
        return backend.pooling.resample(array.reshape(planes_shape), *tables).reshape(final_shape)

    def backward(grad):
        transposed = table(backend, rows, True), table(backend, columns, True)
        return (backend.pooling.resample(grad.reshape(result_shape), *transposed).reshape(shape),)

    return record(op, (x,), result.reshape(final_shape), linear_rule(backward, FRESH, forward))


cdef object maxima_of_volumes(str op, Tensor x, list recipes, bint return_indices):
    found = maxima(op, x.flatten(-4, -3), recipes[1:], return_indices)
    image, rest = over_depth(x, found[0] if return_indices else found, recipes)
    shape = (*shape_of(x)[:-3], *[recipe[2] for recipe in recipes])
    if not return_indices:
        return maxima(op, image, rest, False).reshape(shape)
    values, places = maxima(op, image, rest, True)
    depths = places // image.size(-1)
    within = found[1].reshape(image.shape).gather(-2, depths.clamp(min=0))
    indices = (depths * shape_of(x)[-2] * shape_of(x)[-1] + within).masked_fill((depths < 0) | (within < 0), -1)
    return values.reshape(shape), indices.reshape(shape)


cdef object maxima(str op, Tensor x, list recipes, bint return_indices):
    if len(recipes) == 3:
        return maxima_of_volumes(op, x, recipes, return_indices)
    backend, shape, planes = x.backend, shape_of(x), as_planes(op, x, len(recipes))
    size = planes.shape[2:]
    if size[0] * size[1] >= 2**31:
        raise UnsupportedError(f"{op}: a channel of size {size} has too many elements; the limit is 2**31 - 1.")
    rows, columns = [taps.table(backend, recipe, False) for recipe in both_axes(recipes)]
    result, places = backend.pooling.maximum(planes, rows, columns, return_indices or needs_grad(x))
    result_shape = outer_shape(result, len(shape), len(recipes))

    def pick(array):
        flat = array.reshape(*places.shape[:2], size[0] * size[1])
        index = places.reshape(*places.shape[:2], places.shape[2] * places.shape[3])
        picked = backend.xp.take_along_axis(flat, index, 2)
        picked[index < 0] = 0  # A window that lies wholly in the padding.
        return picked.reshape(result_shape)

    def backward(grad):
        return (backend.pooling.scatter(grad.reshape(places.shape), places, size).reshape(shape),)

    values = record(op, (x,), result.reshape(result_shape), linear_rule(backward, FRESH, pick))
    return (values, wrap(places.astype("int64").reshape(result_shape), backend)) if return_indices else values


cdef tuple sizes_of(str op, Tensor x, Py_ssize_t dims):
    return as_planes(op, x, dims).shape[2 : 2 + dims]


cdef list windows(str op, Tensor x, Py_ssize_t dims, kernel, stride, padding, dilation, bint ceil_mode):
    """For each axis, the start of its recipe for `taps.sliding`."""
    sizes, kernel = sizes_of(op, x, dims), per_axis(op, "kernel_size", kernel, dims, 1)
    is_default = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    stride = kernel if is_default else per_axis(op, "stride", stride, dims, 1)
    padding, dilation = per_axis(op, "padding", padding, dims, 0), per_axis(op, "dilation", dilation, dims, 1)
    recipes = []
    for size, width, step, zeros, gap in zip(sizes, kernel, stride, padding, dilation):
        if 2 * zeros > width:
            raise ArgumentError(f"{op}: `padding` {padding} must be at most half of `kernel_size` {kernel}.")
        count = (size + 2 * zeros - (width - 1) * gap - 1 + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (count - 1) * step >= size + zeros:  # No window starts in the padding at the end.
            count -= 1
        if count < 1:
            raise ShapeError(
                f"{op}: a window of {kernel} with dilation {dilation} does not fit "
                f"in an input of size {sizes} with padding {padding}."
            )
        recipes.append((taps.sliding, size, count, width, step, zeros, gap))
    return recipes


cdef list adaptive_windows(str op, Tensor x, Py_ssize_t dims, output_size):
    sizes = sizes_of(op, x, dims)
    if isinstance(output_size, (tuple, list)) and len(output_size) == dims:
        output_size = [size if count is None else count for size, count in zip(sizes, output_size)]
    return [(taps.adaptive, *pair) for pair in zip(sizes, per_axis(op, "output_size", output_size, dims, 0))]


@helper
def max_pool(Py_ssize_t dims, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices):
    op = f"max_pool{dims}d"
    cdef Tensor x = require_floating(op, "input", input)
    recipes = windows(op, x, dims, kernel_size, stride, padding, dilation, ceil_mode)
    return maxima(op, x, [(*recipe, False, 1) for recipe in recipes], return_indices)


@helper
def avg_pool(Py_ssize_t dims, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override):
    op = f"avg_pool{dims}d"
    cdef Tensor x = require_floating(op, "input", input)
    if divisor_override is not None and (not isinstance(divisor_override, Integral) or divisor_override == 0):
        raise ArgumentError(f"{op}: `divisor_override` must be an integer other than 0, not {divisor_override!r}.")
    recipes = windows(op, x, dims, kernel_size, stride, padding, 1, ceil_mode)
    divisors = None, None, None
    if divisor_override is not None:
        divisors = (checked_integer(op, "divisor_override", divisor_override), 1, 1)
    return resampled(op, x, [(*recipe, bool(count_include_pad), each) for recipe, each in zip(recipes, divisors)])


@helper
def adaptive_max_pool(Py_ssize_t dims, input, output_size, return_indices):
    op = f"adaptive_max_pool{dims}d"
    cdef Tensor x = require_floating(op, "input", input)
    return maxima(op, x, adaptive_windows(op, x, dims, output_size), return_indices)


@helper
def adaptive_avg_pool(Py_ssize_t dims, input, output_size):
    op = f"adaptive_avg_pool{dims}d"
    cdef Tensor x = require_floating(op, "input", input)
    recipes = adaptive_windows(op, x, dims, output_size)
    if x.array.size and all([count == 1 for _, _, count in recipes]):
        return x.mean(tuple(range(-dims, 0)), True)
    return resampled(op, x, recipes)


cdef tuple scale_factors(scale_factor, Py_ssize_t dims):
    factors = tuple(scale_factor) if isinstance(scale_factor, (tuple, list)) else (scale_factor,) * dims
    if len(factors) != dims or not all([isinstance(each, Real) and 0 < each < 1e300 for each in factors]):
        raise ArgumentError(
            f"interpolate: `scale_factor` must be a positive number or a tuple of {dims}, not {scale_factor!r}."
        )
    return tuple([float(each) for each in factors])


cdef tuple interpolation_recipe(str mode, size, count, factor, bint align_corners, bint antialias):
    if not 1 <= count <= LARGEST:
        raise ShapeError(f"interpolate: a length of {size} would become {count}; it must be from 1 to {LARGEST}.")
    step = size / count if factor is None else 1 / factor
    if mode == "area":
        return taps.adaptive, size, count
    if mode.startswith("nearest"):
        return taps.nearest, size, count, step, 0.5 if mode == "nearest-exact" else 0.0
    offset = 0.5
    if align_corners or (count == size and mode != "bicubic"):
        step, offset = (size - 1) / max(count - 1, 1), 0.0
    if antialias:
        return taps.smoothing, size, count, step if count > 1 or not align_corners else 0.0, mode == "bicubic"
    return taps.cubic if mode == "bicubic" else taps.linear, size, count, step, offset


@public_op
def interpolate(
    input, size=None, scale_factor=None, mode="nearest", align_corners=None, recompute_scale_factor=None,
    antialias=False,
):
    """Resize the one, two or three last dimensions of (batch, channels, ...), to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact" or "area"; or "linear" for sequences, "bilinear" or "bicubic" for images, and
    "trilinear" for volumes. With `antialias`, the filter of an image that shrinks is widened to match.
    """
    op = "interpolate"
    cdef Tensor x = require_floating(op, "input", input)
    cdef Py_ssize_t dims = len(shape_of(x)) - 2
    if mode == "lanczos":
        raise UnsupportedError(f"{op}: there are no modes but {list(MODE_DIMENSIONS)}.")
    if not isinstance(mode, str) or mode not in MODE_DIMENSIONS:
        raise ArgumentError(f"{op}: `mode` must be one of {list(MODE_DIMENSIONS)}, not {mode!r}.")
    if dims not in MODE_DIMENSIONS[mode]:
        needed = " or ".join([str(each + 2) for each in MODE_DIMENSIONS[mode]])
        raise ShapeError(f"{op}: `input` has shape {shape_of(x)}, but mode={mode!r} needs {needed} dimensions.")
    if align_corners is not None and "linear" not in mode and mode != "bicubic":
        raise ArgumentError(f"{op}: `align_corners` applies to the linear modes and 'bicubic' only, not to {mode!r}.")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"{op}: `antialias` applies to 'bilinear' and 'bicubic' only, not to {mode!r}.")
    if (size is None) == (scale_factor is None):
        raise ArgumentError(f"{op}: give either `size` or `scale_factor`, not both or neither.")
    if size is not None and recompute_scale_factor:
        raise ArgumentError(f"{op}: `recompute_scale_factor` has no meaning when `size` is given.")
    sizes, factors = sizes_of(op, x, dims), (None,) * dims
    if size is None:
        given = scale_factors(scale_factor, dims)
        counts = [int(min(length * factor, 2.0**62)) for length, factor in zip(sizes, given)]
        factors = factors if recompute_scale_factor else given
    else:
        counts = per_axis(op, "size", size, dims, 1)
    recipes = [
        interpolation_recipe(mode, old, new, factor, align_corners, antialias)
        for old, new, factor in zip(sizes, counts, factors)
    ]
    return resampled(op, x, recipes)
