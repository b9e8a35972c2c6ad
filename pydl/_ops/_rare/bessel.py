"""Bessel and Airy functions. Each slope is made of their kin.

I of a small whole order has a kernel. SciPy computes the rest, in float64 on the host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydl._core.dispatch.op import public_op
from pydl._core.ops.formulas import on_arrays
from pydl._core.ops.pointwise import unary_with_numbers
from pydl._core.tensor.tensor import Tensor, attach
from pydl._extras import import_extra
from pydl._ops.arguments import as_floats, checked_number
from pydl._ops.pointwise import Unary

# Twice a function's slope is its two neighbours, of one order less and one more, with these signs.
_SIGNS = {"jv": (1, -1), "yv": (1, -1), "iv": (1, 1), "ive": (1, 1), "kv": (-1, -1), "kve": (-1, -1)}


def _by_scipy(op: str, value: Callable[[Any, Any], Any], slope: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    x, special = as_floats(op, "input", input), import_extra("scipy.special", "scipy", op)
    (result,) = on_arrays(
        op,
        lambda xp, array: [xp.asarray(value(special, array.astype("float64"))).astype(array.dtype)],
        (x.cpu(),),
        lambda grads, inputs, _: [grads[0] * slope(inputs[0])],
    )
    return result.to(x.device)


def _slope(op: str, kind: str, order: float, x: Tensor) -> Tensor:
    below, above = _SIGNS[kind]
    plain = (below * _bessel(op, kind, order - 1, x) + above * _bessel(op, kind, order + 1, x)) / 2
    return plain + _bessel(op, kind, order, x) * (1 if kind == "kve" else -x.sign()) if "e" in kind else plain


_KERNELS = {
    "iv": unary_with_numbers("bessel_i", lambda x, u: _slope("bessel_i", "iv", u, x)),
    "ive": unary_with_numbers("scaled_bessel_i", lambda x, u: _slope("scaled_bessel_i", "ive", u, x)),
}
_KERNEL_ORDERS = range(-5, 6)  # The asymptotic series of a higher one needs a larger x.


def _bessel(op: str, kind: str, order: float, input: Tensor) -> Tensor:
    """`kind` is SciPy's name. With its "e", I is scaled by exp(-|x|) and K by exp(x)."""
    order = checked_number(op, "order", order)
    if kind in _KERNELS and order in _KERNEL_ORDERS:
        return _KERNELS[kind](as_floats(op, "input", input), abs(order))
    return _by_scipy(op, lambda special, x: getattr(special, kind)(order, x), partial(_slope, op, kind, order), input)


def _airy(op: str, part: int, input: Tensor) -> Tensor:
    """`part` counts through Ai, Ai', Bi and Bi'. Both functions have y'' = x y."""

    def slope(x: Tensor) -> Tensor:
        return x * _airy(op, part - 1, x) if part % 2 else _airy(op, part + 1, x)

    return _by_scipy(op, lambda special, x: special.airy(x)[part], slope, input)


def _op(name: str, meaning: str, compute: Callable[..., Tensor], *settings: object) -> Unary:
    def function(input: Tensor) -> Tensor:
        return compute(name, *settings, input)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}, for each element." + (
        "" if settings[0] in _KERNELS else " It needs the `scipy` extra."
    )
    return public_op(function)


@public_op
def bessel_j(order: float, input: Tensor) -> Tensor:
    """J, the Bessel function of the first kind, of any real `order`. It needs the `scipy` extra."""
    return _bessel("bessel_j", "jv", order, input)


@public_op
def bessel_y(order: float, input: Tensor) -> Tensor:
    """Y, the Bessel function of the second kind, of any real `order`. It needs the `scipy` extra."""
    return _bessel("bessel_y", "yv", order, input)


@public_op
def modified_bessel_i(order: float, input: Tensor) -> Tensor:
    """I, the modified Bessel function of the first kind, of any real `order`. It needs the `scipy` extra."""
    return _bessel("modified_bessel_i", "iv", order, input)


@public_op
def modified_bessel_k(order: float, input: Tensor) -> Tensor:
    """K, the modified Bessel function of the second kind, of any real `order`. It needs the `scipy` extra."""
    return _bessel("modified_bessel_k", "kv", order, input)


bessel_j0 = _op("bessel_j0", "bessel_j(0, x)", _bessel, "jv", 0)
bessel_j1 = _op("bessel_j1", "bessel_j(1, x)", _bessel, "jv", 1)
bessel_y0 = _op("bessel_y0", "bessel_y(0, x)", _bessel, "yv", 0)
bessel_y1 = _op("bessel_y1", "bessel_y(1, x)", _bessel, "yv", 1)
i0 = modified_bessel_i0 = _op("i0", "modified_bessel_i(0, x)", _bessel, "iv", 0)
i1 = modified_bessel_i1 = _op("i1", "modified_bessel_i(1, x)", _bessel, "iv", 1)
i0e = _op("i0e", "exp(-|x|) modified_bessel_i(0, x)", _bessel, "ive", 0)
i1e = _op("i1e", "exp(-|x|) modified_bessel_i(1, x)", _bessel, "ive", 1)
modified_bessel_k0 = _op("modified_bessel_k0", "modified_bessel_k(0, x)", _bessel, "kv", 0)
modified_bessel_k1 = _op("modified_bessel_k1", "modified_bessel_k(1, x)", _bessel, "kv", 1)
scaled_modified_bessel_k0 = _op("scaled_modified_bessel_k0", "exp(x) modified_bessel_k(0, x)", _bessel, "kve", 0)
scaled_modified_bessel_k1 = _op("scaled_modified_bessel_k1", "exp(x) modified_bessel_k(1, x)", _bessel, "kve", 1)
airy_ai = _op("airy_ai", "Ai(x), the solution of y'' = x y that decays", _airy, 0)
airy_ai_prime = _op("airy_ai_prime", "The derivative of `airy_ai`", _airy, 1)
airy_bi = _op("airy_bi", "Bi(x), the Airy function of the second kind", _airy, 2)
airy_bi_prime = _op("airy_bi_prime", "The derivative of `airy_bi`", _airy, 3)

attach("i0", i0)
