"""Memory shared with NumPy and PyTorch, both ways."""

import weakref

import numpy as np
import pytest

import pydl
from pydl.errors import ArgumentError, DeviceError, DTypeError
from pydl.utils.dlpack import from_dlpack, to_dlpack

DTYPES = ("float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[1:, ::2],
    "scalar": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
}
HAS_COPY_ARGUMENT = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def grid(dtype="float32"):
    return np.arange(12).reshape(3, 4).astype(dtype)


def address(array):
    return array.__array_interface__["data"][0]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_both_ways(dtype, view):
    array = view(grid(dtype))
    tensor = pydl.from_dlpack(array)
    for result in (tensor.numpy(), np.from_dlpack(tensor), from_dlpack(to_dlpack(tensor)).numpy()):
        np.testing.assert_array_equal(result, array, strict=True)
        assert not array.size or address(result) == address(array)
    tensor.fill_(1)
    assert (array == 1).all()


@pytest.mark.parametrize("share", [pydl.from_dlpack, lambda x: np.from_dlpack(pydl.from_numpy(x))], ids=["in", "out"])
def test_the_memory_lives_exactly_as_long_as_its_last_view(share):
    array = np.ones(1000)
    owner, view = weakref.ref(array), share(array)[2:]
    del array
    assert owner() is not None
    assert view.sum() == 998
    del view
    assert owner() is None


def test_a_capsule_is_used_once_and_an_unused_or_refused_one_lets_go():
    capsule = to_dlpack(pydl.ones(2, requires_grad=True))
    assert from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(ArgumentError, match="has been used"):
        from_dlpack(capsule)
    unused, refused = np.ones(2), np.ones(2, np.float16)
    owners = weakref.ref(unused), weakref.ref(refused)
    to_dlpack(pydl.from_numpy(unused))
    with pytest.raises(DTypeError, match="cannot hold float16"):
        from_dlpack(refused)
    del unused, refused
    assert [owner() for owner in owners] == [None, None]


def test_a_shared_gradient_buffer_is_not_taken_over():
    array, x = np.ones(500, np.float32), pydl.zeros(500, requires_grad=True)
    for _ in range(2):
        x.backward(pydl.from_dlpack(array))
    assert (array.max(), x.grad.min().item()) == (1, 2)


AWKWARD = {
    "expanded": lambda: pydl.arange(3).expand(2, 3),
    "read-only": lambda: pydl.nn.SoftmaxTree(2, pydl.Tree.huffman([1, 2, 3])).fan_outs,
    "reversed": lambda: pydl.from_numpy(np.arange(3)[::-1]),
    "misaligned": lambda: pydl.from_numpy(np.ones(17, np.uint8)[1:].view(np.int64)),
}


@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_what_is_unsafe_to_lend_is_copied(make):
    tensor = make()
    array = np.from_dlpack(tensor)
    assert (array.tolist(), np.shares_memory(array, tensor.numpy())) == (tensor.tolist(), False)
    with pytest.raises(BufferError, match="`copy` is False"):
        tensor.__dlpack__(copy=False)


def test_reversed_and_read_only_arrays_come_in():
    array = grid()
    assert (pydl.from_dlpack(array[::-1]) * 2).tolist() == (array[::-1] * 2).tolist()
    array.flags.writeable = False
    with pytest.raises(pydl.PydlError, match=r"read-?only"):  # An older NumPy refuses to lend it at all.
        pydl.from_dlpack(array).zero_()


def test_copy_and_device():
    array = grid()
    tensor = pydl.from_dlpack(array, device="cpu", copy=False)
    assert (tensor.data_ptr(), tensor.__dlpack_device__()) == (address(array), (1, 0))
    for copy in (pydl.from_dlpack(array, copy=True), from_dlpack(tensor.__dlpack__(copy=True, dl_device=(1, 0)))):
        assert (copy.tolist(), copy.data_ptr() == address(array)) == (array.tolist(), False)
    for arguments in ({"dl_device": (10, 0)}, {"stream": 5}):
        with pytest.raises(BufferError, match=r"DLPack device|stream"):
            tensor.__dlpack__(**arguments)


def test_refusals():
    class Elsewhere:
        __dlpack__, __dlpack_device__ = None, lambda self: (8, 0)

    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(pydl.ones(1, requires_grad=True))
    with pytest.raises(DeviceError, match="type 8"):
        pydl.from_dlpack(Elsewhere())
    for value, name in (([1], "list"), (np.ones(1, np.complex64), "complex64"), (np.ones(1, np.uint32), "uint32")):
        with pytest.raises(DTypeError, match=name):
            pydl.from_dlpack(value)


def test_array_protocol():
    tensor = pydl.arange(3.0)
    assert address(np.asarray(tensor)) == address(np.asarray(tensor, np.float32)) == tensor.data_ptr()
    assert address(tensor.__array__(np.float32, copy=False)) == tensor.data_ptr() != address(np.array(tensor))
    np.testing.assert_array_equal(np.asarray(tensor, np.float16), np.arange(3, dtype=np.float16), strict=True)
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(tensor, np.float64, copy=False) if HAS_COPY_ARGUMENT else tensor.__array__(np.float64, copy=False)


@pytest.mark.torch
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_both_ways(torch, dtype, view):
    theirs = view(torch.from_numpy(grid(dtype)))
    for ours in (pydl.from_dlpack(theirs), pydl.as_tensor(theirs), from_dlpack(torch.utils.dlpack.to_dlpack(theirs))):
        assert (ours.dtype, ours.tolist()) == (getattr(pydl, dtype), theirs.tolist())
        for back in (torch.from_dlpack(ours), torch.utils.dlpack.from_dlpack(to_dlpack(ours))):
            assert (back.dtype, back.shape) == (theirs.dtype, theirs.shape)
            assert not theirs.numel() or (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride())
    ours.fill_(1)
    assert (theirs == 1).all()


@pytest.mark.torch
@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_torch_cannot_harm_what_is_unsafe_to_lend(torch, make):
    tensor = make()
    assert torch.from_dlpack(tensor).neg_().neg().tolist() == tensor.tolist() == make().tolist()


@pytest.mark.torch
def test_tensors_from_torch_tensors(torch):
    weight = torch.nn.Parameter(torch.ones(2))
    copy = pydl.tensor(weight).add_(1)
    assert (copy.tolist(), weight.tolist()) == ([2, 2], [1, 1])
    assert pydl.tensor([weight, weight * 3]).tolist() == [[1, 1], [3, 3]]
    assert pydl.as_tensor(torch.ones(1).half(), pydl.float64).tolist() == [1]
    for share in (pydl.as_tensor, pydl.from_dlpack):
        with pytest.raises(pydl.PydlError, match="detach"):
            share(weight)
    with pytest.raises(pydl.PydlError, match="read-only"):
        pydl.from_dlpack(torch.ones(1).expand(3)).add_(1)
    for name, dtype in {"float16": torch.half, "bfloat16": torch.bfloat16, "float8": torch.float8_e5m2}.items():
        for convert in (pydl.from_dlpack, pydl.as_tensor, pydl.tensor):
            with pytest.raises(DTypeError, match=f"cannot hold {name}"):
                convert(torch.ones(2).to(dtype))
