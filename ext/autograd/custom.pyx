"""Recording the ops and gradient rules that users write in Python."""
from pydl._core.autograd.record cimport adopt_history, is_tracked, record_outputs, view_of
from pydl._core.dispatch.checks cimport require_tensor
from pydl._core.tensor.tensor cimport Tensor, alias, wrap

from pydl._core.autograd.record import check_writable, gradient_on


cdef Tensor separate_from(tuple inputs, Tensor result):
    """A new Tensor for `result`: a copy if it is in an input's memory, where the graph could not follow a write."""
    backend = result.backend
    arrays = [(<Tensor>each).array for each in inputs if each is not None and (<Tensor>each).backend is backend]
    if any([backend.xp.may_share_memory(array, result.array) for array in arrays]):
        return wrap(backend.memory.copy(result.array), backend)
    return alias(result, result.array)


cdef object gradient_array(str name, grad, backend):
    """Of what a user's rule gave for an input, whose `backend` is None if it needs no gradient."""
    if grad is None:
        return None
    require_tensor(name, "gradient", grad)
    return None if backend is None else (<Tensor>gradient_on(backend, f"backward: {name}", grad)).array


def record_function(str name, tuple arguments, list results, tuple differentiable, saved, backward):
    """Record an op written in Python, and return its `results` as new Tensors.

    `backward` maps a list with a Tensor or None for each `differentiable` result to a gradient for each argument.
    """
    cdef Tensor tensor
    inputs = tuple([argument if isinstance(argument, Tensor) else None for argument in arguments])
    results = [separate_from(inputs, result) if isinstance(result, Tensor) else result for result in results]
    outputs = [require_tensor(name, "result", results[position]) for position in differentiable]
    backends = [tensor.backend for tensor in outputs]
    input_backends = {at: tensor.backend for at, tensor in enumerate(inputs) if is_tracked(tensor)}

    def rule(grads):
        # Copies, since a user's rule may write to what it is given.
        given = [
            None if grad is None else wrap(backend.memory.copy(grad), backend) for grad, backend in zip(grads, backends)
        ]
        return [gradient_array(name, grad, input_backends.get(at)) for at, grad in enumerate(backward(given))]

    if outputs:
        record_outputs(name, inputs, outputs, rule, tuple(saved))
    return results


def rewrite_history(str name, Tensor target not None, Tensor written not None):
    """`target` has been overwritten by a user's op, whose recorded result is `written`."""
    if is_tracked(written):
        check_writable(name, target)
        adopt_history(target, written)
    return target


def intercept_gradients(str name, tuple values not None, intercept):
    """`values`, with a view in place of each tracked Tensor. Their gradients all pass through one call of `intercept`.

    It maps a tuple with a Tensor or None for each of `values` to another such tuple.
    """
    cdef Tensor tensor
    positions = [at for at, value in enumerate(values) if isinstance(value, Tensor) and is_tracked(value)]
    inputs, count = tuple([values[at] for at in positions]), len(values)
    backends, views = [tensor.backend for tensor in inputs], [view_of(tensor, tensor.array) for tensor in inputs]

    def rule(grads):
        given = [None] * count
        for at, grad, backend in zip(positions, grads, backends):
            given[at] = None if grad is None else wrap(backend.memory.copy(grad), backend)
        passed = intercept(tuple(given))
        return [gradient_array(name, passed[at], backend) for at, backend in zip(positions, backends)]

    record_outputs(name, inputs, views, rule, None)
    replaced = dict(zip(positions, views))
    return tuple([replaced.get(at, value) for at, value in enumerate(values)])
