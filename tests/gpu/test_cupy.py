"""Where CuPy, or the driver beneath it, does not behave as NumPy would."""

import ctypes
import pickle

import cupy
import numpy as np
import pytest

import pydl
from pydl import errors, nn
from pydl._core.cuda import driver, memory
from pydl._core.cuda._runtime import launcher
from pydl._core.tensor.capsules import is_read_only
from support.checks import assert_close

ALLOCATING = {
    "a move": lambda x: pydl.ones(9).cuda(),
    "a kernel": lambda x: x.exp(),
    "a product": lambda x: x @ x,
    "a comparison": lambda x: x > x,
    "a conversion": lambda x: x.double(),
    "a sum": lambda x: x.sum(0),
    "a sort": lambda x: x.long().argsort(),
    "unique": lambda x: x.unique(),
}


@pytest.mark.parametrize("name", ALLOCATING)
def test_no_memory_is_an_error_of_both_libraries(emulated, name):
    x = pydl.ones(3, 3, device="cuda")
    emulated.capacity = 0
    with pytest.raises(pydl.cuda.OutOfMemoryError, match="GPU has no room") as caught:
        ALLOCATING[name](x)
    assert isinstance(caught.value, cupy.cuda.memory.OutOfMemoryError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_gpu_is_usable_after_it_has_refused_memory(hardware):
    with pytest.raises(pydl.cuda.OutOfMemoryError):  # Other processes may share the GPU, so ask for it all at once.
        pydl.empty(cupy.cuda.runtime.memGetInfo()[1] + 1, dtype=pydl.uint8, device="cuda")
    assert pydl.ones(3, device="cuda").sum().item() == 3


def test_loading_a_kernel_and_starting_cublas_are_tried_again(emulated):
    x = pydl.ones(2, 2, device="cuda")
    for call in (lambda: x @ x, lambda: launcher.load("optim").scale((1, 32), 10, [cupy.ones(1, "float32")], 1)):
        emulated.driver_failures = 1
        call()
        assert emulated.driver_failures == 0
        emulated.driver_failures = 2
        with pytest.raises(pydl.cuda.OutOfMemoryError, match="for a kernel or a library"):
            call()


def test_the_trainer_splits_a_batch_when_the_driver_has_no_memory(emulated):
    sizes = []

    def loss(model, x):
        sizes.append(len(x))
        if len(x) > 2:
            raise cupy.cuda.driver.CUDADriverError(2)
        return model(x).mean()

    pydl.Trainer(nn.Linear(3, 1).cuda(), loss, {"max_epochs": 1, "progress": False}).run([(pydl.ones(4, 3),)])
    assert sizes == [4, 2, 2]


def test_the_real_packages_errors_and_pointers_are_as_imitated(real_cupy):
    assert real_cupy("assumptions", None) == {"pointer": 4096, "no memory": [True, True, False], "message": "full"}


@pytest.mark.parametrize("name", ALLOCATING)
def test_nothing_lands_on_a_gpu_that_another_library_has_selected(emulated, name):
    x = pydl.ones(3, 3, device="cuda")
    emulated.current = 1
    with pytest.raises(errors.DeviceError, match="made GPU 1 this thread's current one"):
        ALLOCATING[name](x)


def test_a_gpu_that_is_too_old_is_refused(emulated, monkeypatch):
    monkeypatch.setitem(cupy.PROPERTIES, "major", 7)
    with pytest.raises(errors.DeviceError, match=r"7\.5 or later, but the Emulated GPU has 7\.0"):
        driver.require_gpu()


def test_large_uploads_pin_no_memory_and_empty_cache_frees_the_rest(emulated, monkeypatch):
    monkeypatch.setattr(memory, "MOST_PINNED_BYTES", 1000)
    pydl.ones(100).cuda()
    assert 512 in emulated.pinned
    pydl.cuda.empty_cache()
    assert pydl.arange(300.0).cuda().tolist() == list(range(300))
    assert not emulated.pinned


def test_two_imports_of_one_array_are_seen_to_overlap():
    array = cupy.arange(9, dtype="float32")
    pydl.from_dlpack(array[1:]).copy_(pydl.from_dlpack(array[:-1]))
    assert array.tolist() == [0, *range(8)]
    assert not memory.may_share_memory(array[:4], array[4:])
    assert memory.may_share_memory(array[:5], array[:3:-1])


def test_read_only_memory_is_copied(emulated):
    array = cupy.zeros(3, "float32")
    array._values.flags.writeable = False
    assert is_read_only(array.__dlpack__(max_version=(1, 0)))
    assert (pydl.from_dlpack(array).add_(1).tolist(), array.tolist()) == ([1, 1, 1], [0, 0, 0])
    with pytest.raises(BufferError, match="read-only memory on a GPU"):
        pydl.from_dlpack(array, copy=False)


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_capsule_says_whether_it_holds_a_copy(device, copy):
    capsule = pydl.ones(2, device=device).__dlpack__(max_version=(1, 0), copy=copy)
    address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = address_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(address + 24).value == (2 if copy else 0)  # The flags.


CALLS = {
    "sort": lambda x: x.sort(stable=True).indices,
    "a descending sort": lambda x: x.sort(descending=True, stable=True).indices,
    "topk": lambda x: x.topk(3, largest=False).indices,
    "unique": lambda x: x.unique(),
    "argmax": lambda x: pydl.stack([x.argmax(), x.argmin(), x.max(0).indices, x[None].min(1).indices[0]]),
    "a list of scalars as an index": lambda x: x[[x[:2].argmax(), x[:2].argmin()]],
    "a power whose square is denormal": lambda x: (x[:1] * 3e-20) ** -2 / 1e38,
}


@pytest.mark.parametrize("name", CALLS)
def test_as_on_the_cpu(name):
    x = pydl.from_numpy(np.array([2, 1, np.nan, -np.nan, -3, np.nan, 0], "float32"))
    assert_close(CALLS[name](x.cuda()), CALLS[name](x))


def test_autocast_uses_the_tensor_cores_and_leaves_cublas_as_it_was():
    a = pydl.randn(512, 512).cuda().requires_grad_()
    exact = (a.double() @ a.double()).detach()
    with pydl.autocast("cuda"):
        rounded = a @ a
    with pydl.autocast("cpu"):
        plain = a @ a
    errors = [float((each.detach() - exact).norm() / exact.norm()) for each in (rounded, plain)]
    assert errors[1] < 1e-5
    has_tf32 = cupy.cuda.runtime.getDeviceProperties(0)["major"] >= 8
    assert (1e-5 if has_tf32 else 0) < errors[0] < 1e-3
    rounded.sum().backward()
    assert cupy.cuda.cublas.getMathMode(cupy.cuda.get_cublas_handle()) == 0
