"""The seam between ops and the kernels of each device. Every call is `backend.<family>.<kernel>(...)`."""
cimport cython

from pydl._core.dispatch.observers cimport KERNEL

import os
from importlib import import_module
from threading import RLock

from pydl._core.dispatch.op import Op

cdef object COMPILED_FUNCTION = type(lambda: None)

# A child forked while another thread imports a family would wait for that import for ever.
loading = RLock()
os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)


@cython.final
cdef class Family:
    """The members of the module `ext/<device type>/<family>.pyx`, with each function as an op."""

    def __init__(self, device, str family):
        with loading:
            module = import_module(f"pydl._core.{device.type}.{family}")
        for name, member in vars(module).items():
            is_observed = type(member) is COMPILED_FUNCTION and family != "memory"  # The profiler calls that one.
            setattr(self, name, Op(member, KERNEL, f"{family}.{name}") if is_observed else member)


@cython.final
cdef class Backend:
    """One device's kernels. `backend.rnn` has those of `ext/<device type>/rnn.pyx`, imported on first use.

    `backend.xp` is the device's array module, for the ops that are too rare to deserve a kernel.
    """

    def __init__(self, device, array_module):
        self.device, self.is_host, self.xp = device, device.type == "cpu", import_module(array_module)
        self.memory, self.pointwise, self.gemm = [Family(device, each) for each in ("memory", "pointwise", "gemm")]

    def __getattr__(self, family):
        if family.startswith("_"):
            raise AttributeError(family)
        setattr(self, family, Family(self.device, family))
        return getattr(self, family)
