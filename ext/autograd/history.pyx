"""The Tensor members that read or cut its history."""
from pydl._core.autograd.graph cimport Hooks, edge_to, hooks_of, source_of
from pydl._core.autograd.record cimport check_grad
from pydl._core.autograd.views cimport is_tracked
from pydl._core.dispatch.checks cimport require_tensor
from pydl._core.tensor.dtypes cimport FLOATING
from pydl._core.tensor.tensor cimport Tensor, alias, version_of, wrap

import weakref
from copy import deepcopy

from pydl._core.tensor.device import backend_for
from pydl._core.tensor.tensor import attach, method
from pydl._handles import add_hook
from pydl.errors import AutogradError, DTypeError


@method(is_view=True)
def detach(Tensor self not None):
    """The same memory, without the history."""
    return alias(self, self.array)


def requires_grad_(Tensor self not None, requires_grad=True):
    """Set `requires_grad`, and return this tensor. Only floats can have it, and only a leaf can lose it."""
    if is_tracked(self) and self.node is not None:
        if not requires_grad:
            raise AutogradError("requires_grad_: it can be turned off only on a leaf. Use detach().")
    elif requires_grad and self.dtype.kind != FLOATING:
        raise DTypeError(f"requires_grad_: only a floating-point tensor can require a gradient, not {self.dtype.name}.")
    else:
        self.requires_grad = bool(requires_grad)
        if requires_grad:  # A leaf in its own right, no longer a window on another tensor's history.
            self.base = self.base_node = None
    return self


def detach_(Tensor self not None):
    """Cut this tensor's history, making it a leaf."""
    if self.base is not None:
        raise AutogradError("detach_: a view cannot be detached in place. Use detach().")
    self.requires_grad, self.retains_grad, self.node = False, False, None
    return self


cdef object require_function(str op, hook):
    if not callable(hook):
        raise DTypeError(f"{op}: `hook` must be a function, not {type(hook).__name__}.")
    return hook


cdef Hooks require_hooks(str op, Tensor tensor):
    if not is_tracked(tensor):
        raise AutogradError(f"{op}: the tensor does not require grad, so it will never get a gradient.")
    return hooks_of(tensor)


def register_hook(Tensor self not None, hook):
    """Call `hook(grad)` when this tensor's gradient is complete. It may return another, to be used instead."""
    return add_hook(require_hooks("register_hook", self).on_gradient, require_function("register_hook", hook))


def register_post_accumulate_grad_hook(Tensor self not None, hook):
    """Call `hook(tensor)` after backward has updated this leaf's `.grad`."""
    if not self.is_leaf:
        raise AutogradError("register_post_accumulate_grad_hook: the tensor is not a leaf. Use register_hook().")
    op = "register_post_accumulate_grad_hook"
    return add_hook(require_hooks(op, self).after_accumulation, require_function(op, hook))


def retain_grad(Tensor self not None):
    """Have backward fill `.grad`, although this tensor is not a leaf."""
    cdef Hooks hooks = require_hooks("retain_grad", self)
    if self.node is not None:
        self.retains_grad, hooks.retainer = True, weakref.ref(self)


def gradient_edge(Tensor tensor not None):
    return (source_of(tensor), edge_to(tensor)) if is_tracked(tensor) else None


def get_retains_grad(Tensor self not None):
    """Whether `retain_grad` has been called on this tensor. It is False for a leaf."""
    return self.retains_grad


def get_requires_grad(Tensor self not None):
    """Whether ops on this tensor are recorded, so that a gradient can reach it."""
    return is_tracked(self)


def get_grad_fn(Tensor self not None):
    """The graph's node for the op that made this tensor, or None for a leaf."""
    return self.node if is_tracked(self) else None


def get_is_leaf(Tensor self not None):
    """Whether no recorded op made this tensor. Backward fills `.grad` for the leaves that require a gradient."""
    return get_grad_fn(self) is None


def get_version(Tensor self not None):
    return version_of(self).count


def get_grad(Tensor self not None):
    """The sum of the gradients so far, of this tensor's shape: a tensor, a `SparseRows`, or None before the first."""
    return self.grad


def set_grad(Tensor self not None, grad):
    check_grad(self, grad)
    if isinstance(grad, Tensor) and not self.backend.memory.is_writable((<Tensor>grad).array):
        grad = grad.clone()  # backward() adds to it in place.
    if isinstance(grad, Tensor) and (<Tensor>grad).node is not None:
        hooks_of(self)  # The gradient's history may lead back to this tensor.
    self.grad = grad


cdef Py_ssize_t data_views = 0


def data_view_count():
    """How often `.data` has been taken. While this stands still, no new way to hide a write has been made by it."""
    return data_views


def get_data(Tensor self not None):
    """The same memory, with no history, and hidden from the check on in-place writes."""
    global data_views
    data_views += 1
    return wrap(self.array, self.backend)


def set_data(Tensor self not None, data):
    cdef Tensor source = require_tensor("Tensor.data", "data", data)
    if source.array is self.array:
        return
    if is_tracked(self) and source.dtype.kind != FLOATING:
        raise DTypeError(f"Tensor.data: a tensor that requires a gradient cannot be given {source.dtype.name} data.")
    if self.node is not None and (source.array.shape, source.dtype) != (self.array.shape, self.dtype):
        raise AutogradError("Tensor.data: only a leaf can be given data of another shape or dtype.")
    self.array, self.backend, self.dtype, self.version = source.array, source.backend, source.dtype, version_of(source)
    self.known_shape = self.base = self.base_node = None
    self.is_cut_off = False


def share_leaf(Tensor self not None):
    cdef Tensor twin = Tensor.__new__(type(self))
    set_data(twin, self)
    twin.requires_grad = is_tracked(self)
    return twin


def copy_leaf(Tensor self not None, memo):
    if not self.is_leaf:
        raise AutogradError("Only a leaf tensor can be deep-copied. Use detach().")
    cdef Tensor twin = Tensor.__new__(type(self))
    set_data(twin, wrap(self.backend.memory.copy(self.array), self.backend))
    memo[id(self)] = twin
    twin.requires_grad, twin.grad = self.requires_grad, deepcopy(self.grad, memo)
    if hasattr(self, "__dict__"):
        twin.__dict__.update(deepcopy(self.__dict__, memo))
    return twin


def rebuild_leaf(kind, values, device, requires_grad):
    backend = backend_for(device)
    cdef Tensor leaf = Tensor.__new__(kind)
    set_data(leaf, wrap(backend.memory.from_host(values), backend))
    return requires_grad_(leaf, requires_grad)


def reduce_to_leaf(Tensor self not None):
    """For passing between processes. The values travel, but not the history or the gradient."""
    parts = type(self), self.numpy(force=True), self.device, is_tracked(self)
    return rebuild_leaf, parts, getattr(self, "__dict__", None) or None


for member in (requires_grad_, detach_, register_hook, register_post_accumulate_grad_hook, retain_grad):
    attach(member.__name__, member)
attach("requires_grad", property(get_requires_grad, requires_grad_))
attach("grad_fn", property(get_grad_fn))
attach("retains_grad", property(get_retains_grad))
attach("_version", property(get_version))
attach("is_leaf", property(get_is_leaf))
attach("grad", property(get_grad, set_grad, lambda self: set_grad(self, None)))
attach("data", property(get_data, set_data))
attach("__copy__", share_leaf)
attach("__deepcopy__", copy_leaf)
attach("__reduce__", reduce_to_leaf)
