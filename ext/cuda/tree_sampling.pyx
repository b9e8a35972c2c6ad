"""Drawing a class of a softmax tree. Only the plain distribution has a kernel, which walks down one path."""
from pydl._core.cuda._runtime.launcher import BLOCK, per_row
from pydl._core.cuda._runtime.tree_layout import layout_of
from pydl._core.cuda.memory import empty
from pydl._core.cuda.tree import KERNELS


def sample(tree, x, weight, bias, uniforms, temperature, top_p, excluded):
    if temperature != 1 or top_p < 1 or excluded is not None:
        return None
    layout, count = layout_of(tree), len(x)
    scores, classes = empty((count,), "float64"), empty((count,), "int64")
    KERNELS.draw_paths(
        per_row(count, BLOCK), scores, classes, empty((count, tree.max_fan_out), x.dtype), x, weight, bias, uniforms,
        layout.fan_outs, layout.first_rows, layout.ids,
    )
    return scores, classes
