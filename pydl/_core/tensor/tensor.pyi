from builtins import bool as _bool
from builtins import float as _float
from builtins import int as _int
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar, overload, type_check_only

from numpy.typing import NDArray
from typing_extensions import Self, disjoint_base

from pydl._core.autograd.graph import Node
from pydl._core.ops import arithmetic as _arithmetic
from pydl._core.ops import comparison as _comparison
from pydl._core.ops import conversion as _conversion
from pydl._core.ops import gathering as _gathering
from pydl._core.ops import gemm as _gemm
from pydl._core.ops import joining as _joining
from pydl._core.ops import random as _random
from pydl._core.ops import reductions as _reductions
from pydl._core.ops import scans as _scans
from pydl._core.ops import searching as _searching
from pydl._core.ops import softmax as _softmax
from pydl._core.ops import views as _views
from pydl._core.ops.random import Generator
from pydl._core.tensor import layouts as _layouts
from pydl._core.tensor.device import device as _Device
from pydl._core.tensor.dtypes import dtype as _DType
from pydl._core.tensor.sparse_rows import SparseRows
from pydl._handles import RemovableHandle
from pydl._ops import arithmetic as _combining
from pydl._ops import creation as _factories
from pydl._ops import gathering as _scattering
from pydl._ops import gemm as _products
from pydl._ops import indexing as _rearranging
from pydl._ops import legacy as _legacy
from pydl._ops import linalg as _matrices
from pydl._ops import pointwise as _elementwise
from pydl._ops import random as _sampling
from pydl._ops import reductions as _statistics
from pydl._ops import searching as _ordering
from pydl._ops import views as _shapes
from pydl._ops._rare import elementwise as _rare_elementwise
from pydl._ops._rare import factorisations as _rare_factorisations
from pydl._ops._rare import products as _rare_products
from pydl._ops._rare import ranks as _rare_ranks
from pydl._ops._rare import scans as _rare_scans
from pydl._ops._rare import scattering as _rare_scattering
from pydl._ops._rare import shapes as _rare_shapes
from pydl._ops._rare import sparse as _rare_sparse
from pydl._ops._rare import statistics as _rare_statistics

_DeviceLike: TypeAlias = _Device | str | int | None
_Dims: TypeAlias = int | Sequence[int] | None
_Operand: TypeAlias = Tensor | NDArray[Any] | float

class Size(tuple[int, ...]):
    __slots__ = ()
    def numel(self) -> int: ...

_Function = TypeVar("_Function")
_Tensor = TypeVar("_Tensor", bound=Tensor)

def attach(name: str, member: Callable[..., object] | property) -> None: ...

# Without its keywords. Tensor below needs the methods' types before mypy has checked their files, and it knows them
# that early only under a decorator of just this signature.
def method(function: _Function, /) -> _Function: ...

