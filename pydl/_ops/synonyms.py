"""The second names, mostly NumPy's, that PyTorch has for some ops."""

from pydl._core.ops.arithmetic import div, mul, sub
from pydl._core.ops.comparison import ge, gt, le, lt, ne
from pydl._core.ops.views import transpose
from pydl._core.tensor.tensor import attach
from pydl._ops.pointwise import abs, acos, acosh, asin, asinh, atan, atan2, atanh, neg, sign, trunc
from pydl._ops.views import movedim

absolute, negative, subtract, multiply, divide, true_divide = abs, neg, sub, mul, div, div
arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh = acos, acosh, asin, asinh, atan, atan2, atanh
greater, greater_equal, less, less_equal, not_equal = gt, ge, lt, le, ne
moveaxis, swapaxes, swapdims, fix, sgn = movedim, transpose, transpose, trunc, sign

__all__ = [
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "divide", "fix", "greater",
    "greater_equal", "less", "less_equal", "moveaxis", "multiply", "negative", "not_equal", "sgn", "subtract",
    "swapaxes", "swapdims", "true_divide",
]  # fmt: skip

for _name in __all__:
    attach(_name, globals()[_name])
