"""The softmax tree. Every op takes features (N, D), and a row of weights and a bias for each node but the root."""
from pydl._core.autograd cimport Deferred, needs_grad, record
from pydl._core.ops.checks cimport private_ids, require_floating, require_like, require_same_device
from pydl._core.ops.random cimport random_source
from pydl._core.ops.rows cimport limit_row_norms
from pydl._core.ops.scalars cimport checked_integer
from pydl._core.ops.softmax cimport kept_count, reduce_losses
from pydl._core.sparse_rows cimport SparseRows, sparse_rows
from pydl._core.tensor cimport Tensor, shape_of, wrap
from pydl._core.topology cimport Topology

from pydl._core.ops.gemm import linear
from pydl.errors import ArgumentError, ShapeError

OP = "SoftmaxTree"


cdef int check_weight(str op, Topology tree, Tensor weight) except -1:
    rows = len(tree.ids) - 1
    if len(shape_of(weight)) != 2 or shape_of(weight)[0] != rows:
        raise ShapeError(f"{op}: `weight` has shape {shape_of(weight)}, but the tree needs ({rows}, in_features).")
    return 0


cdef Tensor checked_features(Topology tree, input, weight, bias):
    cdef Tensor x = require_floating(OP, "input", input)
    cdef Tensor w = require_like(OP, "weight", weight, "input", x, None)
    check_weight(OP, tree, w)
    if len(shape_of(x)) != 2 or shape_of(x)[1] != shape_of(w)[1]:
        raise ShapeError(f"{OP}: `input` has shape {shape_of(x)}, but it must be (N, {shape_of(w)[1]}).")
    if bias is not None:
        require_like(OP, "bias", bias, "weight", w, shape_of(w)[:1])
    return x


cdef Tensor features_for_whole_tree(Topology tree, input, weight, bias, max_norm):
    cdef Tensor x = checked_features(tree, input, weight, bias)
    if max_norm is not None:
        limit_row_norms(OP, weight, x.backend.xp.arange(len(tree.ids) - 1, dtype="int64"), max_norm)
    return x


cdef inline object array_of(Tensor tensor):
    return None if tensor is None else tensor.array


cdef object row_gradient(ids, rows, tuple shape, backend, bint sparse):
    if rows is None:
        return None
    cdef SparseRows grad = sparse_rows(ids, rows, shape, backend)
    return grad if sparse else Deferred(lambda total: grad.add_to(total))


def target_log_prob(Topology tree not None, input, target, weight, bias, ignore_index, max_norm, bint sparse):
    """(N,): log p(target | input), the sum of the log-softmax at each node on the path. 0 for an ignored target."""
    cdef Tensor x = checked_features(tree, input, weight, bias)
    targets, backend, shape = private_ids(OP, "target", target), x.backend, shape_of(weight)
    require_same_device(OP, x, target)
    if shape_of(target) != shape_of(x)[:1]:
        raise ShapeError(
            f"{OP}: `target` has shape {shape_of(target)}, but `input` of shape {shape_of(x)} needs {shape_of(x)[:1]}."
        )
    ignored = checked_integer(OP, "ignore_index", ignore_index)
    paths = backend.tree.Paths(tree, backend.tree.nodes_of(tree, OP, "target", targets, ignored))
    limit_row_norms(OP, weight, paths.rows, max_norm)
    needed = needs_grad(x), needs_grad(weight), needs_grad(bias)

    def backward(grad):
        x_grad, weight_rows, bias_rows = paths.backward(grad, *needed)
        return (
            x_grad,
            row_gradient(paths.rows, weight_rows, shape, backend, sparse),
            row_gradient(paths.rows, bias_rows, shape[:1], backend, sparse),
        )

    result = paths.forward(x.array, array_of(weight), array_of(bias))
    reads_weight = needed[0]
    if reads_weight and max_norm is not None:  # Another call before backward may rescale other rows.
        paths.copy_weights()
        reads_weight = False
    return record("softmax_tree", (x, weight, bias), result, backward, (weight if reads_weight else None,))


