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
