"""From the logits of every node of a softmax tree to the log-probability of every class, and back, level by level."""
from pydl._core.cuda._runtime.launcher import load, per_row
from pydl._core.cuda._runtime.tree_layout import layout_of
from pydl._core.cuda.memory import empty

KERNELS = load("tree_distribution")


cdef run_levels(kernel, tree, list levels, per_node, logits):
    layout = layout_of(tree)
    for level in levels:
        nodes = layout.inner[level]
        grid = per_row(len(logits) * len(nodes), tree.max_fan_out // 4)
        kernel(grid, per_node, logits, nodes, layout.fan_outs, layout.first_rows)


def forward(tree, logits):
    layout, per_node = layout_of(tree), empty(logits.shape, logits.dtype)
    run_levels(KERNELS.descend, tree, layout.levels, per_node, logits)
    return per_node.take(layout.leaf_rows, 1)


def backward(tree, logits, grads):
    layout, per_node = layout_of(tree), empty(logits.shape, logits.dtype)
    per_node[:, layout.leaf_rows] = grads
    run_levels(KERNELS.ascend, tree, layout.levels[::-1], per_node, logits)
    return per_node
