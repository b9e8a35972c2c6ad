"""The backward pass: iterative, linear in the size of the graph, and free of shared state. It knows no op."""
cimport cython
from cpython.sequence cimport PySequence_Fast, PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE

from pydl._core.autograd.graph cimport Edge, Link
from pydl._core.autograd.rule cimport FRESH, INHERITED, Rule
from pydl._core.autograd.saved cimport recording_rule
from pydl._core.autograd.schedule cimport accumulator_for, check_runnable
from pydl._core.dispatch.observers cimport ENGINE, observed_kinds
from pydl._core.tensor.autocast cimport swap_autocast_devices
from pydl._core.tensor.tensor cimport Tensor, shape_of

from pydl._core.autograd.lazy import RowProduct
from pydl._core.autograd.record import gradient_on
from pydl._core.dispatch.op import Op
from pydl.errors import AutogradError, DTypeError, kind_of


@cython.final
cdef class BackwardPass:
    def __cinit__(self, retain_graph, bint create_graph):
        self.schedule, self.context, self.retained = Schedule(), Context(), []
        self.retain_graph = create_graph if retain_graph is None else bool(retain_graph)
        self.context.creates_graph = create_graph

    cdef list run(self, Node root, list seeds):
        cdef int callers_autocast = swap_autocast_devices(0)
        try:
            self.context.runs_user_code = self.schedule.count_senders(root)
            self.deliver(root, seeds, False)
            while (node := self.schedule.ready.pop()) is not None:
                self.visit(<Node>node)
        except BaseException:
            self.schedule.abandon(root)
            raise
        finally:
            swap_autocast_devices(callers_autocast)
        cdef list reached = self.schedule.reached_leaves()
        for leaf, total in reached:
            self.show(leaf, 0, (<Tensor>leaf).hooks, total)
        return reached

    cdef int visit(self, Node node) except -1:
        cdef GradAccumulator total
        cdef Context context = self.context
        pending = self.schedule.take_pending(node)
        if pending is not None and (node.hooks is not None or self.schedule.wanted is not None):
            for port, total in enumerate(pending if node.has_several_outputs else [pending]):
                if total is not None:
                    self.show(node, port, None if node.hooks is None else node.hooks.get(port), total)
        if not self.schedule.runs(node):
            return 0
        check_runnable(node, context.creates_graph)
        cdef Rule rule = recording_rule(node) if context.creates_graph else node.rule
        if node.reads_tensors and not self.retain_graph:
            node.rule = None
            node.drop_guards()
        if pending is None:
            return self.deliver(node, None, False)
        if node.has_several_outputs:
            grad, context.owns_grad = [None if total is None else total.as_dense() for total in <list>pending], False
        else:
            grad, context.owns_grad = (<GradAccumulator>pending).as_dense(), (<GradAccumulator>pending).owns_dense
        context.is_last_run = node.rule is None and self.schedule.wanted is None
        context.wanted_part = None if context.runs_user_code else self.schedule.wanted_part(node)
        if rule.autocast:
            swap_autocast_devices(rule.autocast)
        grads = run_rule(node, rule, grad, context) if observed_kinds & ENGINE else rule.backward(grad, context)
        self.deliver(node, grads, rule.returns == FRESH or (rule.returns == INHERITED and context.owns_grad))
        if rule.autocast:  # Not before, since a lazy gradient multiplies as it is delivered.
            swap_autocast_devices(0)
        return 0

    cdef int deliver(self, Node node, object grads, bint are_owned) except -1:
        cdef Py_ssize_t index
        cdef Link link
        cdef Node inbox
        grads = (None,) * node.link_count if grads is None else PySequence_Fast(grads, "A rule returns a sequence.")
        if PySequence_Fast_GET_SIZE(grads) != node.link_count:
            raise AutogradError(f"backward: {node.name} gave {len(grads)} gradients for {node.link_count} inputs.")
        for index in range(node.link_count):
            link = node.links[index]
            if link.source == NULL or not self.schedule.follows(<object>link.source):
                continue
            inbox, grad = self.schedule.inbox_of(<object>link.source), <object>PySequence_Fast_GET_ITEM(grads, index)
            if grad is not None and observed_kinds & ENGINE:
                accumulate(node, index, accumulator_for(inbox, <Edge>link.edge), grad, are_owned, inbox.senders)
            elif grad is not None:
                accumulator_for(inbox, <Edge>link.edge).add(node.name, grad, are_owned, inbox.senders)
            inbox.senders -= 1
            if inbox.senders == 0 and type(<object>link.source) is Node:
                self.schedule.ready.append(<object>link.source)
        return 0

    cdef int show(self, source, Py_ssize_t port, Hooks hooks, GradAccumulator total) except -1:
        """Pass a finished sum through its hooks, and keep it for whoever has asked for it."""
        cdef dict wanted = self.schedule.wanted
        if hooks is not None:
            for hook in list(hooks.on_gradient.values()):  # A copy, since a hook may remove itself.
                run_hook(hook, total)
            tensor = None if hooks.retainer is None else hooks.retainer()
            if tensor is not None and (<Tensor>tensor).node is source:
                self.retained.append((tensor, total.duplicate()))
        if wanted is not None and port in wanted.get(source, ()):
            wanted[source][port] = total.duplicate() if type(source) is Node else total
        return 0


cdef int run_hook(hook, GradAccumulator total) except -1:
    given, edge = total.as_gradient(), total.edge
    result = hook(given)
    result = given if result is None else result
    if isinstance(result, Tensor):
        if shape_of(result) != edge.shape or (<Tensor>result).dtype is not edge.dtype:
            raise AutogradError(
                f"backward: a hook turned a {edge.dtype} gradient of shape {edge.shape} "
                f"into a {result.dtype} one of shape {shape_of(result)}."
            )
        result = gradient_on(edge.backend, "backward: a hook", result)
        total.dense, total.sparse = result if isinstance(total.dense, Tensor) else (<Tensor>result).array, None
    elif result is not given:
        raise DTypeError(f"backward: a hook must return a Tensor or None, not {kind_of(result)}.")
    return 0


# The engine's two calls, as observers see them.

def _run_rule(Node node, Rule rule not None, grad, Context context not None):
    return rule.backward(grad, context)


def _accumulate(Node node not None, position, GradAccumulator total not None, grad, bint is_owned, uses_left):
    total.add(node.name, grad, is_owned, uses_left)


def _accumulation_title(node, position, total, grad, *rest):
    return f"{node.name}.weight_gradient" if type(grad) is RowProduct else "accumulate"


run_rule = Op(_run_rule, ENGINE, lambda node, *rest: f"{node.name}.backward")
accumulate = Op(_accumulate, ENGINE, _accumulation_title)
