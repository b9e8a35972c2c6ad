"""Sparse tensors in coordinate form. The table has their values and gradients."""

import copy
import pickle

import pytest

import pydl
from pydl import errors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's notices about its own sparse tensors.
DENSE = [[0, 0, 5], [2, 0, 0]]


def example(lib, **options):
    return lib.sparse_coo_tensor([[1, 0, 0], [0, 2, 2]], [2.0, 1.0, 4.0], **options)


def test_entries(lib):
    matrix = example(lib)
    assert (matrix.shape, matrix._nnz(), matrix.is_sparse, matrix.is_coalesced()) == ((2, 3), 3, True, False)
    assert matrix.to_dense().tolist() == DENSE
    for merged in (matrix.coalesce(), matrix.to_dense().to_sparse()):
        assert (merged.indices().tolist(), merged.values().tolist()) == ([[0, 1], [2, 0]], [5, 2])
    older = lib.sparse.FloatTensor(matrix._indices(), matrix._values(), lib.Size([2, 3]))
    assert (older + 2 * older).to_dense().tolist() == (lib.zeros(2, 3) + older * 3).tolist() == [[0, 0, 15], [6, 0, 0]]


def test_every_spelling_of_the_product(lib):
    matrix, x = example(lib), lib.eye(3)
    for product in (lib.mm, lib.spmm, lib.sparse.mm, lib.matmul, type(matrix).mm, lambda a, b: a @ b):
        assert product(matrix, x).tolist() == DENSE
    assert lib.sparse.addmm(lib.ones(2, 3), matrix, x).tolist() == [[1, 1, 6], [3, 1, 1]]
    assert lib.mm(lib.eye(2), matrix).tolist() == DENSE


def test_a_sparse_leaf_has_a_gradient(lib):
    matrix = example(lib).coalesce().requires_grad_()
    lib.sparse.mm(matrix, lib.tensor([[1.0], [2.0], [3.0]])).sum().backward()
    assert matrix.grad.to_dense().tolist() == [[0, 0, 3], [1, 0, 0]]


@pytest.mark.parametrize("first", [lambda matrix: matrix @ pydl.eye(3), lambda matrix: matrix.t() @ pydl.eye(2)])
def test_the_kept_order_suits_every_relative(first):
    indices = pydl.tensor([[1, 0, 0], [0, 2, 2]])
    matrix = pydl.sparse_coo_tensor(indices, [2.0, 1.0, 4.0])
    first(matrix)
    indices.zero_()
    matrix.indices().zero_()
    for same in (matrix, matrix.t().t(), (-matrix.t()).t() * -1, pickle.loads(pickle.dumps(matrix.t())).t()):
        assert (same @ pydl.eye(3)).tolist() == (copy.deepcopy(same.t()) @ pydl.eye(2)).T.tolist() == DENSE


def test_no_entries():
    matrix = pydl.zeros(2, 3).to_sparse()
    assert (matrix @ pydl.ones(3, 1)).tolist() == [[0], [0]]
    assert pydl.sparse_coo_tensor([[], []], [], (1, 2)).coalesce().to_dense().tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: example(pydl, size=(2, 2)), "out of bounds"),
        (lambda: pydl.sparse_coo_tensor([[-1]], [1.0], (2,)), "out of bounds"),
        (lambda: pydl.sparse_coo_tensor([[0.5]], [1.0]), "whole numbers"),
        (lambda: pydl.sparse_coo_tensor([[0, 1]], [1.0]), "2 indices"),
        (lambda: example(pydl, size=(2, 3, 4)), "does not suit"),
        (lambda: example(pydl) @ pydl.ones(2, 2), "cannot be multiplied"),
        (lambda: example(pydl) @ pydl.ones(3, 2).double(), "float64"),
        (lambda: example(pydl) @ example(pydl).t(), "only one"),
        (lambda: pydl.ones(2).to_sparse() @ pydl.ones(2, 2), "not a matrix"),
        (lambda: pydl.relu(example(pydl)), "SparseTensor"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(errors.PydlError, match=words):
        call()
