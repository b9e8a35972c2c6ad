"""Reading and updating chosen rows of a matrix.

Counting distinct ids would wait for the GPU. A list of them is padded to its capacity instead, with -1, which names no
row: it reads as zeros, and nothing is written for it.
"""
import cupy

from pydl._core.cuda import faults
from pydl._core.cuda._runtime.launcher import load, per_element, per_row
from pydl._core.cuda.memory import contiguous, empty, sorting, zeros
from pydl._core.tensor.determinism import is_deterministic

KERNELS = load("rows")
MOST_RANKED = 8192  # So many ids are put in order by comparing every pair. That takes one launch, and a sort several.
MOST_COUNTED = 1 << 16  # By a single block.


def gather(table, ids):
    rows = empty((len(ids), table.shape[1]), table.dtype)
    KERNELS.gather(per_element(rows.size), rows, table, ids)
    return rows


def add_at(vector, ids, values):
    if vector.dtype.kind == "f":
        return scatter_add(vector[:, None], ids, values.astype(vector.dtype, copy=False).reshape(-1, 1))
    totals = vector if vector.itemsize >= 4 else vector.astype("int64")  # A GPU has no narrower atomic addition.
    cupy.add.at(totals, ids, values.astype(totals.dtype, copy=False))
    if totals is not vector:
        vector[...] = totals


def scatter_add(table, ids, rows):
    if is_deterministic():  # Then no two atomic additions meet.
        ids, rows = coalesce(contiguous(ids), rows)
    KERNELS.scatter_add(per_element(rows.size), table, ids, rows)


def scatter(ids, rows, height):
    table = zeros((height, rows.shape[1]), rows.dtype)
    scatter_add(table, ids, rows)
    return table


cdef tuple ranked(ids):
    """A stable order of a few `ids`, and the lengths that rows.cu describes."""
    count = len(ids)
    order, lengths = empty((count,), "int64"), empty((count,), "int32")
    KERNELS.rank_ids(per_row(count, count // 16), count, order, lengths, ids)
    return order, lengths


def runs_of(ids):
    """The distinct ids, ascending and padded; a stable order of `ids`; and where each distinct id starts in it."""
    count, grid = len(ids), per_element(len(ids))
    distinct, starts = empty((count,), "int64"), empty((count + 1,), "int64")
    if 0 < count <= MOST_RANKED:
        order, lengths = ranked(ids)
        KERNELS.list_ranked(per_row(count, count // 16), count, distinct, starts, ids, order, lengths)
        return distinct, order, starts
    is_first = empty((count,), "int64")
    starts.fill(count)
    if count == 0:
        return distinct, is_first, starts
    order = sorting(cupy.argsort)(ids.view("uint64"), kind="stable")  # Padding goes last.
    KERNELS.mark_runs(grid, count, is_first, distinct, ids, order)
    KERNELS.list_runs(grid, count, distinct, starts, ids, order, is_first, cupy.cumsum(is_first))
    return distinct, order, starts


def coalesce(ids, rows):
    count, sums = len(ids), empty(rows.shape, rows.dtype)
    if count <= MOST_RANKED:
        distinct, (order, lengths) = empty((count,), "int64"), ranked(ids)
        KERNELS.sum_ranked(per_row(count, max(count // 16, rows.shape[1])), sums, rows, distinct, ids, order, lengths)
    else:
        distinct, order, starts = runs_of(ids)
        KERNELS.sum_runs(per_element(sums.size), sums, rows, ids, order, distinct, starts)
    return distinct, sums


def unpadded_length(ids):
    return int(cupy.count_nonzero(ids >= 0))


def without(ids, rows, unwanted):
    return cupy.where(ids == unwanted, -1, ids), rows


def limit_norms(table, ids, max_norm):
    has_changed = zeros((), "bool")
    KERNELS.limit_norms(per_row(len(ids), table.shape[1]), table, runs_of(ids)[0], max_norm, has_changed)
    return bool(has_changed)


def count_other_than(ids, ignored):
    if len(ids) > MOST_COUNTED:
        return cupy.count_nonzero(ids != ignored)
    count = empty((), "int64")
    KERNELS.count_other_than(per_row(1, len(ids)), count, ids, ignored)
    return count


def first_outside(ids, limit, ignored=None):
    """Some id that is neither in [0, limit) nor `ignored`, or None. While checks are deferred, strays become 0."""
    if limit == 0:  # There is no harmless id to put in their place.
        strays = ids if ignored is None else ids[ids != ignored]
        return int(strays[0]) if len(strays) else None

    def launch(record, number):
        KERNELS.check_ids(per_element(len(ids)), len(ids), ids, limit, ignored or 0, record, number)

    return faults.check(launch, f"The id, target or position {{}} is out of range: it must be below {limit}.")
