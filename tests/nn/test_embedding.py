import numpy as np
import pytest

import pydl
from pydl import errors, nn
from pydl.nn import functional as F
from support.checks import assert_close


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_from_pretrained_shares_memory_and_keeps_the_padding_row(layer):
    vectors = pydl.ones(3, 2)
    frozen = layer.from_pretrained(vectors, padding_idx=-1)
    vectors.mul_(2)
    assert (frozen.weight.tolist(), frozen.padding_idx, frozen.weight.requires_grad) == ([[2, 2]] * 3, 2, False)
    assert layer.from_pretrained(vectors, freeze=False).weight.requires_grad
    with pytest.raises(errors.ShapeError, match="must be 2-dimensional"):
        layer.from_pretrained(pydl.ones(3))


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize(("norm_type", "norm"), [(1, 7), (2, 5), (np.inf, 4)])
def test_max_norm_shrinks_the_long_rows_that_are_used(layer, norm_type, norm):
    table = layer.from_pretrained(pydl.tensor([[3, -4], [0.3, 0.4], [3, 4]]), max_norm=2, norm_type=norm_type)
    result = table(pydl.tensor([[0], [1]]))
    assert_close(table.weight, [[6 / norm, -8 / norm], [0.3, 0.4], [3, 4]])
    assert_close(result.reshape(2, 2), table.weight[:2])


def test_a_sparse_gradient_holds_each_used_row_once():
    table = nn.EmbeddingBag(5, 1, mode="sum", sparse=True, padding_idx=0)
    table(pydl.tensor([3, 0, 1, 3]), pydl.tensor([0, 3])).sum().backward()
    assert (table.weight.grad.indices().tolist(), table.weight.grad.values().tolist()) == ([[1, 3]], [[1], [2]])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(("ids", "offsets"), [([0, 0], [0, 1]), ([], [0, 0]), ([], [])])
def test_bags_of_nothing_or_of_padding(mode, ids, offsets):
    table = nn.EmbeddingBag.from_pretrained(pydl.ones(3, 2), False, mode=mode, sparse=True, padding_idx=0)
    result = table(pydl.tensor(ids, dtype=pydl.int64), pydl.tensor(offsets, dtype=pydl.int32))
    result.sum().backward()
    assert_close(result, np.zeros((len(offsets), 2)))
    assert table.weight.grad.values().shape == (0, 2)


def test_ids_after_the_last_offset_are_in_no_bag():
    table = nn.EmbeddingBag.from_pretrained(pydl.tensor([[1.0], [2], [4]]), mode="sum", include_last_offset=True)
    assert table(pydl.tensor([0, 1, 2]), pydl.tensor([0, 2])).tolist() == [[3]]


def test_scaling_by_frequency():
    table = nn.EmbeddingBag(3, 1, mode="sum", scale_grad_by_freq=True)
    table(pydl.tensor([[2, 2], [2, 0]])).backward(pydl.tensor([[1.0], [4]]))
    assert table.weight.grad.tolist() == [[4], [0], [2]]


@pytest.mark.parametrize(
    ("ids", "offsets", "options", "message"),
    [
        ([0, 3], [0], {}, "id 3 is out of range"),
        ([0, -1], [0], {}, "id -1 is out of range"),
        ([0, 1], [1], {}, "must start at 0"),
        ([0, 1], [0, 2, 1], {}, "never fall"),
        ([0, 1], [0, 3], {"include_last_offset": True}, "not pass the length"),
        ([0, 1], [[0]], {}, r"must be \(bags,\)"),
        ([0, 1], [0.0], {}, "must hold integers"),
        ([0, 1], None, {}, "`offsets` is None"),
        ([[0, 1]], [0], {}, "`offsets` is given"),
        ([0, 1], [0], {"mode": "median"}, "`mode` must be"),
        ([0, 1], [0], {"per_sample_weights": pydl.ones(2)}, "needs mode='sum'"),
        ([0, 1], [0], {"per_sample_weights": pydl.ones(3), "mode": "sum"}, "`per_sample_weights` has shape"),
    ],
)
def test_bad_bags_are_refused(ids, offsets, options, message):
    with pytest.raises(pydl.PydlError, match=message):
        F.embedding_bag(pydl.tensor(ids), pydl.ones(3, 2), offsets and pydl.tensor(offsets), **options)
