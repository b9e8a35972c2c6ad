"""Probability distributions, with gradients through their densities and, where `has_rsample`, through their draws."""

from pydl import _exports, _submodules
from pydl.distributions import constraints as constraints
from pydl.distributions import kl as kl
from pydl.distributions import transforms as transforms
from pydl.distributions import utils as utils
from pydl.distributions._composed import *
from pydl.distributions._continuous import *
from pydl.distributions._discrete import *
from pydl.distributions._distribution import Distribution as Distribution
from pydl.distributions._gamma import *
from pydl.distributions._multivariate_normal import MultivariateNormal as MultivariateNormal
from pydl.distributions.kl import *
from pydl.distributions.transforms import *

_exports.publish(__name__)
_submodules.stand_for_submodules(
    __name__,
    "bernoulli beta binomial categorical cauchy chi2 dirichlet distribution exponential gamma geometric gumbel "
    "independent laplace log_normal mixture_same_family multinomial multivariate_normal normal one_hot_categorical "
    "poisson relaxed_bernoulli relaxed_categorical studentT transformed_distribution uniform",
)
