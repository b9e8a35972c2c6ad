"""The formula of a fused op under create_graph: run it again as simpler ops, and take their gradient."""
from pydl._core.autograd.saved cimport stand_in
from pydl._core.tensor.tensor cimport Tensor

from pydl._core.autograd.backward import run_grad


def through(composite, grad, saved):
    """`composite` maps the op's inputs to its result, or to a list of results, as `grad` is then a list too.

    An input that the rule did not save is given as zeros if it needs a gradient, and else as None. That suits one in
    which the op is linear, such as a bias.
    """
    inputs, wanted = list(saved.inputs), [at for at, need in enumerate(saved.needs) if need is not None]
    for at in wanted:  # The pass below stops at these nodes, even where one input was made from another.
        inputs[at] = stand_in(saved.zeros(at).requires_grad_() if inputs[at] is None else inputs[at])
    results, grads = composite(*inputs), [None] * len(inputs)
    pairs = [(results, grad)] if isinstance(results, Tensor) else zip(results, grad)
    pairs = [(result, seed) for result, seed in pairs if seed is not None and result.requires_grad]
    wanted = [at for at in wanted if inputs[at].requires_grad]
    if pairs:
        for at, found in zip(wanted, run_grad.function(*zip(*pairs), True, True, tuple([inputs[at] for at in wanted]))):
            grads[at] = found
    return [saved.zeros(at) if found is None else found for at, found in enumerate(grads)]
