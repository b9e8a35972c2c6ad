"""The softmax tree. Every op takes features (..., D), and a row of weights and a bias for each node but the root."""
from pydl._core.autograd.lazy cimport deferred
from pydl._core.autograd.record cimport needs_grad, record
from pydl._core.autograd.rule cimport FRESH, Rule, linear_rule, new_rule, with_autocast
from pydl._core.cpu._int8.matrix cimport Matrix
from pydl._core.dispatch.checks cimport private_ids, require_floating, require_like, require_same_device
from pydl._core.dispatch.scalars cimport checked_integer
from pydl._core.ops.int8 cimport checked_input, is_int8, matrix_of
from pydl._core.ops.random cimport random_source
from pydl._core.ops.rows cimport limit_row_norms
from pydl._core.ops.sampling cimport Options, as_rows, checked_exclude, checked_options, draw_columns, require_drawable
from pydl._core.ops.softmax cimport kept_count, reduce_losses
from pydl._core.tensor.sparse_rows cimport SparseRows, sparse_rows
from pydl._core.tensor.tensor cimport Tensor, shape_of, wrap
from pydl._core.topology cimport Topology

from math import prod

from pydl._composites import tree as composites
from pydl._core.autograd.composite import through
from pydl._core.dispatch.op import layer_op
from pydl._core.ops._shared.empty_means import noted_mean
from pydl._core.ops.gemm import linear
from pydl._core.ops.int8 import int8_linear
from pydl._core.tensor.dtypes import int64
from pydl.errors import ArgumentError, ShapeError

OP = "SoftmaxTree"
ENTRIES_AT_ONCE = 1 << 22  # Of the ranked classes that are sampled from.


cdef int check_weight(str op, Topology tree, Tensor weight) except -1:
    rows = len(tree.ids) - 1
    if len(shape_of(weight)) != 2 or shape_of(weight)[0] != rows:
        raise ShapeError(f"{op}: `weight` has shape {shape_of(weight)}, but the tree needs ({rows}, in_features).")
    return 0


cdef object int8_or_tensor(Topology tree, weight):
    """A quantised layer's weight as the kernels take it. Any other is left to `checked_features`."""
    if not is_int8(weight):
        return weight
    cdef Matrix matrix = matrix_of(OP, weight)
    if matrix.weights.rows != len(tree.ids) - 1:
        raise ShapeError(f"{OP}: `weight` has {matrix.weights.rows} rows, but the tree needs {len(tree.ids) - 1}.")
    return matrix


cdef Tensor checked_features(Topology tree, input, weight, bias):
    if type(weight) is Matrix:
        return checked_input(OP, input, weight, bias)
    cdef Tensor x = require_floating(OP, "input", input)
    cdef Tensor w = require_like(OP, "weight", weight, "input", x, None)
    check_weight(OP, tree, w)
    if shape_of(x)[-1:] != shape_of(w)[1:]:
        raise ShapeError(f"{OP}: `input` has shape {shape_of(x)}, but it must be (..., {shape_of(w)[1]}).")
    if bias is not None:
        require_like(OP, "bias", bias, "weight", w, shape_of(w)[:1])
    return x


cdef Tensor features_for_whole_tree(Topology tree, input, weight, bias, max_norm):
    cdef Tensor x = checked_features(tree, input, weight, bias)
    if max_norm is not None:
        limit_row_norms(OP, weight, x.backend.xp.arange(len(tree.ids) - 1, dtype="int64"), max_norm)
    return x


cdef inline object array_of(operand):
    return operand if operand is None or type(operand) is Matrix else (<Tensor?>operand).array


cdef inline object as_matrix(array):
    return array if array.ndim == 2 else array.reshape(prod(array.shape[:-1]), array.shape[-1])


cdef object flat_ids(str op, str name, ids):
    """As `private_ids`, but perhaps not a copy: these are read at once, and never written to."""
    if type(ids) is Tensor and (<Tensor>ids).dtype is int64:
        array = (<Tensor>ids).backend.memory.contiguous((<Tensor>ids).array)
        return array if len(shape_of(ids)) == 1 else array.reshape(-1)
    return private_ids(op, name, ids)


cdef object row_gradient(ids, rows, tuple shape, backend, bint sparse):
    if rows is None:
        return None
    cdef SparseRows grad = sparse_rows(ids, rows, shape, backend)
    return grad if sparse else deferred(lambda total: grad.add_to(total))


