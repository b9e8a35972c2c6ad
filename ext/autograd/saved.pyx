"""What a gradient rule is given under create_graph: the tensors that it saved, with their histories again."""
cimport cython

from pydl._core.autograd.accumulator cimport GradAccumulator, new_accumulator
from pydl._core.autograd.graph cimport RESULT, Edge, Guard
from pydl._core.autograd.record cimport record
from pydl._core.autograd.rule cimport IDENTITY, SHARED, Context, linear_rule
from pydl._core.dispatch.backend cimport Backend
from pydl._core.tensor.tensor cimport Version, alias, version_of, wrap

from pydl._core.autograd.graph import inputs_of


cdef Tensor with_history(Tensor tensor, source, Py_ssize_t port):
    """`source` is a Node or a leaf."""
    if type(source) is Node:
        tensor.requires_grad, tensor.node, tensor.port = True, source, port
        return tensor
    if (<Tensor>source).array is tensor.array:
        return source
    cdef Tensor linked = record("alias", (source,), tensor.array, IDENTITY)  # It has since been given other data.
    linked.version = version_of(tensor)
    return linked


cdef Tensor stand_in(Tensor tensor):
    cdef Tensor linked = record("alias", (tensor,), tensor.array, IDENTITY)
    linked.version = version_of(tensor)
    return linked


cdef Tensor guarded_tensor(Guard guard, Backend backend):
    cdef Tensor tensor = wrap(<object>guard.array, backend)
    tensor.version = <Version>guard.version
    return tensor


@cython.final
cdef class Saved:
    cdef Node node
    cdef readonly list inputs  # A Tensor for each one that the rule reads, and None for the others.
    cdef readonly Tensor result  # If the rule reads it.
    cdef readonly list needs  # For each input, None if it needs no gradient, and else its `shape` and `dtype`.

    def output(self, Py_ssize_t port, Tensor values not None):
        """`values` as that output of the node."""
        return with_history(alias(values, values.array), self.node, port)

    def zeros(self, Py_ssize_t position):
        """A gradient for that input, or None if it needs none."""
        cdef Edge edge = self.needs[position]
        return None if edge is None else wrap(edge.backend.memory.zeros(edge.shape, edge.dtype.numpy), edge.backend)

    def transposed(self, Rule rule not None, forward, Tensor grad not None):
        """Record the `backward` of a linear op. Its own gradient is `forward`, and the gradient of that is it again."""
        cdef Edge edge = <Edge?>self.needs[0]
        name = self.node.name

        def backward(array):
            cdef GradAccumulator total = new_accumulator(edge)
            total.add(name, rule.backward(array, Context())[0], False, 1)
            total.as_dense()
            return total.writable()

        adjoint = linear_rule(lambda array: (forward(array),), SHARED, backward)
        return (record(f"{name}_backward", (grad,), backward(grad.array), adjoint),)


def zero_gradients(grad, Saved saved not None):
    """The formula of an op whose result depends on no input."""
    return [saved.zeros(position) for position in range(len(saved.needs))]


@cython.final
cdef class RecordingRule(Rule):
    cdef Rule rule
    cdef Saved saved

    cdef object backward(self, grad, Context context):
        return self.rule.differentiate(grad, self.saved)


cdef Rule recording_rule(Node node):
    cdef list links = inputs_of(node)
    cdef Saved saved = Saved()
    saved.node, saved.inputs, saved.needs = node, [None] * len(links), [link and link[1] for link in links]
    cdef Backend backend = (<Edge>next(filter(None, saved.needs))).backend  # Of every input that has a place.
    for guard in node.guards[:node.guard_count]:
        if guard.place == RESULT:
            saved.result = with_history(guarded_tensor(guard, backend), node, 0)
        elif guard.place >= 0 and not node.rule.is_users:
            tensor, link = guarded_tensor(guard, backend), links[guard.place]
            saved.inputs[guard.place] = tensor if link is None else with_history(tensor, link[0], link[1].port)
    cdef RecordingRule recording = RecordingRule()
    recording.rule, recording.saved, recording.autocast = node.rule, saved, node.rule.autocast
    return recording