# The signatures that many methods share.
@type_check_only
def _unary(input: Tensor) -> Tensor: ...
@type_check_only
def _binary(input: Tensor, other: Tensor | float) -> Tensor: ...
@type_check_only
def _operator(self: Tensor, other: _Operand, /) -> Tensor: ...
@type_check_only
def _in_place_operator(self: _Tensor, other: _Operand, /) -> _Tensor: ...
@type_check_only
def _cast(self: Tensor) -> Tensor: ...
@type_check_only
def _new_filled(
    self: Tensor,
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    dtype: _DType | None = None,
    device: _DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor: ...

# A compiled family lists the ops that are also methods in its own stub, as a class that exists only there.
@disjoint_base
class Tensor(
    _arithmetic._Methods,
    _comparison._Methods,
    _conversion._Methods,
    _gathering._Methods,
    _gemm._Methods,
    _joining._Methods,
    _random._Methods,
    _reductions._Methods,
    _scans._Methods,
    _searching._Methods,
    _softmax._Methods,
    _views._Methods,
):
    __array_priority__: ClassVar[_int]
    requires_grad: _bool
    grad: Tensor | SparseRows | None
    data: Tensor
    def __init__(self, *data: Any) -> None: ...
    @property
    def shape(self) -> Size: ...
    @property
    def ndim(self) -> _int: ...
    @property
    def dtype(self) -> _DType: ...
    @property
    def device(self) -> _Device: ...
    @property
    def is_sparse(self) -> _bool: ...
    @property
    def layout(self) -> _layouts.layout: ...
    @property
    def _version(self) -> int: ...
    @property
    def is_leaf(self) -> _bool: ...
    @property
    def grad_fn(self) -> Node | None: ...
    @property
    def is_cpu(self) -> _bool: ...
    @property
    def is_cuda(self) -> _bool: ...
    @property
    def is_mps(self) -> _bool: ...
    @property
    def is_xpu(self) -> _bool: ...
    @property
    def nbytes(self) -> _int: ...
    @property
    def mT(self) -> Tensor: ...
    @property
    def T(self) -> Tensor: ...
    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: _int) -> _int: ...
    @overload
    def stride(self, dim: None = None) -> tuple[_int, ...]: ...
    @overload
    def stride(self, dim: _int) -> _int: ...
    def dim(self) -> _int: ...
    def numel(self) -> _int: ...
    def element_size(self) -> _int: ...
    def data_ptr(self) -> _int: ...
    def is_shared(self) -> _bool: ...
    def share_memory_(self) -> Self: ...
    def is_contiguous(self, memory_format: _layouts.memory_format | None = None) -> _bool: ...
    def is_floating_point(self) -> _bool: ...
    def item(self) -> Any: ...
    def tolist(self) -> Any: ...
    def numpy(self, *, force: _bool = False) -> NDArray[Any]: ...
    def __array_wrap__(self, array: NDArray[Any], context: Any = None, return_scalar: _bool = False) -> Any: ...
    def __reversed__(self) -> Tensor: ...
    def __array__(self, dtype: Any = None, copy: _bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: _int | Any | None = None,
        max_version: tuple[_int, _int] | None = None,
        dl_device: tuple[_int, _int] | None = None,
        copy: _bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[_int, _int]: ...
    def __len__(self) -> _int: ...
    def __bool__(self) -> _bool: ...
    def __float__(self) -> _float: ...
    def __int__(self) -> _int: ...
    def __index__(self) -> _int: ...
    def __hash__(self) -> _int: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __getitem__(self, index: Any, /) -> Tensor: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...
    def __contains__(self, value: _Operand, /) -> _bool: ...
    def __matmul__(self, other: Tensor, /) -> Tensor: ...
    def __add__(self, other: _Operand, /, *, alpha: _float = 1) -> Tensor: ...
    def __radd__(self, other: _Operand, /) -> Tensor: ...
    def __iadd__(self, other: _Operand | SparseRows, /, *, alpha: _float = 1) -> Self: ...  # type: ignore[misc]
    def __sub__(self, other: _Operand, /, *, alpha: _float = 1) -> Tensor: ...
    def __rsub__(self, other: _Operand, /) -> Tensor: ...
    def __isub__(self, other: _Operand | SparseRows, /, *, alpha: _float = 1) -> Self: ...  # type: ignore[misc]
    def __truediv__(self, other: _Operand, /, *, rounding_mode: str | None = None) -> Tensor: ...
    def __rtruediv__(self, other: _Operand, /) -> Tensor: ...
    def __itruediv__(self, other: _Operand, /, *, rounding_mode: str | None = None) -> Self: ...  # type: ignore[misc]
    __mul__ = __rmul__ = __pow__ = __rpow__ = __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = _operator
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _operator
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _operator
    __imul__ = __ipow__ = __imod__ = __ifloordiv__ = _in_place_operator
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _in_place_operator
    def __lt__(self, other: Tensor | _float, /) -> Tensor: ...
    def __le__(self, other: Tensor | _float, /) -> Tensor: ...
    def __gt__(self, other: Tensor | _float, /) -> Tensor: ...
    def __ge__(self, other: Tensor | _float, /) -> Tensor: ...
    def __eq__(self, other: object, /) -> Tensor: ...  # type: ignore[override]
    def __ne__(self, other: object, /) -> Tensor: ...  # type: ignore[override]
    def __pos__(self) -> Tensor: ...
    def __neg__(self) -> Tensor: ...
    def __abs__(self) -> Tensor: ...
    def __invert__(self) -> Tensor: ...
    # engine, ops/history
    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: _bool | None = None,
        create_graph: _bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None: ...
    def register_hook(self, hook: Callable[[Any], Tensor | None]) -> RemovableHandle: ...
    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], object]) -> RemovableHandle: ...
    def retain_grad(self) -> None: ...
    @property
    def retains_grad(self) -> _bool: ...
    def detach_(self) -> Self: ...
    def detach(self) -> Tensor: ...
    def requires_grad_(self, requires_grad: _bool = True) -> Self: ...
    def __copy__(self) -> Self: ...
    def __deepcopy__(self, memo: dict[_int, Any]) -> Self: ...
    # ops/inplace, ops/random
    def copy_(self, src: Tensor, non_blocking: _bool = False) -> Self: ...
    def fill_(self, value: Tensor | _float) -> Self: ...
    def resize_(self, *sizes: _int | Sequence[_int], size: Sequence[_int] | None = None) -> Self: ...
    def resize_as_(self, the_template: Tensor) -> Self: ...
    def zero_(self) -> Self: ...
    def add_(self, other: _Operand | SparseRows, *, alpha: _float = 1) -> Self: ...
    def sub_(self, other: _Operand | SparseRows, *, alpha: _float = 1) -> Self: ...
    def mul_(self, other: _Operand) -> Self: ...
    def div_(self, other: _Operand, *, rounding_mode: str | None = None) -> Self: ...
    def uniform_(self, a: _float = 0.0, b: _float = 1.0, *, generator: Generator | None = None) -> Self: ...
    def normal_(self, mean: _float = 0.0, std: _float = 1.0, *, generator: Generator | None = None) -> Self: ...
    # The methods that are also functions, written in Python. An in-place one takes the same arguments.
    pow = pow_ = _elementwise.pow
    addcdiv = addcdiv_ = _combining.addcdiv
    addcmul = addcmul_ = _combining.addcmul
    clamp = clip = clamp_ = clip_ = _combining.clamp
    clamp_max = clamp_max_ = _combining.clamp_max
    clamp_min = clamp_min_ = _combining.clamp_min
    ldexp = _combining.ldexp
    lerp = lerp_ = _combining.lerp
    nan_to_num = nan_to_num_ = _combining.nan_to_num
    xlogy = xlogy_ = _combining.xlogy
    logit = logit_ = _elementwise.logit
    round = round_ = _elementwise.round
    new_full = _factories.new_full
    new_tensor = _factories.new_tensor
    new = _legacy.new
    pin_memory = _legacy.pin_memory
    type = _legacy.tensor_type
    det = _matrices.det
    inverse = _matrices.inverse
    logdet = _matrices.logdet
    slogdet = _matrices.slogdet
    kthvalue = _ordering.kthvalue
    max = _ordering.max
    median = _ordering.median
    min = _ordering.min
    sort = _ordering.sort
    topk = _ordering.topk
    addmm = addmm_ = _products.addmm
    baddbmm = baddbmm_ = _products.baddbmm
    bmm = _products.bmm
    dot = _products.dot
    mm = _products.mm
    mv = _products.mv
    outer = _products.outer
    diag = _rearranging.diag
    diag_embed = _rearranging.diag_embed
    diff = _rearranging.diff
    flip = _rearranging.flip
    repeat = _rearranging.repeat
    repeat_interleave = _rearranging.repeat_interleave
    roll = _rearranging.roll
    tile = _rearranging.tile
    trace = _rearranging.trace
    fill_diagonal_ = _rearranging.fill_diagonal_
    tril = tril_ = _rearranging.tril
    triu = triu_ = _rearranging.triu
    bernoulli = _sampling.bernoulli
    bernoulli_ = _sampling.bernoulli_
    exponential_ = _sampling.exponential_
    random_ = _sampling.random_
    index_add = index_add_ = _scattering.index_add
    index_copy = index_copy_ = _scattering.index_copy
    index_fill = index_fill_ = _scattering.index_fill
    index_put = index_put_ = _scattering.index_put
    index_select = _scattering.index_select
    masked_scatter = masked_scatter_ = _scattering.masked_scatter
    masked_select = _scattering.masked_select
    def scatter(input, dim: _int, index: Tensor, src: Tensor | _float) -> Tensor: ...
    scatter_ = scatter
    scatter_add = scatter_add_ = _scattering.scatter_add
    take = _scattering.take
    take_along_dim = _scattering.take_along_dim
    broadcast_to = _shapes.broadcast_to
    movedim = moveaxis = _shapes.movedim
    narrow = _shapes.narrow
    ravel = _shapes.ravel
    reshape_as = _shapes.reshape_as
    select = _shapes.select
    tensor_split = _shapes.tensor_split
    unflatten = _shapes.unflatten
    count_nonzero = _statistics.count_nonzero
    dist = _statistics.dist
    norm = _statistics.norm
    std = _statistics.std
    var = _statistics.var
    i0 = _unary
    copysign = _rare_elementwise.copysign
    deg2rad = _rare_elementwise.deg2rad
    float_power = _rare_elementwise.float_power
    fmax = _rare_elementwise.fmax
    fmin = _rare_elementwise.fmin
    gcd = _rare_elementwise.gcd
    heaviside = _rare_elementwise.heaviside
    isneginf = _rare_elementwise.isneginf
    isposinf = _rare_elementwise.isposinf
    isreal = _rare_elementwise.isreal
    lcm = _rare_elementwise.lcm
    logaddexp2 = _rare_elementwise.logaddexp2
    mvlgamma = _rare_elementwise.mvlgamma
    positive = _rare_elementwise.positive
    rad2deg = _rare_elementwise.rad2deg
    signbit = _rare_elementwise.signbit
    cholesky = _rare_factorisations.cholesky
    cholesky_inverse = _rare_factorisations.cholesky_inverse
    cholesky_solve = _rare_factorisations.cholesky_solve
    pinverse = _rare_factorisations.pinverse
    qr = _rare_factorisations.qr
    svd = _rare_factorisations.svd
    triangular_solve = _rare_factorisations.triangular_solve
    addbmm = _rare_products.addbmm
    addmv = _rare_products.addmv
    addr = _rare_products.addr
    cross = _rare_products.cross
    inner = _rare_products.inner
    kron = _rare_products.kron
    matrix_power = _rare_products.matrix_power
    vdot = _rare_products.vdot
    aminmax = _rare_ranks.aminmax
    argwhere = _rare_ranks.argwhere
    histc = _rare_ranks.histc
    mode = _rare_ranks.mode
    msort = _rare_ranks.msort
    nanmedian = _rare_ranks.nanmedian
    nanquantile = _rare_ranks.nanquantile
    quantile = _rare_ranks.quantile
    unique_consecutive = _rare_ranks.unique_consecutive
    cummax = _rare_scans.cummax
    cummin = _rare_scans.cummin
    logcumsumexp = _rare_scans.logcumsumexp
    diagonal_scatter = _rare_scattering.diagonal_scatter
    index_reduce = index_reduce_ = _rare_scattering.index_reduce
    scatter_reduce = scatter_reduce_ = _rare_scattering.scatter_reduce
    select_scatter = _rare_scattering.select_scatter
    slice_scatter = _rare_scattering.slice_scatter
    diagflat = _rare_shapes.diagflat
    dsplit = _rare_shapes.dsplit
    fliplr = _rare_shapes.fliplr
    flipud = _rare_shapes.flipud
    hsplit = _rare_shapes.hsplit
    narrow_copy = _rare_shapes.narrow_copy
    rot90 = _rare_shapes.rot90
    split_with_sizes = _rare_shapes.split_with_sizes
    vsplit = _rare_shapes.vsplit
    sum_to_size = _rare_shapes.sum_to_size
    to_dense = _rare_sparse.to_dense
    to_sparse = _rare_sparse.to_sparse
    corrcoef = _rare_statistics.corrcoef
    cov = _rare_statistics.cov
    nanmean = _rare_statistics.nanmean
    nansum = _rare_statistics.nansum
    renorm = _rare_statistics.renorm
    def swapdims(input, dim0: _int, dim1: _int) -> Tensor: ...
    fix = sgn = _unary
    abs = abs_ = acos = acos_ = acosh = acosh_ = asin = asin_ = asinh = asinh_ = atan = atan_ = _unary
    atanh = atanh_ = ceil = ceil_ = cos = cos_ = cosh = cosh_ = digamma = digamma_ = erf = erf_ = _unary
    erfc = erfc_ = erfinv = erfinv_ = exp = exp2 = exp2_ = exp_ = expm1 = expm1_ = floor = floor_ = _unary
    frac = frac_ = lgamma = lgamma_ = log = log10 = log10_ = log1p = log1p_ = log2 = log2_ = log_ = _unary
    neg = neg_ = reciprocal = reciprocal_ = relu = relu_ = rsqrt = rsqrt_ = sigmoid = sigmoid_ = _unary
    sign = sign_ = sin = sin_ = sinc = sinc_ = sinh = sinh_ = sqrt = sqrt_ = square = square_ = tan = tan_ = _unary
    tanh = tanh_ = trunc = trunc_ = _unary
    atan2 = atan2_ = floor_divide = floor_divide_ = fmod = fmod_ = hypot = hypot_ = _binary
    logaddexp = maximum = minimum = remainder = remainder_ = _binary
    absolute = arccos = arccosh = arcsin = arcsinh = arctan = arctanh = negative = _unary
    arctan2 = greater = greater_equal = less = less_equal = multiply = not_equal = _binary
    new_empty = new_ones = new_zeros = _new_filled
    byte = char = double = long = short = _cast
    def where(self, condition: Tensor, other: Tensor | _float) -> Tensor: ...
    def polygamma(self, n: _int) -> Tensor: ...
    def nelement(self) -> _int: ...
    def ndimension(self) -> _int: ...
    bool = float = int = _cast
