"""The normal distribution of vectors, held as the Cholesky factor of its covariance."""

from collections.abc import Sequence
from typing import ClassVar

from pydl._core.tensor.tensor import Tensor
from pydl._ops.arguments import checked_floating
from pydl._ops.views import broadcast_shapes
from pydl.distributions import constraints
from pydl.distributions._continuous import LOG_ROOT_TWO_PI
from pydl.distributions._distribution import Distribution
from pydl.distributions.utils import standard_normal
from pydl.errors import ArgumentError, ShapeError
from pydl.linalg import LinAlgError, cholesky, inv


class MultivariateNormal(Distribution):
    """That of loc + L z, where z is a vector of standard normal draws and L is `scale_tril`.

    `loc` is (..., n). Give one (..., n, n) matrix: L, the covariance L Lᵀ, or the precision, which is its inverse.
    """

    arg_constraints: ClassVar = {"loc": constraints.real_vector}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        op = "MultivariateNormal"
        named = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, checked_floating(op, name, matrix)) for name, matrix in named.items() if matrix is not None]
        if len(given) != 1:
            raise ArgumentError(f"{op}: give one of `covariance_matrix`, `precision_matrix` and `scale_tril`.")
        (name, matrix), event = given[0], checked_floating(op, "loc", loc).shape[-1:]
        if not loc.ndim or matrix.shape[-2:] != (*event, *event):
            raise ShapeError(f"{op}: `loc` has shape {tuple(loc.shape)}, and `{name}` has {tuple(matrix.shape)}.")
        # Not broadcast, so that a matrix that the batch shares is inverted once.
        form = "symmetric" if scale_tril is None else "lower triangular"
        refusal = f"{op}: `{name}` must be {form}, with positive eigenvalues."
        try:
            self._factor = (
                matrix if scale_tril is not None else cholesky(matrix if precision_matrix is None else inv(matrix))
            )
        except LinAlgError:
            raise ArgumentError(refusal) from None
        batch = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand((*batch, *event))
        super().__init__(batch, event, validate_args)
        if self._validate_args:
            twin = matrix.mT if scale_tril is None else matrix.tril()
            if not (matrix.allclose(twin, atol=1e-6) and self._half_log_determinant().isfinite().all()):
                raise ArgumentError(refusal)

    def _for_the_batch(self, matrices: Tensor) -> Tensor:
        return matrices.expand((*self._extended_shape(), *self._event_shape))

    def _half_log_determinant(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def _whitened(self, columns: Tensor) -> Tensor:
        return inv(self._factor.tril()) @ columns

    @property
    def scale_tril(self) -> Tensor:
        """The lower triangular L, (..., n, n), for which L L^T is the covariance."""
        return self._for_the_batch(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        """L L^T, as (..., n, n), where L is `scale_tril`."""
        return self._for_the_batch(self._factor @ self._factor.mT)

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance, as (..., n, n)."""
        inverse = inv(self._factor)
        return self._for_the_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = standard_normal(self._extended_shape(sample_shape), self.loc)
        return self.loc + (self._factor @ noise.unsqueeze(-1)).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._whitened((self._checked(value) - self.loc).unsqueeze(-1)).squeeze(-1)
        return (z.square() * -0.5 - LOG_ROOT_TWO_PI).sum(-1) - self._half_log_determinant()

    def entropy(self) -> Tensor:
        return (self._half_log_determinant() + self.loc.size(-1) * (0.5 + LOG_ROOT_TWO_PI)).expand(self._batch_shape)
