"""Bags of rows of a table: bag b holds the rows ids[bounds[b] : bounds[b + 1]]."""
import cupy

from pydl._core.cuda import faults
from pydl._core.cuda._runtime.launcher import load, per_element, per_row
from pydl._core.cuda.memory import contiguous, empty, zeros
from pydl._core.cuda.rows import add_at, runs_of
from pydl._core.tensor.determinism import is_deterministic

KERNELS = load("bags")


def are_ordered(bounds):
    """While checks are deferred, bounds that are not are brought within range, which is enough to be harmless."""
    given = bounds.copy()

    def launch(record, number):
        KERNELS.check_bounds(per_element(len(bounds)), bounds, given, record, number)

    return faults.check(launch, "The offset {} breaks the rule that offsets start at 0 and rise to the end.") is None


def owners(bounds, positions):
    return cupy.searchsorted(bounds[1:], positions, "right")


def sums(table, ids, bounds, weights):
    rows = empty((len(bounds) - 1, table.shape[1]), table.dtype)
    KERNELS.sums(per_element(rows.size), rows, table, ids, bounds, weights)
    return rows


def maxima(table, ids, bounds):
    shape = len(bounds) - 1, table.shape[1]
    rows, winners = empty(shape, table.dtype), empty(shape, "int64")
    KERNELS.maxima(per_element(rows.size), rows, winners, table, ids, bounds)
    return rows, winners


def dots(table, ids, bounds, rows):
    products = empty((len(ids),), table.dtype)
    KERNELS.dots(per_row(len(ids), table.shape[1]), products, table, ids, owners(bounds, cupy.arange(len(ids))), rows)
    return products


def group(ids):
    """The distinct ids are padded, and each -1 has an empty bag."""
    return runs_of(contiguous(ids))


def maxima_backward(ids, winners, grad):
    distinct, positions, bounds = group(ids)
    rows = zeros((len(distinct), grad.shape[1]), grad.dtype)
    slots = empty((len(ids),), "int64")
    slots[positions] = owners(bounds, cupy.arange(len(ids)))
    if is_deterministic() and len(ids):
        places = cupy.where(winners < 0, -1, slots[winners] * grad.shape[1] + cupy.arange(grad.shape[1]))
        add_at(rows.reshape(-1), places.reshape(-1), grad)
    else:
        KERNELS.add_to_winners(per_element(grad.size), rows, grad, winners, slots)
    return distinct, rows
