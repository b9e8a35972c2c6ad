"""Every row of the table of cases, on the GPU."""

import numpy as np
import pytest

from support.checks import assert_higher_derivatives_match, assert_matches_twin
from support.devices import on_gpu
from table.rows import all_rows
from table.sizes import FixedSizes

ROWS = all_rows()


@pytest.mark.parametrize("name", ROWS)
def test_twin(name):
    row = ROWS[name]
    inputs = row.draw(np.random.default_rng(0), FixedSizes())
    for layouts in (["contiguous"], ["transposed", "every_other", "reversed"]):
        options = {"layouts": layouts, "detached": row.detached, "tolerance": row.tolerance, "lib": on_gpu}
        assert_matches_twin(lambda *tensors: row.run(on_gpu, *tensors), row.twin, *inputs, **options)


@pytest.mark.parametrize("name", ROWS)
def test_second_derivatives(name):
    row = ROWS[name]
    inputs = row.draw(np.random.default_rng(0), FixedSizes())
    options = {"tolerance": row.tolerance, "lib": on_gpu}
    assert_higher_derivatives_match(lambda *tensors: row.run(on_gpu, *tensors), *inputs, **options)