@layer_op("SoftmaxTree")
def target_log_prob(Topology tree not None, input, target, weight, bias, ignore_index, max_norm, bint sparse):
    """log p(target | input), the sum of the log-softmax at each node on the path. 0 for an ignored target.

    `target` and the result are (...), or (..., M) with several targets for each row of `input`.
    """
    weight = int8_or_tensor(tree, weight)
    cdef Tensor x = checked_features(tree, input, weight, bias)
    targets, backend = flat_ids(OP, "target", target), x.backend
    require_same_device(OP, x, target)
    x_shape, target_shape, features = shape_of(x), shape_of(target), as_matrix(x.array)
    if x_shape[:-1] not in (target_shape, target_shape[:-1]):
        raise ShapeError(
            f"{OP}: `target` has shape {target_shape}, but `input` of shape {x_shape} needs {x_shape[:-1]}, "
            "or that and one more dimension of candidates."
        )
    nodes = backend.tree.nodes_of(tree, OP, "target", targets, checked_integer(OP, "ignore_index", ignore_index), False)
    nodes_shape = len(features), prod(target_shape[len(x_shape) - 1:])
    paths = backend.tree.Paths(tree, nodes.reshape(nodes_shape))
    if type(weight) is Matrix:
        return wrap(paths.forward(features, weight, array_of(bias)).reshape(target_shape), backend)
    limit_row_norms(OP, weight, paths.rows, max_norm)
    shape, needed = shape_of(weight), (needs_grad(x), needs_grad(weight), needs_grad(bias))

    def backward(grad):
        x_grad, weight_rows, bias_rows = paths.backward(grad.reshape(-1), *needed)
        return (
            None if x_grad is None else x_grad.reshape(x_shape),
            row_gradient(paths.rows, weight_rows, shape, backend, sparse),
            row_gradient(paths.rows, bias_rows, shape[:1], backend, sparse),
        )

    result = paths.forward(features, array_of(weight), array_of(bias)).reshape(target_shape)
    reads_weight = needed[0]
    if reads_weight and max_norm is not None:  # Another call before backward may rescale other rows.
        paths.copy_weights()
        reads_weight = False

    def formula(grad, saved):
        visited = backend.memory.to_host(nodes).reshape(nodes_shape)
        return through(lambda *inputs: composites.target_log_prob(tree, visited, *inputs), grad.reshape(-1), saved)

    cdef Rule rule = with_autocast(new_rule(backward, FRESH, formula))
    rule.keeps_inputs = True
    return record("softmax_tree", (x, weight, bias), result, rule, (None, weight if reads_weight else None))


cdef Tensor int8_tree_embedding(str op, Topology tree, input, Matrix matrix, Tensor scales, ignore_index):
    ids, backend = flat_ids(op, "input", input), scales.backend
    require_same_device(op, scales, input)
    nodes = backend.tree.nodes_of(tree, op, "id", ids, checked_integer(op, "ignore_index", ignore_index), False)
    rows, bounds = backend.tree_embedding.paths(tree, nodes)
    sums = backend.bags.sums(matrix.expanded(rows), backend.xp.arange(len(rows), dtype="int64"), bounds, None)
    return wrap(sums.reshape((*shape_of(input), matrix.weights.columns)), backend)


@layer_op("TreeEmbedding")
def tree_embedding(Topology tree not None, input, weight, ignore_index, max_norm, bint sparse):
    """(..., D): for each id, the sum of the rows of `weight` on its path. Zeros for an ignored one."""
    op = "TreeEmbedding"
    if is_int8(weight):
        return int8_tree_embedding(op, tree, input, int8_or_tensor(tree, weight), weight.scales, ignore_index)
    cdef Tensor table = require_floating(op, "weight", weight)
    check_weight(op, tree, table)
    ids, backend, shape = flat_ids(op, "input", input), table.backend, shape_of(table)
    require_same_device(op, table, input)
    nodes = backend.tree.nodes_of(tree, op, "id", ids, checked_integer(op, "ignore_index", ignore_index), False)
    rows, bounds = backend.tree_embedding.paths(tree, nodes)
    limit_row_norms(op, table, rows, max_norm)

    def backward(grad):
        distinct, sums = backend.tree_embedding.backward(
            rows, bounds, backend.memory.reshape(grad, (len(ids), shape[1]))
        )
        return (row_gradient(distinct, sums, shape, backend, sparse),)

    def forward(array):
        return backend.bags.sums(array, rows, bounds, None).reshape(result_shape)

    result_shape = *shape_of(input), shape[1]
    return record("tree_embedding", (table,), forward(table.array), linear_rule(backward, FRESH, forward))


def _mean_loss(Tensor log_probs not None, Tensor count not None):
    """-log_probs.sum() / count in one kernel, where four ops would each cost a launch or two."""
    kernels, shape, divisor = log_probs.backend.softmax, shape_of(log_probs), count.array

    def forward(array):
        return kernels.mean_loss(array, divisor)

    rule = linear_rule(lambda grad: (kernels.mean_loss_backward(shape, grad, divisor),), FRESH, forward)
    return record("mean", (log_probs,), forward(log_probs.array), rule)


