"""A vector for each node of a softmax tree: the sum of the rows on its path. Each path is a bag."""
import cupy

from pydl._core.cuda._runtime.launcher import per_element
from pydl._core.cuda._runtime.tree_layout import layout_of
from pydl._core.cuda.memory import empty, zeros
from pydl._core.cuda.rows import coalesce, gather
from pydl._core.cuda.tree import KERNELS


def paths(tree, nodes):
    """After the last path, the rows are padded to the length that the deepest paths would have."""
    parents, grid = layout_of(tree).parents, per_element(len(nodes))
    lengths, rows = zeros((len(nodes) + 1,), "int64"), empty((len(nodes) * tree.depth,), "int64")
    KERNELS.measure_paths(grid, lengths, nodes, parents)
    bounds = cupy.cumsum(lengths)
    rows.fill(-1)
    KERNELS.list_paths(grid, rows, bounds, nodes, parents)
    return rows, bounds


def backward(rows, bounds, grad):
    owners = cupy.searchsorted(bounds[1:], cupy.arange(len(rows)), "right")
    return coalesce(rows, gather(grad, cupy.where(rows < 0, -1, owners)))
