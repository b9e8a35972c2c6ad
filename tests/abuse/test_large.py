"""More than 2^31 elements work or are refused. Strides that long are among the layouts that every op is given."""

import mmap
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import pydl
from abuse.memory import lazy_zeros
from pydl import nn, tensor
from pydl.errors import OutOfMemoryError, ShapeError, UnsupportedError
from pydl.nn import functional as F

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux maps memory"),
    pytest.mark.unsanitized,
]
WIDTH = 1024
SIZE = 2**31 + 16 * WIDTH
PLACES = [5, 2**31 - 1, 2**31, SIZE - 1]


def marked(values):
    values[PLACES] = [1, 2, 3, 4]
    return pydl.from_numpy(values)


@pytest.fixture
def sparse_file():
    return marked(lazy_zeros(4 * SIZE).view("float32"))


def repeated(*shape, dtype=None):
    return pydl.ones((), dtype=dtype).expand(shape)


def test_views_and_indices(sparse_file):
    x, places = sparse_file, tensor(PLACES)
    assert (x.numel(), len(x), x.nbytes) == (SIZE, SIZE, 4 * SIZE)
    for found in (x[places], x[places - SIZE], x.take(places), x.gather(0, places), x.index_select(0, places)):
        assert found.tolist() == [1, 2, 3, 4]
    assert x.narrow(0, 2**31 - 1, 2).tolist() == x.unfold(0, 2, 1)[2**31 - 1].tolist() == [2, 3]
    assert x.view(-1, WIDTH).t()[-1, -1] == x.chunk(3)[2][-1] == x.split([2**31, 16 * WIDTH])[1][-1] == 4
    assert x[5 :: 2**31 - 6].nonzero().tolist() == [[0], [1]]
    x[2**31 :].add_(10)
    x[tensor([2**31 + 1])] = 7
    assert x[2**31 - 1 : 2**31 + 3].tolist() == [2, 13, 7, 10]
    assert repr(x).count("...") == 1


@pytest.mark.parametrize("width", [1, WIDTH])
@pytest.mark.parametrize("lookup", [F.embedding, F.embedding_bag])
def test_a_sparse_step_on_a_table(sparse_file, width, lookup):
    table, ids = nn.Parameter(sparse_file.view(-1, width)), tensor(PLACES[::-1])[:, None] // width
    rows = lookup(ids, table, sparse=True).reshape(4, width)
    assert rows.sum(1).tolist() == [4, 3, 2, 1]
    rows.sum().backward()
    assert table.grad.indices().tolist() == [[place // width for place in PLACES]]
    pydl.optim.SGD([table], lr=0.5).step()
    assert sparse_file[PLACES].tolist() == [0.5, 1.5, 2.5, 3.5]


def test_a_tree_with_ids_past_32_bits():
    ids = [7, 2**31, 2**32 + 7, 2**62]
    layer, x = nn.SoftmaxTree(3, pydl.Tree.from_hierarchy({0: ids}, 0)), pydl.randn(4, 3)
    np.testing.assert_allclose(layer(x, tensor(ids)).detach(), layer.log_prob(x).diagonal().detach(), rtol=1e-5)
    assert sorted(layer.topk(x, 4)[1][0].tolist()) == ids


REFUSALS = {
    "max_pool2d": (UnsupportedError, lambda: F.max_pool2d(repeated(1, 2**16, 2**15), 2)),
    "conv1d": (ShapeError, lambda: F.conv1d(repeated(1, 1, 2**31), pydl.ones(1, 1, 1))),
    "interpolate": (ShapeError, lambda: F.interpolate(pydl.ones(1, 1, 4), scale_factor=2**30)),
    "add": (ShapeError, lambda: repeated(2**32, 1) + repeated(1, 2**32)),
    "eq": (ShapeError, lambda: repeated(2**32, 1) == repeated(1, 2**32)),
    "where": (ShapeError, lambda: pydl.where(repeated(2**32, 1, dtype=pydl.bool), repeated(1, 2**32), 0)),
    "expand": (ShapeError, lambda: repeated(2**32, 2**32)),
    "reshape": (ShapeError, lambda: pydl.ones(0).reshape(2**32, 2**32)),
    "(4294967296, 4294967296)": (OutOfMemoryError, lambda: pydl.zeros(2**32, 2**32)),
    "(0, 4294967296, 4294967296)": (ShapeError, lambda: pydl.zeros(0, 2**32, 2**32)),
    "(8589934592, 8589934592)": (OutOfMemoryError, lambda: repeated(2**33, 1) @ repeated(1, 2**33)),
    "too large": (ShapeError, lambda: pydl.cat([repeated(2**62, dtype=pydl.bool)] * 4)),
    "25 dimensions": (ShapeError, lambda: pydl.zeros([1] * 25)[pydl.tensor([[0]])]),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refused(words):
    error, mistake = REFUSALS[words]
    with pytest.raises(error, match=re.escape(words)):
        mistake()


@pytest.fixture
def zero_pages():
    """Reading it takes no memory, unlike reading a file."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = mmap.mmap(-1, 4 * SIZE, mmap.MAP_PRIVATE | no_reserve)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return marked(np.frombuffer(memory, "float32"))


@pytest.mark.slow
def test_kernels_read_to_the_end(zero_pages):
    x, matrix = zero_pages, zero_pages.view(-1, WIDTH)
    assert (x.sum(), x.argmax(), matrix.sum(0)[-1]) == (10, SIZE - 1, 6)
    assert nn.utils.get_total_norm(x).item() == pytest.approx(30**0.5)
    rows = tensor(PLACES) // WIDTH
    assert (matrix @ pydl.ones(WIDTH))[rows].tolist() == [1, 2, 3, 4]
    assert (x.view(1, -1) @ x.view(-1, 1)).item() == 30
    losses = F.cross_entropy(matrix, pydl.full((len(matrix),), WIDTH - 1), reduction="none")
    assert losses[-1].item() == pytest.approx(np.log(WIDTH - 1 + np.exp(4)) - 4)
    maxima, places = F.max_pool1d(matrix[None], WIDTH, return_indices=True)
    assert (maxima[0, rows, 0].tolist(), places[0, -1, 0]) == ([1, 2, 3, 4], WIDTH - 1)
    assert F.conv1d(matrix[:, None], pydl.ones(1, 1, WIDTH))[rows, 0, 0].tolist() == [1, 2, 3, 4]


def spare_bytes():
    available = int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024
    limits = [Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")]
    texts = [limit.read_text().strip() for limit in limits if limit.exists()]
    return min([available, *(int(text) for text in texts if text.isdecimal())])


@pytest.mark.slow
def test_kernels_write_to_the_end(zero_pages):
    """One result of 8 GiB at a time."""
    if spare_bytes() < 6 * SIZE:
        pytest.skip("it needs 12 GiB of free memory")
    count = 16 * WIDTH
    assert (zero_pages + 1)[PLACES].tolist() == [2, 3, 4, 5]
    assert F.dropout(zero_pages, 1e-9)[PLACES].tolist() == [1, 2, 3, 4]
    normalised = F.layer_norm(zero_pages.view(-1, WIDTH), [WIDTH])[-1].clone()
    assert pydl.equal(normalised, F.layer_norm(zero_pages[-WIDTH:], [WIDTH]))
    first, last = pydl.rand(SIZE)[tensor([[0], [2**31]]) + pydl.arange(count)]
    assert abs(last.mean() - 0.5) < 0.02
    assert (first == last).sum() < 5
