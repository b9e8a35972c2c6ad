"""Sharing memory with other libraries by DLPack."""
from pydl._core.dispatch.checks cimport require_tensor
from pydl._core.tensor.tensor cimport Tensor, wrap

from pydl._core.dispatch.op import public_op
from pydl._core.tensor.capsules import device_in, host_array_in, is_capsule, is_read_only, mark_as_copy
from pydl._core.tensor.device import CPU, backend_for
from pydl._core.tensor.shapes import own_view
from pydl._core.tensor.tensor import attach
from pydl.errors import DeviceError, DTypeError, PydlError

HOST, CUDA, PINNED_HOST = 1, 2, 3  # DLPack's device types.
VERSION = (1, 0)
DEFAULT_STREAM = 1  # DLPack's number for CUDA's, which CuPy calls 0.


class SharingError(PydlError, BufferError, RuntimeError, ValueError):
    """Memory cannot be shared as was asked. The protocol prescribes BufferError."""


def dlpack_device(Tensor self not None):
    return HOST if self.backend is CPU else CUDA, 0


cdef object capsule_of(source, stream, max_version):
    if max_version is not None:
        try:
            return source.__dlpack__(stream=stream, max_version=max_version)
        except TypeError:  # Older producers, such as NumPy before 2.1, know only the unversioned capsule.
            pass
    return source.__dlpack__(stream=stream)


cdef int require_constant(str op, tensor) except -1:
    if getattr(tensor, "requires_grad", False):
        raise SharingError(f"{op}: the tensor requires a gradient, which cannot cross libraries. Use tensor.detach().")
    return 0


cdef bint is_safe_to_lend(Tensor tensor) except -1:
    """PyTorch writes to memory that is marked read-only, and ends the process on meeting a negative stride."""
    array = tensor.array
    has_plain_strides = all([step >= 0 and step % array.itemsize == 0 for step in array.strides])
    is_aligned = tensor.backend.memory.address(array) % array.itemsize == 0
    return has_plain_strides and is_aligned and tensor.backend.memory.is_writable(array)


def dlpack(Tensor self not None, *, stream=None, max_version=None, dl_device=None, copy=None):
    """A DLPack capsule over this tensor's memory, or over a copy if that is read-only, reversed or misaligned."""
    require_constant("__dlpack__", self)
    cdef Tensor lent = self
    if dl_device is not None and tuple(dl_device) != dlpack_device(self):
        if tuple(dl_device) != (HOST, 0):
            raise SharingError(f"__dlpack__: a tensor on {self.device} cannot go to the DLPack device {dl_device}.")
        lent = self.cpu()
    elif copy or not is_safe_to_lend(self):
        lent = wrap(self.backend.memory.copy(self.array), self.backend)
    if lent is not self and copy is not None and not copy:
        raise SharingError("__dlpack__: `copy` is False, but the tensor is read-only, reversed or on another device.")
    if lent.backend is CPU and stream not in (None, -1):
        raise SharingError(f"__dlpack__: `stream` must be None for the CPU, not {stream!r}.")
    capsule = capsule_of(lent.array, None if lent.backend is CPU else stream, max_version)
    if lent is not self:
        mark_as_copy(capsule)
    return capsule


attach("__dlpack__", dlpack)
attach("__dlpack_device__", dlpack_device)


def to_dlpack(tensor):
    """A capsule that another library's `from_dlpack` can use once. Most now take the tensor itself."""
    return dlpack(require_tensor("to_dlpack", "tensor", tensor).detach())


cdef object asked_for(source, stream):
    try:
        return source if is_capsule(source) else capsule_of(source, stream, VERSION)
    except BufferError as error:
        raise SharingError(f"from_dlpack: the {type(source).__name__} cannot be shared: {error}") from None


cdef Tensor borrowed_on_gpu(source, backend, bint may_copy):
    """CuPy has no read-only arrays, so memory that is marked so is copied. The producer makes our stream wait."""
    capsule = asked_for(source, backend.xp.cuda.get_current_stream().ptr or DEFAULT_STREAM)
    if not is_read_only(capsule):
        return wrap(backend.xp.from_dlpack(capsule), backend)
    if not may_copy:
        raise SharingError("from_dlpack: `copy` is False, but read-only memory on a GPU cannot be shared.")
    array = backend.xp.from_dlpack(capsule)
    copy = backend.memory.copy(array)
    backend.memory.synchronize()  # The producer may reuse the memory as soon as `array` has gone.
    return wrap(copy, backend)


cdef Tensor borrowed(source, bint may_copy):
    if not is_capsule(source) and not (hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__")):
        raise DTypeError(f"from_dlpack: expected a capsule or an object with __dlpack__, not {type(source).__name__}.")
    kind, number = device_in(source) if is_capsule(source) else source.__dlpack_device__()
    if kind == CUDA:
        return borrowed_on_gpu(source, backend_for(f"cuda:{number}"), may_copy)
    if kind == HOST or kind == PINNED_HOST:
        capsule = asked_for(source, None)
        kind, number = device_in(capsule)
    if kind != HOST and kind != PINNED_HOST:
        raise DeviceError(f"from_dlpack: the memory is on a DLPack device of type {int(kind)}. Move it to the CPU.")
    return wrap(own_view(host_array_in(capsule)), CPU)


@public_op
def from_dlpack(ext_tensor, *, device=None, copy=None):
    """A tensor over the memory of another library's array, or of a DLPack capsule.

    It is a copy if `device` is another one, if the memory is read-only and on a GPU, or if `copy` is true.
    `copy=False` forbids that.
    """
    require_constant("from_dlpack", ext_tensor)
    cdef bint may_copy = copy is None or bool(copy)
    cdef Tensor shared = ext_tensor.detach() if isinstance(ext_tensor, Tensor) else borrowed(ext_tensor, may_copy)
    if not may_copy and backend_for(device, shared.backend) is not shared.backend:
        raise SharingError(f"from_dlpack: `copy` is False, but the memory is on {shared.device}, not {device}.")
    return shared.to(device=device, copy=bool(copy))