@layer_op("SoftmaxTree.loss")
def reduce_log_probs(Tensor log_probs not None, Tensor target not None, ignore_index, reduction):
    """The loss from `target_log_prob`'s result."""
    count = kept_count(target.backend, flat_ids(OP, "target", target), ignore_index)
    if type(count) is Tensor and reduction == "mean":  # The count has stayed on the device.
        return noted_mean(_mean_loss, log_probs, count)
    return reduce_losses(OP, 0 - log_probs, reduction, count)  # Not -log_probs, which would turn 0 into -0.


@layer_op("SoftmaxTree.log_prob")
def log_prob(Topology tree not None, input, weight, bias, max_norm):
    """(..., classes). It reads every row of the weights, so their gradient is dense."""
    x = features_for_whole_tree(tree, input, int8_or_tensor(tree, weight), bias, max_norm)
    cdef Tensor logits = int8_linear(OP, x, weight, bias) if is_int8(weight) else linear(x, weight, bias)
    kernels, values, shape = logits.backend.tree_distribution, as_matrix(logits.array), shape_of(logits)
    rule = new_rule(
        lambda grad: (kernels.backward(tree, values, as_matrix(grad)).reshape(shape),), FRESH,
        lambda grad, saved: through(lambda logits: composites.log_prob(tree, logits), grad, saved),
    )
    result = kernels.forward(tree, values).reshape((*shape[:-1], len(tree.classes)))
    return record("softmax_tree_log_prob", (logits,), result, rule, (logits,))


cdef object excluded_leaves(Topology tree, exclude, Tensor x, ignored):
    """None, or a row of nodes for each row of `x` or one for all of them, padded with the root."""
    if exclude is None:
        return None
    ids = checked_exclude(OP, exclude, x)
    return as_rows(x.backend.tree.nodes_of(tree, OP, "excluded class", ids, ignored, True), exclude)


@layer_op("SoftmaxTree.topk")
def topk(Topology tree not None, input, k, weight, bias, max_norm, exclude, ignore_index):
    weight = int8_or_tensor(tree, weight)
    cdef Tensor x = features_for_whole_tree(tree, input, weight, bias, max_norm)
    k, ignored = checked_integer(OP, "k", k), checked_integer(OP, "ignore_index", ignore_index)
    if k < 1:
        raise ArgumentError(f"{OP}: `k` must be at least 1, not {k}.")
    k, excluded = min(k, len(tree.classes)), excluded_leaves(tree, exclude, x, ignored)
    log_probs, classes = x.backend.tree_search.topk(
        tree, as_matrix(x.array), array_of(weight), array_of(bias), k, excluded, ignored
    )
    if len(shape_of(x)) != 2:
        log_probs, classes = log_probs.reshape((*shape_of(x)[:-1], k)), classes.reshape((*shape_of(x)[:-1], k))
    return wrap(log_probs, x.backend), wrap(classes, x.backend)


cdef object sample_ranked(Topology tree, backend, x, weight, bias, excluded, Options options, source):
    """Draw from the classes that `topk` finds."""
    k, drawn = min(options.top_k, len(tree.classes)), backend.xp.empty(len(x), "int64")
    step = max(1, ENTRIES_AT_ONCE // k)
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        own = excluded if excluded is None or len(excluded) == 1 else excluded[part]
        log_probs, classes = backend.tree_search.topk(tree, x[part], weight, bias, k, own, 0)
        drawn[part] = classes[backend.xp.arange(len(classes)), draw_columns(OP, log_probs, backend, options, source)]
    return drawn


@layer_op("SoftmaxTree.sample", is_random=True)
def sample(
    Topology tree not None, input, weight, bias, max_norm, exclude, ignore_index, temperature, top_k, top_p, generator
):
    """(...): one class for each row."""
    cdef Options options = checked_options(OP, temperature, top_k, top_p)
    weight = int8_or_tensor(tree, weight)
    cdef Tensor x = features_for_whole_tree(tree, input, weight, bias, max_norm)
    excluded = excluded_leaves(tree, exclude, x, checked_integer(OP, "ignore_index", ignore_index))
    backend, features, source, drawn = x.backend, as_matrix(x.array), random_source(OP, generator), None
    weights, biases = array_of(weight), array_of(bias)
    if options.top_k >= len(tree.classes) and options.temperature > 0:
        uniforms = backend.memory.from_host(source.random((len(features), tree.depth)))
        drawn = backend.tree_sampling.sample(
            tree, features, weights, biases, uniforms, options.temperature, options.top_p, excluded
        )
    if drawn is None:
        classes = sample_ranked(tree, backend, features, weights, biases, excluded, options, source)
    else:
        log_probs, classes = drawn
        require_drawable(OP, log_probs)
    return wrap(classes.reshape(shape_of(x)[:-1]), backend)
