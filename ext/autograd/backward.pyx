"""Starting a backward pass, and handing its results to the caller or to the leaves."""
from pydl._core.autograd.accumulator cimport GradAccumulator
from pydl._core.autograd.engine cimport BackwardPass
from pydl._core.autograd.graph cimport Hooks, Node, edge_to, hooks_of, node_after, source_of
from pydl._core.autograd.record cimport check_grad
from pydl._core.autograd.rule cimport Rule
from pydl._core.autograd.views cimport is_tracked
from pydl._core.tensor.sparse_rows cimport SparseRows, merge
from pydl._core.tensor.tensor cimport Tensor, array_as, mark_written, shape_of, wrap

import os
from threading import RLock

import numpy

from pydl._core.autograd.record import gradient_on, swap_grad_mode
from pydl._core.dispatch.op import layer_op
from pydl._core.tensor.tensor import attach
from pydl.errors import AutogradError, DTypeError, ShapeError, kind_of

# Kernels release the GIL, so two threads could otherwise add to one `.grad` at once.
cdef object leaf_lock = RLock()
os.register_at_fork(before=leaf_lock.acquire, after_in_parent=leaf_lock.release, after_in_child=leaf_lock.release)


cdef int add_to_grad(Tensor tensor, GradAccumulator total) except -1:
    if isinstance(total.dense, Tensor):
        hooks_of(tensor)  # The gradient's history may lead back to the tensor.
        earlier = tensor.grad.to_dense() if type(tensor.grad) is SparseRows else tensor.grad
        total.dense = total.dense if earlier is None else earlier + total.dense
    elif type(tensor.grad) is SparseRows:
        total.sparse = [tensor.grad, *(total.sparse or ())]
    elif tensor.grad is not None:
        mark_written(tensor.grad)
        existing = (<Tensor>tensor.grad).array
        if total.dense is None and existing.flags.carray:
            merge(total.sparse).add_to(existing)
        else:
            tensor.backend.pointwise.update("add", existing, total.as_dense())
        return 0
    tensor.grad = total.as_gradient()
    return 0


cdef object seed_gradient(str op, object value, gradient, bint create_graph):
    if not isinstance(value, Tensor):
        raise DTypeError(f"{op}: the outputs must be Tensors, not {kind_of(value)}.")
    cdef Tensor output = value
    if not is_tracked(output):
        raise AutogradError(f"{op}: the tensor does not require grad, and was not computed from one that does.")
    if gradient is None:
        if output.array.size != 1:
            raise AutogradError(f"{op}: a tensor of shape {shape_of(output)} is not a scalar: pass `gradient`.")
        ones = output.backend.memory.empty(shape_of(output), output.dtype.numpy)
        ones.fill(1)
        return wrap(ones, output.backend) if create_graph else ones
    if not isinstance(gradient, Tensor):
        raise DTypeError(f"{op}: `gradient` must be a Tensor, not {kind_of(gradient)}.")
    if shape_of(gradient) != shape_of(output):
        raise ShapeError(f"{op}: `gradient` has shape {shape_of(gradient)}, but the tensor has {shape_of(output)}.")
    gradient = gradient_on(output.backend, f"{op}: the caller", gradient)
    return gradient if create_graph else array_as(gradient, output.dtype)


cdef list totals_of(str op, tuple outputs, tuple gradients, retain_graph, bint create_graph, tuple inputs):
    """(tensor, GradAccumulator or None) for each of `inputs`, or without those for each that keeps a `.grad`."""
    if len(gradients) != len(outputs):
        raise AutogradError(f"{op}: got {len(gradients)} gradients for {len(outputs)} tensors.")
    seeds = [seed_gradient(op, output, gradient, create_graph) for output, gradient in zip(outputs, gradients)]
    cdef Node root = node_after(op, outputs, Rule(), None)
    cdef BackwardPass backward = BackwardPass(retain_graph, create_graph)
    if inputs is None:
        return backward.run(root, seeds) + backward.retained
    if not inputs:
        raise AutogradError(f"{op}: `inputs` is empty.")
    for position, tensor in enumerate(inputs):
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"{op}: `inputs` must hold Tensors, not {kind_of(tensor)}.")
        if not is_tracked(tensor):
            raise AutogradError(f"{op}: input {position} does not require grad.")
    targets = [(source_of(tensor), edge_to(tensor).port) for tensor in inputs]
    backward.schedule.restrict_to(root, targets)
    backward.run(root, seeds)
    return [(tensor, backward.schedule.wanted[source][port]) for tensor, (source, port) in zip(inputs, targets)]


@layer_op("backward")
def run_backward(tuple outputs not None, tuple gradients not None, retain_graph, bint create_graph, tuple inputs=None):
    """Add to the `.grad` of each leaf, or of each of `inputs`. If any rule fails, no `.grad` is changed."""
    cdef Tensor tensor
    was_enabled = swap_grad_mode(create_graph)
    try:
        reached = totals_of("backward", outputs, gradients, retain_graph, create_graph, inputs)
        if inputs is not None:
            reached = {id(pair[0]): pair for pair in reached if pair[1] is not None}.values()
        with leaf_lock:
            for tensor, _ in reached:
                check_grad(tensor, tensor.grad)
            for tensor, total in reached:
                add_to_grad(tensor, total)
        for tensor, _ in reached:
            if tensor.hooks is not None:
                for hook in list((<Hooks>tensor.hooks).after_accumulation.values()):
                    hook(tensor)
    finally:
        swap_grad_mode(was_enabled)


@layer_op("grad")
def run_grad(tuple outputs not None, tuple gradients not None, retain_graph, bint create_graph, tuple inputs not None):
    """The gradient of each of `inputs`, or None where the outputs do not depend on it. No `.grad` is changed."""
    was_enabled = swap_grad_mode(create_graph)
    try:
        reached = totals_of("grad", outputs, gradients, retain_graph, create_graph, inputs)
        return [None if total is None else total.as_gradient() for _, total in reached]
    finally:
        swap_grad_mode(was_enabled)


def backward(Tensor self not None, gradient=None, retain_graph=None, create_graph=False, inputs=None):
    """Add this tensor's gradient with respect to every leaf that requires one, or to `inputs`, to their `.grad`.

    With `create_graph`, the gradients have a history of their own, and the graph is retained unless told otherwise.
    """
    if inputs is not None:
        inputs = (inputs,) if isinstance(inputs, Tensor) or not numpy.iterable(inputs) else tuple(inputs)
    run_backward((self,), (gradient,), retain_graph, create_graph, inputs)


attach("backward", backward)
