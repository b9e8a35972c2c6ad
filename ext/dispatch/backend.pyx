"""The seam between ops and the kernels of each device. Every call is `backend.<family>.<kernel>(...)`."""
cimport cython

from pydl._core.dispatch.observers cimport KERNEL

import os
from importlib import import_module
from threading import RLock
from types import SimpleNamespace

from pydl._core.dispatch.op import Op

# A child forked while another thread imports a family would wait for that import for ever.
loading = RLock()
os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)


def load_family(device, str family):
    with loading:
        members = dict(vars(import_module(f"pydl._core.{device.type}.{family}")))
    for name, member in members.items():
        if type(member) is type(load_family) and family != "memory":  # The profiler itself calls that one.
            members[name] = Op(member, KERNEL, f"{family}.{name}")
    return SimpleNamespace(**members)


@cython.final
cdef class Backend:
    """One device's kernels. `backend.rnn` has those of `ext/<device type>/rnn.pyx`, imported on first use.

    `backend.xp` is the device's array module, for the ops that are too rare to deserve a kernel.
    """

    def __init__(self, device, array_module):
        self.device, self.is_host, self.xp = device, device.type == "cpu", import_module(array_module)
        self.memory, self.pointwise, self.gemm = [load_family(device, each) for each in ("memory", "pointwise", "gemm")]

    def __getattr__(self, family):
        if family.startswith("_"):
            raise AttributeError(family)
        setattr(self, family, load_family(self.device, family))
        return getattr(self, family)
