"""Ops without a gradient, type promotion and in-place writes."""

import operator

import numpy as np
import pytest

import pydl
from support.checks import assert_close


@pytest.mark.parametrize(
    ("make", "values", "dtype"),
    [
        (lambda: pydl.tensor([[1, 2.5]]), [[1, 2.5]], pydl.float32),
        (lambda: pydl.tensor(np.array([0.1])), [0.1], pydl.float64),
        (lambda: pydl.tensor([True, False]), [True, False], pydl.bool),
        (lambda: pydl.tensor([1.9, -1.9], dtype=pydl.int16), [1, -1], pydl.int16),
        (lambda: pydl.tensor([pydl.tensor(1), pydl.tensor(2)]), [1, 2], pydl.int64),
        (lambda: pydl.tensor([pydl.ones(1, requires_grad=True), 2.5, np.float32(3)]), [1, 2.5, 3], pydl.float32),
        (lambda: pydl.tensor([[0.0, np.float64(1e-60)]]), [[0, 1e-60]], pydl.float64),
        (lambda: pydl.tensor(range(2)), [0, 1], pydl.int64),
        (lambda: pydl.Tensor(pydl.ones(1, 2).size()), [[0, 0]], pydl.float32),
        (lambda: pydl.Tensor(np.int64(2)), [0, 0], pydl.float32),
        (lambda: pydl.cat([pydl.tensor([[1]]), pydl.tensor([])]), [[1]], pydl.float32),
        (lambda: pydl.zeros(2).expand(1, 2).contiguous().add_(1), [[1, 1]], pydl.float32),
        (lambda: pydl.tensor([]), [], pydl.float32),
        (lambda: pydl.Tensor([1, 2]), [1, 2], pydl.float32),
        (lambda: pydl.zeros(1, 2), [[0, 0]], pydl.float32),
        (lambda: pydl.ones((2,), dtype=pydl.uint8), [1, 1], pydl.uint8),
        (lambda: pydl.full((2,), 7), [7, 7], pydl.int64),
        (lambda: pydl.full_like(pydl.zeros(1).double(), 3), [3], pydl.float64),
        (lambda: pydl.ones_like(pydl.tensor([5], dtype=pydl.int32)), [1], pydl.int32),
        (lambda: pydl.arange(7, 0, -3), [7, 4, 1], pydl.int64),
        (lambda: pydl.arange(0, 1, 0.25), [0, 0.25, 0.5, 0.75], pydl.float32),
        (lambda: pydl.tensor([1, 2]) / 2, [0.5, 1], pydl.float32),
        (lambda: pydl.tensor([1, 2]) * 1.5, [1.5, 3], pydl.float32),
        (lambda: pydl.tensor([1, 2]) + pydl.ones(2), [2, 3], pydl.float32),
        (lambda: pydl.ones(1) + pydl.tensor(1.0, dtype=pydl.float64), [2], pydl.float32),
        (lambda: np.ones(1) + pydl.ones(1), [2], pydl.float64),
        (lambda: pydl.tensor([250], dtype=pydl.uint8) + 10, [4], pydl.uint8),
        (lambda: pydl.tensor([250], dtype=pydl.uint8) + pydl.tensor([10], dtype=pydl.int8), [260], pydl.int16),
        (lambda: pydl.tensor([2**62]) + 1, [2**62 + 1], pydl.int64),
        (lambda: pydl.tensor([2, -3]) ** 2, [4, 9], pydl.int64),
        (lambda: pydl.tensor([[1, 2]]) @ pydl.tensor([3, 4]), [11], pydl.int64),
        (lambda: pydl.tensor([-1, 2]).relu(), [0, 2], pydl.int64),
        (lambda: pydl.tensor([4]).sqrt(), [2], pydl.float32),
        (lambda: pydl.tensor([True, True]).sum(), 2, pydl.int64),
        (lambda: pydl.tensor([100, 100], dtype=pydl.int8).sum(), 200, pydl.int64),
        (lambda: pydl.cat([pydl.tensor([1]), pydl.tensor([0.5])]), [1, 0.5], pydl.float32),
        (lambda: ~pydl.tensor([True, False]) | (pydl.tensor([1, 2]) > 5), [False, True], pydl.bool),
        (lambda: (pydl.tensor([6]) & 3) ^ ~pydl.tensor([0]), [-3], pydl.int64),
        (lambda: pydl.tensor([[1, 9, 9], [7, 2, 3]]).argmax(1), [1, 0], pydl.int64),
        (lambda: pydl.tensor([[1, 9], [0, 2]]).argmin(), 2, pydl.int64),
        (lambda: pydl.tensor([[1, 0], [1, 1]]).all(1), [False, True], pydl.bool),
        (lambda: pydl.tensor([[1, 0], [1, 0]]).any(0, keepdim=True), [[True, False]], pydl.bool),
        (lambda: pydl.tensor([1, np.inf, np.nan]).isfinite(), [True, False, False], pydl.bool),
        (lambda: pydl.tensor([1, np.inf, np.nan]).isnan(), [False, False, True], pydl.bool),
        (lambda: pydl.tensor([5, 6, 7])[pydl.tensor(1)], 6, pydl.int64),
    ],
)
def test_value_and_dtype(make, values, dtype):
    result = make()
    assert (result.tolist(), result.dtype) == (values, dtype)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons(name):
    x, y, compare = np.array([[1], [2], [np.nan]]), np.array([1, 2, 3]), getattr(operator, name)
    assert_close(compare(pydl.tensor(x), pydl.tensor(y)), compare(x, y))
    assert_close(getattr(pydl, name)(pydl.tensor(x), 2), compare(x, 2))


@pytest.mark.parametrize(
    "function", [lambda x: x[:, [0, 1]], lambda x: x.softmax(0), lambda x: x.log_softmax(1), lambda x: x.T.sum(1)]
)
def test_results_that_pytorch_makes_contiguous(function):
    assert function(pydl.ones(2, 3, 4)).is_contiguous()


def test_equal_and_allclose():
    x = pydl.tensor([1.0, 2.0])
    assert [x.equal(other) for other in (x.clone(), x + 1e-6, x[None])] == [True, False, False]
    assert [x.allclose(x + error) for error in (1e-6, 1e-3)] == [True, False]


def test_writes_from_overlapping_memory_read_the_old_values():
    x = pydl.arange(40.0)
    x[1:] += x[:-1]
    assert x.tolist() == [0, *range(1, 78, 2)]
    x = pydl.arange(40.0)
    x.copy_(x[::-1])
    x[[1, 0]] = x[:2]
    assert x.tolist() == [38, 39, *range(37, -1, -1)]


def test_in_place_keeps_dtype_and_memory():
    array = np.ones(3, np.float32)
    x = pydl.from_numpy(array)
    x.add_(pydl.ones(3).double(), alpha=2).mul_(4).sub_(2).div_(pydl.tensor([1, 2, 5]))
    assert (array.tolist(), x.dtype) == ([10, 5, 2], pydl.float32)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("is_tree", [False, True])
def test_every_target_ignored(is_tree, reduction):
    x, targets = pydl.randn(2, 3, requires_grad=True), pydl.tensor([-100, -100])
    loss_of = pydl.nn.SoftmaxTree(3, pydl.Tree.huffman([1, 2, 3])).loss if is_tree else pydl.nn.functional.cross_entropy
    loss = loss_of(x, targets, reduction=reduction)
    loss.sum().backward()
    assert_close(loss, {"none": [0, 0], "sum": 0, "mean": np.nan}[reduction], 0)
    assert x.grad.equal(pydl.zeros(2, 3))
