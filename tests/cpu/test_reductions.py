import numpy as np
import pytest

import pydl
from support.checks import assert_matches_twin
from support.layouts import LAYOUTS, laid_out

pytestmark = pytest.mark.usefixtures("isa", "threads")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dim", [None, 0, 2, (0, 1), (0, 2)])
def test_sum(rng, layout, dim):
    for shape in [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1), (5, 7, 19), (90, 11, 301)]:
        assert_matches_twin(lambda x: x.sum(dim), lambda x: x.sum(dim), rng.standard_normal(shape), layouts=[layout])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_of_every_length_are_summed_in_double_precision(rng, dtype):
    for width in [*range(2, 70), 511, 2049, 4133]:
        rows = rng.integers(-9, 9, (3, width)).astype(dtype)
        rows[:, 0], rows[:, -1] = 2**40, -(2**40)
        assert pydl.from_numpy(rows).sum(1).tolist() == rows[:, 1:-1].sum(1).tolist()


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("shape", [(500_000,), (500_000, 4), (4, 500_000), (2, 500_000, 2)])
def test_long_sums_do_not_drift(shape, layout):
    tenths = pydl.from_numpy(laid_out(np.full(shape, 0.1, np.float32), layout))
    np.testing.assert_allclose(tenths.sum(shape.index(500_000)).numpy(), 50_000, rtol=1e-5)
