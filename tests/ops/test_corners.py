"""Scalars, empty tensors, integers, ties, NaN and infinities: wherever PyTorch has an answer, pydl has the same."""

import warnings

import numpy as np
import pytest

import pydl
from table.rows.elementwise import IN_TORCH, OF_TWO

pytestmark = pytest.mark.torch

VALUES = {
    "scalar": np.array(1.5, "float32"),
    "empty": np.zeros((0, 3), "float32"),
    "ties": np.array([[0, 2, 2], [-1, 0, -1]], "float32"),
    "extremes": np.array([[np.nan, -np.inf, 1e30], [np.inf, -0.0, -100]], "float32"),
    "int64": np.array([[3, -2, 0], [1, 1, 7]]),
    "uint8": np.array([[200, 0, 3], [100, 255, 3]], "uint8"),
    "bool": np.array([[True, False, True], [False, False, True]]),
}
# fmt: off
EXPRESSIONS = [
    *(f"x.{name}()" for name in IN_TORCH),
    *(f"torch.{name}(x, x.flip(-1))" for name in OF_TWO),
    *(f"x.{name}({arguments})" for name in ("sum", "mean", "prod", "amax", "argmin", "any", "var", "max", "median")
      for arguments in ("", "0", "-1, keepdim=True")),
    *(f"torch.{name}(x / 3)" for name in ("absolute", "arccos", "arcsin", "arcsinh", "arctan", "arctanh", "negative")),
    *(f"x.{name}(x.flip(-1))" for name in ("arctan2", "divide", "multiply", "subtract", "true_divide")),
    *(f"x.{name}(0)" for name in ("greater", "greater_equal", "less", "less_equal", "not_equal")),
    "(x.abs() + 2).arccosh()",
    "x.bool().all(())", "x.float().any([], keepdim=True)", "x.take_along_dim(torch.tensor([[-1, 0]]), 1)",
    "x // 2", "x % 3", "x ** 2", "x ** 0.5", "x * 2.5", "x / 0", "1 - x", "x + True", "x == 2", "x < 0.5",
    "~x", "x & x",
    "x.div(-2, rounding_mode='trunc')", "x.clamp(0, 2)", "x.clamp(min=0.5)", "x.cumsum(0)", "x.cumprod(-1)",
    "x.logsumexp(-1)", "x.softmax(-1)", "x.log_softmax(0)", "x.norm()", "x.norm(1, -1)", "x.std(-1)", "x.nonzero()",
    "x.sort(stable=True)", "x.sort(dim=0, descending=True, stable=True)", "x.topk(1).values", "x.unique()", "x.tril()",
    "x.roll(1)", "x.flip(0)", "x.repeat(2, 1)", "x.repeat_interleave(2, 0)", "x.diag()", "x.trace()", "x.diff()",
    "x.chunk(2, -1)", "x.split(2, -1)", "x.flatten()", "x.squeeze(0)", "x.t()", "x @ x.t()", "x.nan_to_num()",
    "x.masked_fill(x > 0, 1)", "x[x > 0]", "x.count_nonzero()", "x.isclose(x)", "x.bool()", "x.double()",
    "torch.where(x > 0, x, 0.5)", "torch.where(x > 0, 1, x)", "torch.cat([x, x.float()])", "torch.stack([x, x], -1)",
    "x.gather(-1, torch.zeros_like(x, dtype=torch.long))", "x.index_select(-1, torch.tensor([0]))",
    "torch.einsum('ij,kj->ik', x, x)", "torch.einsum('ij->j', x)", "F.pad(x, (1, 1), value=1)",
    "F.normalize(x, dim=-1)", "x.clamp(max=0)", "x.clamp(2, 0)", "x.clamp(0, float('nan'))", "F.hardtanh(x, 0, 2)",
    "F.threshold(x, 0, 3)", "x.lerp(x.flip(-1), 0.25)", "x.lerp(x[..., :1], 1)", "x.addcmul(x, x)",
    *(f"F.{name}(x)" for name in ("elu", "selu", "leaky_relu", "softplus", "logsigmoid", "hardtanh", "relu6")),
    "F.mse_loss(x, x * 2)", "F.l1_loss(x * 1.0, x * 0.0, reduction='sum')",
    "F.smooth_l1_loss(x, x * 2, reduction='none')",
]
# fmt: on
ON_PURPOSE = {
    ("x.square()", "bool"): "refused",
    ("x.sign()", "bool"): "refused",
    ("x.median()", "empty"): "refused, not NaN",
    ("torch.pow(x, x.flip(-1))", "int64"): "a negative power is refused, not rounded to 0",
    ("x.sinc()", "extremes"): "the limit 0, not NaN",
    ("x.digamma()", "ties"): "an infinite slope at a pole, not a large one",
    ("x.acosh()", "ties"): "a slope outside the domain",
    ("x.logit()", "scalar"): "a slope outside the domain",
    ("x.logit()", "ties"): "a slope outside the domain",
    ("torch.xlogy(x, x.flip(-1))", "ties"): "a slope of 0 at (0, 0), not NaN",
    **{(f"x.any({arguments})", "uint8"): "bool, not uint8" for arguments in ("", "0", "-1, keepdim=True")},
}


def outcome(lib, expression, values, with_gradient):
    x = lib.from_numpy(values.copy()).requires_grad_(with_gradient)
    results = eval(expression, {"torch": lib, "F": lib.nn.functional, "x": x})
    results = list(results) if isinstance(results, tuple) else [results]
    if with_gradient and results[0].requires_grad:
        results[0].sum().backward()
        results.append(x.grad)
    return [result.detach().numpy() for result in results]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_same_as_torch(torch, expression):
    compared = 0
    for kind, values in VALUES.items():
        if (expression, kind) in ON_PURPOSE:
            continue
        with_gradient = kind in ("scalar", "empty", "ties")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = outcome(torch, expression, values, with_gradient)
        except (RuntimeError, IndexError, TypeError):
            continue
        for got, wanted in zip(outcome(pydl, expression, values, with_gradient), expected, strict=True):
            np.testing.assert_allclose(got, wanted, 2e-5, 1e-6, err_msg=kind)
            assert (kind, got.dtype, got.shape) == (kind, wanted.dtype, wanted.shape)
        compared += 1
    assert compared


def test_no_difference_joins_nothing_on():
    x, edge = np.array([1.0, 4, 9]), np.array([7.0])
    assert pydl.diff(pydl.tensor(x), 0, prepend=pydl.tensor(edge)).tolist() == np.diff(x, 0, prepend=edge).tolist()
