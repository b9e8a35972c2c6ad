"""Special functions: those of `torch.special`, and Knet's that PyTorch lacks."""

import math

from pydl._core.dispatch.op import public_op
from pydl._core.ops.reductions import logsumexp
from pydl._core.ops.softmax import log_softmax, softmax
from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_tensor
from pydl._ops.arithmetic import log_base, xlogy

# isort: off
# fmt: off
from pydl._ops.pointwise import (
    acot, acoth, acsc, acsch, asec, asech, cbrt, cosc, cospi, cot, coth, csc, csch, dawson, digamma, erf, erfc,
    erfcinv, erfcx, erfi, erfinv, exp2, exp10, expm1, gamma, invdigamma, lgamma as gammaln, log1p, logit, mod2pi,
    polygamma, rem2pi, round, sec, sech, sigmoid as expit, significand, sinc, sinpi, trigamma,
)

__all__ = [
    "acot", "acoth", "acsc", "acsch", "asec", "asech", "cbrt", "cosc", "cospi", "cot", "coth", "csc", "csch", "dawson",
    "digamma", "erf", "erfc", "erfcinv", "erfcx", "erfi", "erfinv", "exp2", "exp10", "expit", "expm1", "gamma",
    "gammaln", "invdigamma", "log1p", "log_base", "log_softmax", "logit", "logsumexp", "mod2pi", "ndtr", "ndtri",
    "polygamma", "psi", "rem2pi", "round", "sec", "sech", "significand", "sinc", "sinpi", "softmax", "trigamma",
    "xlogy",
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
