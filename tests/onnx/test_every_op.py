"""Each row of the table of ops is exported rightly, with every size free that can be, or else is refused."""

import itertools
import re

import numpy as np
import pytest

import pydl
from pydl.errors import UnsupportedError
from support.graphs import Wrapped, assert_same, session_for
from table.rows import all_rows
from table.sizes import FixedSizes

ROWS = all_rows()


def drawn(row, rng, letters, batch):
    sizes = FixedSizes()
    sizes.new_size, sizes.new_batch = itertools.cycle(letters).__next__, lambda: batch
    sizes.broadcastable = lambda: batch
    return [pydl.tensor(each.astype(np.float32) if each.dtype == float else each) for each in row.draw(rng, sizes)]


def outcome(row, rng):
    cases = [drawn(row, rng, *sizes) for sizes in (([3, 4, 5, 2], [2, 3]), ([5, 6, 2, 7], [4, 2]), ([1], [1, 1]))]
    free = [
        {axis: f"size_{at}_{axis}" for axis in range(tensors[0].ndim) if len({x.size(axis) for x in tensors}) > 1}
        for at, tensors in enumerate(zip(*cases, strict=True))
    ]
    model = Wrapped(lambda *tensors: row.run(pydl, *tensors))
    for shapes, checked, kind in ((free, cases, "free"), (None, [cases[0], drawn(row, rng, [3, 4, 5, 2], [2, 3])], "fixed")):
        try:
            program = pydl.onnx.export(model, tuple(cases[0]), dynamic_shapes=shapes)
        except UnsupportedError as error:
            print("REFUSED", kind, row.name, "::", str(error).split(" This happened")[0][13:130])
            continue
        session = session_for(program)
        for case in checked:
            assert_same(session, model, *case, tolerance=row.tolerance)
        return kind
    return "refused"


@pytest.mark.parametrize("name", ROWS)
def test_row(name, rng):
    outcome(ROWS[name], rng)
