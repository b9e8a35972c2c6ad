import itertools
import weakref

import numpy as np
import pytest

import pydl
from pydl._core.cpu import memory


def test_a_large_buffer_is_reused_but_not_while_a_view_lives():
    first = pydl.ones(100_000)
    address, view = first.data_ptr(), first.numpy()[5:]
    del first
    second = pydl.zeros(100_000)
    assert second.data_ptr() != address
    assert view.all()
    del view
    assert pydl.empty(99_000).data_ptr() == address


def test_the_cache_is_bounded():
    tensors = [pydl.empty(25 << 20) for _ in range(8)]
    del tensors
    assert 0 < memory.cached_bytes() <= 512 << 20
    memory.empty_cache()
    assert memory.cached_bytes() == 0


@pytest.mark.usefixtures("threads")
def test_a_reused_buffer_is_cleared():
    shape, dtype = (1001, 1003), np.dtype("float32")
    memory.empty(shape, dtype).fill(np.nan)
    assert not memory.zeros(shape, dtype).any()


@pytest.mark.parametrize("shape", [(2**49,), (2**40, 2**40)])
def test_an_impossible_size_is_an_error(shape):
    with pytest.raises(pydl.errors.OutOfMemoryError, match="bytes"):
        pydl.empty(shape)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_split_and_concatenate_undo_each_other(axis, order):
    whole = np.arange(8000, dtype=np.float32).reshape(20, 20, 20).transpose(order)[::-1]
    views = memory.split(whole, axis, [17, 0, 1, 2])
    for view, expected in zip(views, np.split(whole, [17, 17, 18], axis), strict=True):
        np.testing.assert_array_equal(view, expected, strict=True)
    assert np.shares_memory(views[-1], whole)
    for parts in (views, [view.copy() for view in views], [view.astype(np.int32, "C") for view in views]):
        np.testing.assert_array_equal(memory.concatenate(parts, axis, whole.shape, whole.dtype), whole, strict=True)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_large_copies_of_any_layout(rng, dtype):
    whole = rng.integers(0, 255, (7, 11, 53, 131)).astype(dtype)
    views = [
        whole,
        whole[::-1, :, 1:],
        whole[..., 3:],
        whole.transpose(2, 0, 1, 3),
        whole.T,
        whole[:, None, ::-1, ..., None],
    ]
    for view in [*views, np.broadcast_to(whole[0, :, :1], whole.shape)]:
        np.testing.assert_array_equal(memory.copy(view), view, strict=True)
        for axis in range(view.ndim):
            expected = np.concatenate([view, view[::-1]], axis)
            joined = memory.concatenate([view, view[::-1]], axis, expected.shape, view.dtype)
            np.testing.assert_array_equal(joined, expected, strict=True)


@pytest.mark.parametrize(
    "hold", [lambda x: x[1:], lambda x: x.numpy()[1:], lambda x: memoryview(x.numpy()), np.from_dlpack]
)
def test_a_small_array_is_reused_but_not_while_anything_can_reach_it(hold):
    first = pydl.ones(7, 11)
    address, held = first.data_ptr(), hold(first)
    del first
    assert address not in [pydl.zeros(7, 11).data_ptr() for _ in range(20)]
    assert np.asarray(held).all()
    del held
    assert address in [tensor.data_ptr() for tensor in [pydl.empty(7, 11) for _ in range(100)]]


def test_a_small_array_that_is_weakly_held_is_not_reused():
    reference = weakref.ref(pydl.ones(7, 12).numpy().base)
    others = [pydl.zeros(7, 12) for _ in range(20)]
    assert not any(other.numpy().base is reference() for other in others)


def test_a_small_array_that_was_tampered_with_is_not_reused():
    pydl.ones(7, 13).numpy().base.flags.writeable = False
    assert all(memory.empty((7, 13), np.dtype("f4")).flags.writeable for _ in range(20))


def test_a_small_array_that_was_given_other_memory_is_not_reused():
    content = bytes(7 * 64 * 4)
    pydl.ones(7, 64).numpy().base.__setstate__((1, (7, 64), np.dtype("f4"), False, content))
    assert all(tensor.all() for tensor in [pydl.ones(7, 64) for _ in range(20)])
    assert not any(content)


