"""Products with chosen blocks of a weight. Run r is the rows [bounds[r], bounds[r + 1]); padding is an empty run."""
from pydl._core.cuda._runtime.launcher import WARP, load, per_element, per_row
from pydl._core.cuda.memory import empty

KERNELS = load("block_sparse")


def products(weight, blocks, bounds, rows, transposes):
    result = empty((len(rows), weight.shape[1 if transposes else 2]), rows.dtype)
    if transposes:
        KERNELS.dot_products(per_row(len(rows), result.shape[1] * WARP), result, weight, blocks, bounds, rows)
    else:
        KERNELS.products(per_row(*result.shape), result, weight, blocks, bounds, rows)
    return result


def outer_products(left, right, bounds):
    result = empty((len(bounds) - 1, left.shape[1], right.shape[1]), left.dtype)
    KERNELS.outer_products(per_element(result.size), result, left, right, bounds)
    return result
