import pytest

import pydl
from pydl import nn
from pydl.nn import functional as F
from support.checks import assert_close


def zero_table(**options):
    table = nn.Embedding(3, 1, sparse=True, **options)
    nn.init.zeros_(table.weight)
    return table


@pytest.mark.parametrize(("optimizer", "expected"), [(pydl.optim.SGD, -0.2), (pydl.optim.Adam, -0.1)])
@pytest.mark.parametrize("batches", [[[1, 1]], [[1], [1]]], ids=["one backward", "two"])
def test_the_same_row_twice(optimizer, expected, batches):
    table = zero_table()
    for ids in batches:
        table(pydl.tensor(ids)).sum().backward()
    grad = table.weight.grad
    assert (grad.is_sparse, grad.indices().tolist(), grad.values().tolist()) == (True, [[1]], [[2]])
    assert nn.utils.clip_grad_norm_(table.parameters(), 10).item() == 2
    optimizer(table.parameters(), lr=0.1).step()
    assert_close(table.weight, [[0], [expected], [0]], 1e-6)


@pytest.mark.parametrize("optimizer", [pydl.optim.SGD, pydl.optim.Adam])
def test_a_batch_of_padding_alone(optimizer):
    table = zero_table(padding_idx=-1)
    table(pydl.tensor([2, 2])).sum().backward()
    assert nn.utils.clip_grad_norm_(table.parameters(), 1).item() == 0
    optimizer(table.parameters(), lr=0.1).step()
    assert table.weight.tolist() == table.weight.grad.to_dense().tolist() == [[0]] * 3


@pytest.mark.parametrize("order", ["together", "sparse first", "dense first"])
def test_sparse_and_dense_gradients_of_one_table_add_up(order):
    table = zero_table()
    losses = [table(pydl.tensor([0, 2, 2])).sum(), (table.weight * 10).sum()]
    for loss in {"together": [losses[0] + losses[1]], "sparse first": losses, "dense first": losses[::-1]}[order]:
        loss.backward()
    assert (table.weight.grad.is_sparse, table.weight.grad.tolist()) == (False, [[11], [10], [12]])


def test_a_sparse_gradient_flows_through_a_computed_table():
    weight = pydl.zeros(3, 1, requires_grad=True)
    F.embedding(pydl.tensor([2]), weight * 5, sparse=True).sum().backward()
    assert weight.grad.tolist() == [[0], [0], [5]]


def test_scale_grad_by_freq():
    table = zero_table(scale_grad_by_freq=True)
    table(pydl.tensor([0, 2, 2])).backward(pydl.tensor([[1.0], [2.0], [6.0]]))
    assert table.weight.grad.to_dense().tolist() == [[1], [0], [4]]


@pytest.mark.parametrize(("norm_type", "norm"), [(2, 5), (1, 7), ("inf", 4)])
def test_clipping_takes_sparse_and_dense_together(norm_type, norm):
    table, dense = zero_table(), pydl.zeros(1, requires_grad=True)
    (table(pydl.tensor([1, 1, 1])).sum() - 4 * dense).backward()
    assert nn.utils.clip_grad_norm_([table.weight, dense], norm / 2, norm_type).item() == norm
    assert_close(table.weight.grad, [[0], [1.5], [0]])
    assert_close(dense.grad, [-2])


@pytest.mark.parametrize("set_to_none", [False, True])
def test_momentum_leaves_an_untouched_row_alone(set_to_none):
    table = zero_table()
    optimizer = pydl.optim.SGD(table.parameters(), lr=1, momentum=0.5)
    for row in (0, 1, 0):
        optimizer.zero_grad(set_to_none)
        table(pydl.tensor(row)).backward()
        optimizer.step()
    assert table.weight.tolist() == [[-2.5], [-1], [0]]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_hand_written_update(transposed):
    weight = (pydl.zeros(2, 3).t() if transposed else pydl.zeros(3, 2)).requires_grad_()
    F.embedding(pydl.tensor([1]), weight, sparse=True).sum().backward()
    weight.grad /= 4
    with pydl.no_grad():
        weight -= 8 * weight.grad / 2
    weight.data.add_(weight.grad.data, alpha=2)
    assert weight.tolist() == [[0, 0], [-0.5, -0.5], [0, 0]]
    with pytest.raises(TypeError, match="to_dense"):
        weight * weight.grad