def test_small_arrays_stay_apart_however_many_there_are():
    tensors = [pydl.full((1000 + index % 700,), float(index)) for index in range(4000)]
    del tensors[::2]
    tensors += [pydl.full((1000 + index % 700,), -1.0) for index in range(2000)]
    assert [tensor.numpy().mean() for tensor in tensors] == [*range(1, 4000, 2), *[-1] * 2000]


@pytest.mark.parametrize("order", [1, -1])
def test_the_arrays_that_a_long_graph_saved_are_reused_whole(order):
    memory.empty_cache()
    made = []
    for _ in range(4):
        arrays = [memory.empty((7, 14), np.dtype("f4")) for _ in range(300)]
        made.append({id(array) for array in arrays})
        cached = memory.cached_bytes()
        for index in range(300)[::order]:
            arrays[index] = None
        assert memory.cached_bytes() == cached
    assert len(set.union(*made)) < 350  # A few more are made, since not every call searches them all.


def test_arrays_that_come_free_in_any_order_stay_apart(rng):
    live = {}
    for number, (key, size) in enumerate(zip(rng.integers(0, 5000, 400_000), rng.integers(1, 4, 400_000), strict=True)):
        array = memory.empty((int(size),), np.dtype("i8"))
        array.fill(number)
        earlier, its_number = live.get(key, (array, number))
        assert earlier[-1] == its_number
        live[key] = array[:] if key % 2 else array, number


def test_freeing_a_cached_array_may_run_any_code():
    def meddle():
        memory.empty_cache()
        survivors.extend(pydl.full((7, 15), 1.0) for _ in range(10))

    survivors = []
    for tensor in [pydl.zeros(7, 15) for _ in range(50)]:
        weakref.finalize(tensor.numpy().base, meddle)
    others = [pydl.full((7, 15), 2.0) for _ in range(100)]
    memory.empty_cache()
    assert len(survivors) >= 490
    assert {each.mean().item() for each in survivors} == {1}
    assert {each.mean().item() for each in others} == {2}


@pytest.mark.parametrize(("size", "is_cleared"), [(3, True), (100_000, False), (100_000, True)])
def test_only_the_last_view_of_an_array_is_exclusive(size, is_cleared):
    whole = memory.empty((size,), np.dtype("f4"))
    view = whole[1:]
    if is_cleared:
        memory.empty_cache()
    answers = [memory.is_exclusive(view)]
    del whole
    answers += [memory.is_exclusive(view), memory.is_exclusive(view, 2)]
    assert answers == [False, True, False]


@pytest.mark.usefixtures("isa", "threads")
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u1"])
@pytest.mark.parametrize("shape", [(67, 130), (2, 5000), (3, 1, 17, 41), (3, 70, 2, 33)], ids=str)
def test_transposing_copies_keep_every_bit(rng, dtype, shape):
    bits = f"u{np.dtype(dtype).itemsize}"
    array = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
    for source in (array, array[::-1], array[..., 1:], np.broadcast_to(array[:1], shape)):
        for order in itertools.permutations(range(len(shape))):
            view = source.transpose(order)
            np.testing.assert_array_equal(memory.copy(view).view(bits), view.view(bits), strict=True)
            joined = memory.concatenate([view, view], 1, (len(view), 2 * view.shape[1], *view.shape[2:]), view.dtype)
            np.testing.assert_array_equal(joined.view(bits), np.concatenate([view, view], 1).view(bits))


def test_a_reshape_copies_only_where_numpy_does(rng):
    array, kinds = rng.standard_normal((6, 1, 20, 12, 8)), set()
    sources = array, array[::-1], array[:, :, ::2], array[..., :4], np.broadcast_to(array[:1], array.shape)
    for source, order in itertools.product(sources, itertools.permutations(range(5))):
        view = source.transpose(order)
        a, b, c, d, e = view.shape
        for shape in [(-1,), (a, -1), (-1, e), (a * b, 1, c, d * e), (a, b * c * d, e), (2, -1, e), (a, b, c, d, e)]:
            ours, theirs = memory.reshape(view, shape), view.reshape(shape)
            assert np.array_equal(ours, theirs)
            assert np.may_share_memory(ours, array) == np.may_share_memory(theirs, array)
            kinds.add(np.may_share_memory(ours, array))
    assert kinds == {False, True}


def test_a_reshape_that_cannot_fit_copies_nothing():
    with pytest.raises(pydl.errors.ShapeError):
        pydl.zeros(2**24, 1).expand(2**24, 2**24).reshape(7)
