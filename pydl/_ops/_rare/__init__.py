"""The ops that few programs use. A family is imported when one of its functions or methods is first asked for."""

from importlib import import_module
from typing import Any

from pydl._core.tensor.tensor import Tensor

# fmt: off
_FUNCTIONS_AND_METHODS = {
    "elementwise": "copysign deg2rad float_power fmax fmin gcd heaviside isneginf isposinf isreal lcm logaddexp2 "
                   "mvlgamma positive rad2deg signbit",
    "bessel": "i0",
    "factorisations": "cholesky cholesky_inverse cholesky_solve pinverse qr svd triangular_solve",
    "products": "addbmm addmv addr cross inner kron matrix_power vdot",
    "ranks": "aminmax argwhere histc mode msort nanmedian nanquantile quantile unique_consecutive",
    "scans": "cummax cummin logcumsumexp",
    "scattering": "diagonal_scatter index_reduce scatter_reduce select_scatter slice_scatter",
    "shapes": "diagflat dsplit fliplr flipud hsplit narrow_copy rot90 split_with_sizes vsplit",
    "statistics": "corrcoef cov nanmean nansum renorm",
}
_ONLY_FUNCTIONS = {
    "elementwise": "rsub",
    "scans": "cumulative_trapezoid trapezoid trapz",
    "shapes": "atleast_1d atleast_2d atleast_3d block_diag cartesian_prod column_stack dstack tril_indices "
              "triu_indices",
    "sparse": "sparse_coo_tensor spmm",
}
_ONLY_METHODS = {"scattering": "index_reduce_ scatter_reduce_", "shapes": "sum_to_size", "sparse": "to_dense to_sparse"}
# fmt: on

ON_DEMAND = {
    f"_ops._rare.{family}": f"{_FUNCTIONS_AND_METHODS.get(family, '')} {_ONLY_FUNCTIONS.get(family, '')}"
    for family in _FUNCTIONS_AND_METHODS | _ONLY_FUNCTIONS
}


class _Pending:
    """Holds a method's place in Tensor, until importing its family puts the op there."""

    def __init__(self, family: str, name: str) -> None:
        self.family, self.name = family, name

    def __get__(self, instance: Tensor | None, owner: type) -> Any:
        import_module(f"{__name__}.{self.family}")
        return vars(Tensor)[self.name].__get__(instance, owner)


for _family, _names in (*_FUNCTIONS_AND_METHODS.items(), *_ONLY_METHODS.items()):
    for _name in _names.split():
        setattr(Tensor, _name, _Pending(_family, _name))
