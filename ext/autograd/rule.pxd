cimport cython


# Who else can see the arrays that a rule returns. The engine adds in place to those that it owns, and hands them to
# leaves without a copy.
cdef enum Ownership:
    SHARED  # Anyone may. This is always safe.
    FRESH  # Nobody: each is new, or is a `grad` that the rule owned, and no two overlap.
    INHERITED  # Whoever could see `grad`: at most one is `grad` or a view of it, and the others are fresh.


# What the engine tells the rule that it is about to run.
@cython.final
cdef class Context:
    cdef bint creates_graph
    cdef bint owns_grad  # Then `grad` is contiguous, and the rule may write to it.
    cdef bint is_last_run  # Nothing can run the rule again, and all its gradients are wanted.
    cdef bint runs_user_code  # Before the pass ends, a hook or a Function may write to any tensor.
    cdef object wanted_part  # If the first input may be sent a Partial, its rule's `reads_only`. Otherwise None.


# From the gradient of an op's result to those of its inputs: for each an array, SparseRows, a Lazy or None. The engine
# sums an array over broadcast axes and casts it. A rule holds arrays, never Tensors, so that it is in no cycle.
# The ops that models call most have subclasses, since making a closure costs as much as a small kernel.
@cython.no_gc  # Subclasses in other modules escape the cycle collector only if it is said here too.
cdef class Rule:
    cdef object function, formula
    cdef Ownership returns
    cdef char is_users, is_linear  # Flags.
    cdef char keeps_inputs  # `differentiate` reads every input, even those that `backward` does not.
    cdef char autocast  # The devices on which `backward` may round its products, as its op could.
    cdef object reads_only  # None, or what a sender needs to know to compute just the part of `grad` that matters.

    cdef object backward(self, object grad, Context context)

    # The same under create_graph, from a Tensor to Tensors, by ops that record themselves. saved.pyx has `saved`.
    cdef object differentiate(self, object grad, object saved)


# The rule that calls function(grad), which must not write to `grad`, and under create_graph formula(grad, saved).
cdef Rule new_rule(object function, Ownership returns, object formula)

# The same for an op that is a linear map of one input. It needs no formula, only that map, from an array to an array.
cdef Rule linear_rule(object function, Ownership returns, object forward)

# `rule`, which now runs in this thread's autocast mode, whatever that of the backward pass. Others never round.
cdef Rule with_autocast(Rule rule)

cdef Rule IDENTITY  # It hands the gradient on to the one input.
