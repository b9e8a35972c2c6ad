"""Special functions: those of `torch.special`, and Knet's that PyTorch lacks."""

import math

from pydl._core.dispatch.op import public_op
from pydl._core.ops.comparison import where
from pydl._core.ops.reductions import logsumexp
from pydl._core.ops.softmax import log_softmax, softmax
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import as_floats, checked_tensor
from pydl._ops.arithmetic import log_base, xlogy

# isort: off
# fmt: off
from pydl._ops._rare.bessel import (
    airy_ai, airy_ai_prime, airy_bi, airy_bi_prime, bessel_j, bessel_j0, bessel_j1, bessel_y, bessel_y0, bessel_y1, i0,
    i0e, i1, i1e, modified_bessel_i, modified_bessel_i0, modified_bessel_i1, modified_bessel_k, modified_bessel_k0,
    modified_bessel_k1, scaled_modified_bessel_k0, scaled_modified_bessel_k1,
)
from pydl._ops.pointwise import (
    acot, acoth, acsc, acsch, asec, asech, cbrt, cosc, cospi, cot, coth, csc, csch, dawson, digamma, erf, erfc,
    erfcinv, erfcx, erfi, erfinv, exp2, exp10, expm1, gamma, invdigamma, lgamma as gammaln, log1p, logit, mod2pi,
    polygamma, rem2pi, round, sec, sech, sigmoid as expit, significand, sinc, sinpi, trigamma,
)

__all__ = [
    "acot", "acoth", "acsc", "acsch", "airy_ai", "airy_ai_prime", "airy_bi", "airy_bi_prime", "asec", "asech",
    "bessel_j", "bessel_j0", "bessel_j1", "bessel_y", "bessel_y0", "bessel_y1", "cbrt", "cosc", "cospi", "cot", "coth",
    "csc", "csch", "dawson", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx", "erfi", "erfinv", "exp2", "exp10",
    "expit", "expm1", "gamma", "gammaln", "i0", "i0e", "i1", "i1e", "invdigamma", "log1p", "log_base", "log_softmax",
    "logit", "logsumexp", "mod2pi", "modified_bessel_i", "modified_bessel_i0", "modified_bessel_i1",
    "modified_bessel_k", "modified_bessel_k0", "modified_bessel_k1", "ndtr", "ndtri", "polygamma", "psi", "rem2pi",
    "round", "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "sec", "sech", "significand", "sinc", "sinpi",
    "softmax", "trigamma", "xlog1py", "xlogy",
]
# fmt: on

psi = digamma


@public_op
def ndtr(input: Tensor) -> Tensor:
    """P(Z < input) for a standard normal Z."""
    return erfc(checked_tensor("ndtr", "input", input) * -math.sqrt(0.5)) / 2


@public_op
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return erfcinv(checked_tensor("ndtri", "input", input) * 2) * -math.sqrt(2)


@public_op
def entr(input: Tensor) -> Tensor:
    """-x log(x), which is 0 at 0 and -inf below it."""
    x = as_floats("entr", "input", input)
    return where(x < 0, -math.inf, -xlogy(x, x))


@public_op
def xlog1py(input: Tensor, other: Tensor) -> Tensor:
    """input * log1p(other), and 0 where `input` is 0."""
    x, y = checked_tensor("xlog1py", "input", input), checked_tensor("xlog1py", "other", other)
    return x * log1p(where((x == 0) & ((y <= -1) | y.isinf()), 0, y))