def tree_embedding(Topology tree not None, input, weight, ignore_index, max_norm, bint sparse):
    """(..., D): for each id, the sum of the rows of `weight` on its path. Zeros for an ignored one."""
    op = "TreeEmbedding"
    cdef Tensor table = require_floating(op, "weight", weight)
    check_weight(op, tree, table)
    ids, backend, shape = private_ids(op, "input", input), table.backend, shape_of(table)
    require_same_device(op, table, input)
    nodes = backend.tree.nodes_of(tree, op, "id", ids, checked_integer(op, "ignore_index", ignore_index))
    rows, bounds = backend.tree_embedding.paths(tree, nodes)
    limit_row_norms(op, table, rows, max_norm)

    def backward(grad):
        distinct, sums = backend.tree_embedding.backward(
            rows, bounds, backend.memory.reshape(grad, (len(ids), shape[1]))
        )
        return (row_gradient(distinct, sums, shape, backend, sparse),)

    result = backend.bags.sums(table.array, rows, bounds, None)
    return record("tree_embedding", (table,), result.reshape((*shape_of(input), shape[1])), backward)


def reduce_log_probs(Tensor log_probs not None, Tensor target not None, ignore_index, reduction):
    """The loss from `target_log_prob`'s result."""
    count = kept_count(target.backend, private_ids(OP, "target", target), ignore_index)
    return reduce_losses(OP, 0 - log_probs, reduction, count)  # Not -log_probs, which would turn 0 into -0.


def log_prob(Topology tree not None, input, weight, bias, max_norm):
    """(N, classes). It reads every row of the weights, so their gradient is dense."""
    cdef Tensor logits = linear(features_for_whole_tree(tree, input, weight, bias, max_norm), weight, bias)
    kernels, values = logits.backend.tree_distribution, logits.array
    return record(
        "softmax_tree_log_prob", (logits,), kernels.forward(tree, values),
        lambda grad: (kernels.backward(tree, values, grad),), (logits,),
    )


def topk(Topology tree not None, input, k, weight, bias, max_norm):
    cdef Tensor x = features_for_whole_tree(tree, input, weight, bias, max_norm)
    k = checked_integer(OP, "k", k)
    if k < 1:
        raise ArgumentError(f"{OP}: `k` must be at least 1, not {k}.")
    k = min(k, len(tree.classes))
    log_probs, classes = x.backend.tree_search.topk(tree, x.array, array_of(weight), array_of(bias), k)
    return wrap(log_probs, x.backend), wrap(classes, x.backend)


cdef int require_distribution(log_probs, xp) except -1:
    if xp.isnan(log_probs).any():
        raise ArgumentError(f"{OP}: cannot sample, since the input or the weights hold NaN or infinity.")
    return 0


def likeliest(Topology tree not None, input, weight, bias, max_norm):
    """(N,): what sampling tends to as the temperature falls."""
    cdef Tensor log_probs
    log_probs, classes = topk(tree, input, 1, weight, bias, max_norm)
    require_distribution(log_probs.array, log_probs.backend.xp)
    return classes.squeeze(1)


def sample(Topology tree not None, input, weight, bias, max_norm, generator):
    """(N,): one class for each row, by choosing a child at each node on the way down."""
    cdef Tensor x = features_for_whole_tree(tree, input, weight, bias, max_norm)
    uniforms = x.backend.memory.from_host(random_source(OP, generator).random((shape_of(x)[0], tree.depth)))
    log_probs, classes = x.backend.tree_search.sample(tree, x.array, array_of(weight), array_of(bias), uniforms)
    require_distribution(log_probs, x.backend.xp)
    return wrap(classes.reshape(-1), x.backend)


def sample_columns(logits, double temperature, generator):
    """(N,): for each row of logits (N, C), a column drawn from softmax(logits / temperature)."""
    cdef Tensor x = require_floating("sample", "logits", logits)
    xp, values = x.backend.xp, x.array.astype("float64")
    require_distribution(values, xp)
    noise = x.backend.memory.from_host(random_source("sample", generator).gumbel(size=values.shape))
    return wrap((values + temperature * noise).argmax(1), x.backend)
