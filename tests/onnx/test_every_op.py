"""Each row of the table of ops is exported rightly, with every size free that can be, or else is refused."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl.errors import UnsupportedError
from support.graphs import Wrapped, assert_same, flattened, session_for
from table.row import Layer
from table.rows import all_rows
from table.sizes import FixedSizes

pytestmark = pytest.mark.onnx

ROWS = all_rows()
LINES = Path(__file__).with_name("limits.txt").read_text(encoding="utf-8").splitlines()
LIMITS = {name: kind for kind, name in (line.split(maxsplit=1) for line in LINES if not line.startswith("#"))}
SIZES = ([3, 4, 5, 2], [2, 3]), ([5, 6, 2, 7], [4, 2]), ([1], [1, 1])


def drawn(row, rng, letters, batch):
    sizes = FixedSizes()
    sizes.new_size, sizes.new_batch = itertools.cycle(letters).__next__, lambda: batch
    sizes.broadcastable = lambda: batch
    return [pydl.tensor(each.astype(np.float32) if each.dtype == float else each) for each in row.draw(rng, sizes)]


def model_for(row, tensors):
    """And how many of the row's tensors are its inputs. The rest are weights."""
    if not isinstance(row, Layer):
        return Wrapped(lambda *inputs: row.run(pydl, *inputs)), len(tensors)
    layer = row.build(pydl.nn)
    count = len(tensors) - len(list(layer.parameters()))
    for parameter, weight in zip(layer.parameters(), tensors[count:], strict=True):
        parameter.data = weight
    return Wrapped(row.call or (lambda layer, *inputs: layer(*inputs)), layer).eval(), count


def outcome(row, rng):
    model, count = model_for(row, drawn(row, rng, *SIZES[0]))
    first, alike, *others = [drawn(row, rng, *sizes)[:count] for sizes in (SIZES[0], *SIZES)]
    free = [
        {axis: f"size_{at}_{axis}" for axis in range(tensors[0].ndim) if len({x.size(axis) for x in tensors}) > 1}
        for at, tensors in enumerate(zip(first, *others, strict=True))
    ]
    for kind, shapes, cases in (("free", free, [alike, *others]), ("fixed", None, [alike])):
        try:
            session = session_for(pydl.onnx.export(model, tuple(first), dynamic_shapes=shapes))
        except UnsupportedError:
            continue
        for case in cases:
            if case is alike or all(each.size for each in flattened(model(*case))):
                assert_same(session, model, *case, tolerance=row.tolerance)
        return kind
    return "refused"


@pytest.mark.parametrize("name", ROWS)
def test_row(name, rng):
    assert outcome(ROWS[name], rng) == LIMITS.get(name, "free")


def test_each_limit_is_of_a_row():
    assert LIMITS.keys() <= ROWS.keys()
