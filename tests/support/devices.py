"""Running the same code on the GPU and on the CPU."""

import copy
import functools

import numpy as np

import pydl
from support.checks import assert_close

FACTORIES = (
    "arange",
    "empty",
    "eye",
    "full",
    "linspace",
    "logspace",
    "ones",
    "rand",
    "randint",
    "randn",
    "tensor",
    "zeros",
)


class _OnGpu:
    """pydl, but its factories make tensors on the GPU."""

    def __getattr__(self, name):
        member = getattr(pydl, name)
        return functools.partial(member, device="cuda") if name in FACTORIES else member

    def from_numpy(self, array):
        """Laid out much as the array is: transposed, reversed, or with NaN in gaps."""
        if array.flags.c_contiguous:
            return pydl.from_numpy(array).cuda()
        if array.flags.f_contiguous:
            return pydl.from_numpy(array.T).cuda().T
        memory = np.full([2 * size for size in array.shape], np.nan if array.dtype.kind == "f" else 0, array.dtype)
        index = tuple(slice(None, None, 2 if stride > 0 else -2) for stride in array.strides)
        memory[index] = array
        return pydl.from_numpy(memory).cuda()[index].detach()


on_gpu = _OnGpu()


def shaken(module):
    """Without the ones and zeros that would hide a misplaced gain or bias."""
    with pydl.no_grad():
        for parameter in module.parameters():
            parameter.add_(pydl.randn_like(parameter) * 0.05)
    return module


def _flat(results):
    return [each for result in results for each in _flat(result)] if isinstance(results, tuple) else [results]


def with_input(*shape, dtype=None, call=lambda module, x: module(x)):
    """A `run` for assert_same_on_both: every result for a random input, and that input's gradient."""

    def run(module, device):
        x = pydl.randn(*shape, dtype=dtype, device=device, requires_grad=True)
        results = _flat(call(module, x))
        grads = pydl.autograd.grad(results[0], x, pydl.randn_like(results[0]), retain_graph=True)
        return *results, *grads

    return run


def assert_same_on_both(module, run, tolerance=1e-4):
    """`run(module, device)` returns tensors. They, the gradients and the state are the same for a copy on the GPU."""
    found = {}
    for device in ("cpu", "cuda"):
        pydl.manual_seed(1)
        twin = copy.deepcopy(module).to(device)
        results = list(run(twin, device))
        assert all(result.device.type == device for result in results)
        tracked = [result for result in results if result.requires_grad]
        if tracked:
            pydl.autograd.backward(tracked, [pydl.randn_like(result) for result in tracked])
        grads = [parameter.grad for parameter in twin.parameters() if parameter.grad is not None]
        found[device] = [*results, *grads, *twin.state_dict().values()]
    for got, expected in zip(found["cuda"], found["cpu"], strict=True):
        assert (type(got), got.dtype) == (type(expected), expected.dtype)
        assert_close(got, expected, tolerance)
