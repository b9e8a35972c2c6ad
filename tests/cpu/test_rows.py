import numpy as np
import pytest

import pydl
from pydl.nn import functional as F
from support.checks import assert_close, assert_matches_twin
from support.layouts import LAYOUTS, laid_out

pytestmark = pytest.mark.usefixtures("isa", "threads")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("table", "shape"), [((5, 3), (0,)), ((5, 0), (4,)), ((1, 1), ()), ((11, 19), (7, 5)), ((300, 67), (3001,))]
)
def test_lookup(rng, table, shape, sparse, layout):
    ids = laid_out(rng.integers(0, table[0], shape), layout)
    assert_matches_twin(
        lambda weight: F.embedding(pydl.from_numpy(ids), weight, sparse=sparse),
        lambda weight: weight[ids],
        rng.standard_normal(table),
        layouts=[layout],
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_max_norm_rescales_only_the_long_rows_that_are_used(rng, layout, dtype):
    table = laid_out(rng.standard_normal((6, 19)) * [[1], [1], [0.01], [1], [0], [1]], layout, dtype)
    expected, ids = table.astype(float), [1, 2, 1, 4, 5]
    expected[[1, 5]] *= 2 / (np.linalg.norm(expected[[1, 5]], axis=1, keepdims=True) + 1e-7)
    assert_close(F.embedding(pydl.tensor(ids), pydl.from_numpy(table), max_norm=2), expected[ids])
    assert_close(table, expected)


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("axis", [1, 2])
def test_repeated_positions_along_an_inner_axis(rng, layout, axis):
    positions = np.array([[3, -1, 3], [0, 4, -2]])
    assert_matches_twin(
        lambda x: x[(slice(None),) * axis + (pydl.from_numpy(positions),)],
        lambda x: np.take(x, positions, axis),
        rng.standard_normal((3, 5, 7)),
        layouts=[layout],
    )
