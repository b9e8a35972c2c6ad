"""Sparse tensors in coordinate form. The entries are in no order, and some repeat."""

import numpy as np

from table import Ids, Row, Values

ENTRIES = Ids("2 e+5", "3"), "e+5"
SHAPE = 3, 4


def dense(indices, values):
    result = np.zeros(SHAPE + values.shape[1:])
    np.add.at(result, tuple(indices), values)
    return result


def products(lib, indices, values, right, left):
    matrix = lib.sparse_coo_tensor(indices, values, SHAPE)
    return lib.sparse.mm(matrix, right), lib.spmm(matrix.t(), left.T), left @ matrix, (2 * matrix) @ right[:, 0]


def products_twin(indices, values, right, left):
    matrix = dense(indices, values)
    return matrix @ right, matrix.T @ left.T, left @ matrix, 2 * matrix @ right[:, 0]


def conversions(lib, indices, values):
    tensor = lib.sparse_coo_tensor(indices, values, (*SHAPE, 2))
    return tensor.to_dense(), tensor.coalesce().values(), lib.sparse.sum(tensor, 0).to_dense()


def conversions_twin(indices, values):
    whole = dense(indices, values)
    return whole, whole[tuple(np.unique(indices, axis=1))], whole.sum(0)


ROWS = [
    Row("products", products, products_twin, *ENTRIES, "4 k", "m 3", in_torch=False),
    Row("to_dense, coalesce and sum", conversions, conversions_twin, ENTRIES[0], "e+5 2", in_torch=False),
    Row("to_sparse", lambda lib, x: x.to_dense().to_sparse().values(), np.ravel, Values("n k", 1, 2), in_torch=False),
]
