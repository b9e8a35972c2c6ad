"""The softmax tree's training path. The root is one GEMM for all examples; below it, a block takes one target.

Nothing here depends on which nodes are visited, so nothing waits for the GPU: sizes are the largest that can occur.
"""
import cupy

from pydl._core.cuda import faults
from pydl._core.cuda._runtime.launcher import BLOCK, load, per_element, per_row
from pydl._core.cuda._runtime.tree_layout import layout_of
from pydl._core.cuda.gemm import column_sums, matmul, multiply_into
from pydl._core.cuda.memory import empty, zeros
from pydl._core.cuda.rows import gather
from pydl._core.cuda.softmax import softmax
from pydl.errors import IndexRangeError

KERNELS = load("tree")


def nodes_of(tree, op, noun, ids, ignored, only_classes):
    layout, nodes = layout_of(tree), empty(ids.shape, "int64")
    known = (layout.classes, layout.leaves) if only_classes else (layout.sorted_ids, layout.sorted_nodes)

    def launch(record, number):
        KERNELS.find_nodes(per_element(len(nodes)), nodes, ids, ignored, *known, record, number)

    message = tree.stray_message(op, noun, only_classes)
    stray = faults.check(launch, message)
    if stray is not None:
        raise IndexRangeError(message.format(stray))
    return nodes


class Paths:
    def __init__(self, tree, nodes):
        self.layout = layout = layout_of(tree)
        self.nodes, self.first_rows, count = nodes, layout.first_rows, nodes.size
        self.examples = empty((len(nodes),), "int64")  # Each example's own position, or -1 if it is ignored.
        self.examples.fill(-1)
        sizes = zeros((layout.inner_end,), "int64")
        KERNELS.mark_visits(per_element(count), sizes, self.examples, nodes, layout.parents, layout.fan_outs)
        ends = cupy.cumsum(sizes)
        self.first_slots = ends - sizes  # Where a visited node's children are in `rows`.
        self.rows = empty((layout.row_capacity(count),), "int64")
        KERNELS.list_rows(per_element(len(self.rows)), self.rows, ends, self.first_slots, layout.first_rows)

    def forward(self, x, weight, bias):
        layout, count = self.layout, self.nodes.size
        self.inputs, self.weight = gather(x, self.examples), weight
        root = slice(layout.root_fan_out)
        self.root_log_probs = softmax(matmul(self.inputs, weight[root].T, None if bias is None else bias[root]), True)
        self.lower_log_probs, totals = empty((count, layout.path_width), x.dtype), empty((count,), x.dtype)
        KERNELS.follow_paths(
            per_row(count, BLOCK), totals, self.root_log_probs, self.lower_log_probs, self.inputs, weight, bias,
            self.nodes, layout.parents, layout.fan_outs, layout.first_rows,
        )
        return totals

    def copy_weights(self):
        self.weight, self.first_rows = gather(self.weight, self.rows), self.first_slots

    def backward(self, grads, for_x, for_weight, for_bias):
        layout, (count, width), dtype = self.layout, self.inputs.shape, self.inputs.dtype
        root_deltas, lower_deltas = empty(self.root_log_probs.shape, dtype), empty(self.lower_log_probs.shape, dtype)
        x_grad = zeros((count, width), dtype) if for_x else None
        weight_grad = zeros((len(self.rows), width), dtype) if for_weight else None
        bias_grad = zeros((len(self.rows),), dtype) if for_bias else None
        KERNELS.follow_paths_backward(
            per_row(self.nodes.size, BLOCK), lower_deltas, x_grad, weight_grad, bias_grad, grads, self.lower_log_probs,
            self.inputs, self.weight, self.nodes, layout.parents, layout.fan_outs, layout.first_rows, self.first_rows,
            self.first_slots,
        )
        KERNELS.root_backward(
            per_row(count, BLOCK), root_deltas, grads, self.root_log_probs, self.nodes, layout.parents
        )
        root = slice(layout.root_fan_out)
        if for_x:
            multiply_into(x_grad, root_deltas, self.weight[root], True)
        if for_weight:
            multiply_into(weight_grad[root], root_deltas.T, self.inputs, False)
        if for_bias:
            bias_grad[root] = column_sums(root_deltas)
        return x_grad, weight_grad, bias_grad
