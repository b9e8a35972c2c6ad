"""The softmax tree's training path. The root is one GEMM for all examples; below it, a block takes one target.

Nothing here depends on which nodes are visited, so nothing waits for the GPU: sizes are the largest that can occur.
"""
import cupy

from pydl._core.cuda import bags, driver, faults
from pydl._core.cuda._runtime import teams
from pydl._core.cuda._runtime.launcher import BLOCK, load, per_element, per_row
from pydl._core.cuda._runtime.tree_layout import layout_of
from pydl._core.cuda.gemm import matmul, multiply_into
from pydl._core.cuda.memory import empty
from pydl._core.cuda.pointwise import update
from pydl._core.cuda.reductions import sum_columns_into
from pydl._core.cuda.rows import gather, runs_of, scatter_add
from pydl._core.tensor.determinism import is_deterministic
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
        self.nodes, self.first_rows = nodes, layout.first_rows
        self.rows, self.examples = empty((layout.row_capacity(nodes.size),), "int64"), empty((len(nodes),), "int64")
        self.first_slots, ends = empty((layout.inner_end,), "int64"), empty((layout.inner_end,), "int64")
        work = max(nodes.size, len(self.rows), layout.inner_end)
        blocks = min(work // (4 * BLOCK) + 1, driver.limits().largest_team)
        KERNELS.plan_paths(
            teams.grid_of(1, blocks, per_element(work)[1]), teams.counters(blocks), self.rows, self.first_slots,
            self.examples, ends, empty((blocks,), "int64"), nodes, layout.parents, layout.fan_outs, layout.first_rows,
        )

    def forward(self, x, weight, bias):
        layout, count = self.layout, self.nodes.size
        self.inputs, self.weight = gather(x, self.examples), weight
        self.root_log_probs = matmul(self.inputs, weight[:layout.root_fan_out].T)
        if self.nodes.shape[1] != 1:
            KERNELS.normalise_roots(per_row(*self.root_log_probs.shape), self.root_log_probs, bias)
        self.lower_log_probs, totals = empty((count, layout.path_width), x.dtype), empty((count,), x.dtype)
        KERNELS.follow_paths(
            per_row(count, BLOCK), totals, self.root_log_probs, self.lower_log_probs, self.inputs, weight, bias,
            self.nodes, layout.parents, layout.fan_outs, layout.first_rows,
        )
        return totals

    def copy_weights(self):
        self.weight, self.first_rows = gather(self.weight, self.rows), self.first_slots

    def backward(self, grads, for_x, for_weight, for_bias):
        layout, (count, width), dtype, slots = self.layout, self.inputs.shape, self.inputs.dtype, len(self.rows)
        x_grad = empty((count, width), dtype) if for_x else None
        weight_grad = empty((slots, width), dtype) if for_weight else None
        bias_grad = empty((slots,), dtype) if for_bias else None
        root, deltas = slice(layout.root_fan_out), empty(self.root_log_probs.shape, dtype)
        KERNELS.root_backward(
            per_row(max(count, slots * width // (16 * BLOCK) + 1), BLOCK), deltas, weight_grad, bias_grad, grads,
            self.root_log_probs, self.nodes, layout.parents,
        )
        if for_x:
            multiply_into(x_grad, deltas, self.weight[root], False)
        if for_weight:
            multiply_into(weight_grad[root], deltas.T, self.inputs, False)
        if for_bias:
            sum_columns_into(bias_grad[root], deltas)
        if is_deterministic() and self.lower_log_probs.size:
            self._add_in_order(grads, x_grad, weight_grad, bias_grad)
        else:
            self._lower_deltas(grads, x_grad, weight_grad, bias_grad, None, None)
        return x_grad, weight_grad, bias_grad

    def _lower_deltas(self, grads, *outputs):
        layout, deltas = self.layout, empty(self.lower_log_probs.shape, self.inputs.dtype)
        KERNELS.follow_paths_backward(
            per_row(self.nodes.size, BLOCK), deltas, *outputs, grads, self.lower_log_probs, self.inputs, self.weight,
            self.nodes, layout.parents, layout.fan_outs, layout.first_rows, self.first_rows, self.first_slots,
        )
        return deltas

    def _add_in_order(self, grads, x_grad, weight_grad, bias_grad):
        """Without atomic additions: each row of a gradient is a bag of rows, weighted by their deltas."""
        places = empty((2, *self.lower_log_probs.shape), "int64")
        places.fill(-1)
        deltas = self._lower_deltas(grads, None, None, None, places[0], places[1]).reshape(-1)
        rows, slots, per_example = places[0].reshape(-1), places[1].reshape(-1), len(deltas) // len(self.inputs)
        if x_grad is not None:
            update("add", x_grad, bags.sums(self.weight, rows, cupy.arange(len(x_grad) + 1) * per_example, deltas))
        if weight_grad is not None:
            distinct, order, starts = runs_of(slots)
            examples, most = cupy.where(slots[order] < 0, -1, order // per_example), len(weight_grad)
            sums = bags.sums(self.inputs, examples, starts[:most + 1], deltas[order])
            scatter_add(weight_grad, distinct[:most], sums)
        if bias_grad is not None:
            scatter_add(bias_grad[:, None], slots, deltas[:, None])
