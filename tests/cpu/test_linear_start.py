"""The linear classifier's solver, when it starts from given weights."""

import numpy as np
import pytest

from pydl._core.linear.matrix import SparseMatrix
from pydl._core.linear.solver import solve
from pydl.errors import ArgumentError
from reference.linear import dense_weights

SOLVER = {"cost": 0.7, "bias": 0.3, "passes": 2000, "smallest": 1e-6, "seed": 0}


def sparse(dense):
    rows, columns = np.nonzero(dense)
    bounds = rows.searchsorted(np.arange(len(dense) + 1))
    return SparseMatrix.from_arrays(columns.astype(np.int32), dense[rows, columns], bounds, dense.shape[1])


def optimum(x, signs, start, cost):
    weights, rate = start.copy(), 1 / (1 + 2 * cost * np.linalg.norm(x, 2) ** 2)
    for _ in range(5000):
        weights -= rate * (weights - start - 2 * cost * x.T @ (signs * np.maximum(0, 1 - signs * (x @ weights))))
    return weights


def test_each_child_reaches_the_optimum_near_its_start(rng, isa):
    """A feature of a start is in many of a node's 15 texts, in one or in none."""
    dense = (rng.normal(size=(34, 60)) * (rng.random((34, 60)) < np.repeat([0.08, 0.5], [30, 4])[:, None])).astype(
        np.float32
    )
    children = np.append(rng.integers(3, 6, 15), rng.integers(6, 8, 15)).astype(np.int32)
    rows, start_biases = np.int32([31, -1, 30, 33, 32]), np.float32([0.5, 0, -1, -0.2, 0.1])
    nodes = np.arange(30, dtype=np.int32), children, np.array([0, 15, 30]), np.array([3, 6, 8])
    keys, scales, biases = solve(sparse(dense), *nodes, rows, start_biases, **SOLVER)
    keys = keys.astype(np.int64)
    found = dense_weights(keys >> 32, (keys & 0xFFFFFFFF) - (3 << 8), scales, 60)
    x = np.hstack([dense, np.full((34, 1), SOLVER["bias"])])
    starts = np.vstack([dense[rows].T * (rows >= 0), start_biases / SOLVER["bias"]])
    for texts, own in ((slice(0, 15), slice(0, 3)), (slice(15, 30), slice(3, 5))):
        signs = np.where(children[texts, None] == np.arange(3, 8)[own], 1, -1)
        expected = optimum(x[texts], signs, starts[:, own], SOLVER["cost"])
        np.testing.assert_allclose(biases[own], SOLVER["bias"] * expected[-1], atol=1e-4)
        assert (np.abs(found[:, own] - expected[:-1]) < np.sqrt(np.abs(expected[:-1]) * scales[own]) + 1e-3).all()


@pytest.mark.parametrize(("rows", "biases"), [([0], [0, 0]), ([0, 0], [0]), ([0, 2], [0, 0]), ([0, 0], [0, np.nan])])
def test_a_start_is_checked(rows, biases):
    nodes = np.int32([0, 1]), np.int32([0, 1]), np.array([0, 2]), np.array([0, 2])
    with pytest.raises(ArgumentError, match="to start from"):
        solve(sparse(np.eye(2, dtype=np.float32)), *nodes, np.int32(rows), np.float32(biases), **SOLVER)
