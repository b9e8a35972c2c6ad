"""A mistake gives an error that names its cause, and that a PyTorch user's `except` catches."""

import numpy as np
import pytest

import pydl
from pydl import nn, ones, tensor
from pydl.nn import functional as F
from pydl.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence


def tree_layer(**options):
    return nn.SoftmaxTree(3, pydl.Tree.huffman([1, 2, 3, 4]), **options)


def with_weight(layer, name, weight):
    setattr(layer, name, nn.Parameter(weight))
    return layer


def containing_itself():
    items = [ones(())]
    items.append(items)
    return items


# (the mistake, the built-in class of its error, part of its message)
MISTAKES = [
    (lambda: tensor([[1], [2, 3]]), ValueError, "equal lengths"),
    (lambda: tensor(containing_itself()), ValueError, "contains itself"),
    (lambda: tensor([300], dtype=pydl.uint8), RuntimeError, "300 cannot be converted"),
    (lambda: tensor([2**63]), RuntimeError, "overflow"),
    (lambda: pydl.full((1,), -129, dtype=pydl.int8), RuntimeError, "-129 cannot be converted"),
    (lambda: pydl.randint(257, (1,), dtype=pydl.uint8), RuntimeError, "256 cannot be converted"),
    (lambda: tensor([1]).fill_(np.nan), RuntimeError, "nan cannot be converted"),
    (lambda: ones(3)[:1.5], IndexError, "bounds must be integers"),
    (lambda: F.cross_entropy(ones(2, 3), ones(2, 3), ignore_index=0), ValueError, "probabilities"),
    (lambda: nn.SoftmaxTree(3, pydl.Tree.from_hierarchy({0: [1, -100]}, 0)), ValueError, "ignore_index"),
    (lambda: tree_layer().sample(np.ones((1, 3)), 0.5), TypeError, "from_numpy"),
    (lambda: tensor(["a"]), TypeError, "real numbers"),
    (lambda: tensor([1], requires_grad=True), RuntimeError, "floating-point"),
    (lambda: pydl.from_numpy(np.ones(2, np.float16)), TypeError, "float16"),
    (lambda: pydl.from_numpy(np.ones(2, ">f4")), TypeError, ">f4"),
    (lambda: pydl.from_numpy([1]), TypeError, "NumPy array"),
    (lambda: pydl.zeros(2, -1), RuntimeError, "negative"),
    (lambda: pydl.zeros(2.5), TypeError, "integers"),
    (lambda: pydl.zeros(2**70), RuntimeError, "too large"),
    (lambda: pydl.zeros(2, dtype=np.float32), TypeError, "pydl dtype"),
    (lambda: pydl.zeros(2, device="gpu"), RuntimeError, "not a device"),
    (lambda: pydl.zeros(2, device="cuda:99"), RuntimeError, "The device 'cuda"),
    (lambda: pydl.arange(0, 5, -1), RuntimeError, "do not lead"),
    (lambda: pydl.randint(5, 5, (1,)), RuntimeError, "less than"),
    (lambda: pydl.Generator().set_state(ones(64)), RuntimeError, "get_state"),
    (lambda: pydl.set_num_threads(0), RuntimeError, "from 1 to"),
    (lambda: ones(2, 3) + ones(2), RuntimeError, r"\(2, 3\) and \(2,\) do not broadcast"),
    (lambda: ones(2) + "a", TypeError, "not str"),
    (lambda: ones(2) & ones(2), RuntimeError, "bool or integer"),
    (lambda: ones(2, 3) @ ones(2, 3), RuntimeError, "cannot be multiplied"),
    (lambda: ones(2, 2, 2) @ ones(3, 2, 2), RuntimeError, "broadcast"),
    (lambda: ones(2, 2) @ ones(2, 2).double(), RuntimeError, "float64, but `input` is float32"),
    (lambda: pydl.matmul(ones(2), None), TypeError, "must be a Tensor"),
    (lambda: pydl.exp(np.ones(2)), TypeError, "from_numpy"),
    (lambda: ones(2).item(), RuntimeError, "single number"),
    (lambda: bool(ones(2)), RuntimeError, "any"),
    (lambda: ones(2, requires_grad=True).numpy(), RuntimeError, "detach"),
    (lambda: ones(6).reshape(4, -1), RuntimeError, "6 elements"),
    (lambda: ones(2, 3).t().view(6), RuntimeError, "Use reshape"),
    (lambda: ones(2, 3).permute(0, 0), RuntimeError, "not an order"),
    (lambda: ones(2, 3).expand(4, 3), RuntimeError, "cannot be expanded"),
    (lambda: ones(2, 3).sum(2), IndexError, "dimension 2"),
    (lambda: tensor([1]).mean(), RuntimeError, r"\.float\(\)"),
    (lambda: ones(0).argmax(), IndexError, "nothing to choose"),
    (lambda: ones(3)[3], IndexError, "out of bounds"),
    (lambda: ones(3)[tensor([0, -4])], IndexError, "out of bounds"),
    (lambda: ones(3)[ones(1)], IndexError, "integer"),
    (lambda: ones(3).__setitem__(slice(2), ones(3)), RuntimeError, "does not fit"),
    (lambda: ones(3).add_(ones(2, 3)), RuntimeError, "does not fit"),
    (lambda: tensor([1]).div_(2), RuntimeError, "cannot hold"),
    (lambda: ones(1).expand(3).add_(1), RuntimeError, "read-only"),
    (lambda: pydl.from_numpy(np.frombuffer(bytes(8))).zero_(), RuntimeError, "read-only"),
    (lambda: pydl.cat([]), RuntimeError, "empty"),
    (lambda: pydl.cat([ones(2, 3), ones(2, 4)]), RuntimeError, "except in dimension 0"),
    (lambda: pydl.stack([ones(2), ones(3)]), RuntimeError, "must be equal"),
    (lambda: ones(5).split([2, 2]), RuntimeError, "size 5"),
    (lambda: nn.Linear(3, 2)(ones(4, 5)), RuntimeError, r"\(4, 5\) and `weight` has shape \(2, 3\)"),
    (lambda: nn.Linear(3, 2)(tensor([1, 2, 3])), RuntimeError, "not int64"),
    (lambda: F.linear(ones(3), ones(2, 3), ones(3)), RuntimeError, "`bias` has shape"),
    (lambda: F.margin_ranking_loss(ones(3, 1), ones(3), ones(3)), RuntimeError, "margin_ranking_loss: .* equally many"),
    (lambda: F.triplet_margin_loss(ones(3), ones(2, 3), ones(2, 3)), RuntimeError, "triplet_margin_loss: .* equally"),
    (lambda: pydl.full((2,), None), TypeError, "`fill_value` must be a number"),
    (lambda: F.celu(ones(2), ones((), requires_grad=True)), TypeError, "`alpha` gets no gradient"),
    (lambda: nn.Linear(3.0, 2), TypeError, "in_features"),
    (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
    (lambda: nn.Embedding(5, 2)(tensor([5])), IndexError, "id 5 is out of range"),
    (lambda: nn.Embedding(5, 2)(tensor([-1])), IndexError, "id -1 is out of range"),
    (lambda: nn.Embedding(5, 2)(ones(1)), RuntimeError, r"\.long\(\)"),
    (lambda: F.cross_entropy(ones(2, 3), tensor([0])), ValueError, "`target` has shape"),
    (lambda: F.cross_entropy(ones(2, 3), tensor([0, 1]), reduction="avg"), ValueError, "avg"),
    (lambda: nn.LSTM(3, 4)(ones(5, 2, 7)), RuntimeError, "input_size is 3"),
    (lambda: nn.LSTM(3, 4)(ones(3)), ValueError, "3 dimensions"),
    (lambda: nn.LSTM(3, 4)(ones(5, 2, 3).double()), ValueError, "float64"),
    (lambda: nn.LSTM(3, 4)(ones(5, 2, 3), ones(1, 2, 4)), RuntimeError, "pair of Tensors"),
    (lambda: nn.GRU(3, 4)(ones(5, 2, 3), ones(1, 3, 4)), RuntimeError, r"needs \(1, 2, 4\)"),
    (lambda: nn.GRU(3, 4)(ones(5, 2, 3), lengths=[6, 1]), RuntimeError, "length 6"),
    (lambda: nn.GRU(3, 4)(ones(5, 2, 3), lengths=[-1, 1]), RuntimeError, "length -1"),
    (lambda: nn.GRU(3, 4)(ones(5, 2, 3), lengths=[1]), RuntimeError, "1 entries"),
    (lambda: nn.GRU(3, 4)(ones(5, 2, 3), lengths=[1.5, 1]), RuntimeError, "integers"),
    (lambda: with_weight(nn.GRU(3, 4), "weight_hh_l0", ones(2, 2))(ones(5, 2, 3)), RuntimeError, "weight_hh"),
    (lambda: nn.RNN(3, 4)(PackedSequence(ones(3, 3), tensor([1, 2]))), RuntimeError, "never rise"),
    (lambda: nn.RNN(3, 4)(PackedSequence(ones(3, 3), tensor([2, 1]), tensor([0, 9]))), RuntimeError, "permutation"),
    (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "gelu"),
    (lambda: nn.LSTM(3, 4, proj_size=4), ValueError, "proj_size"),
    (lambda: pack_padded_sequence(ones(3, 3, 1), [1, 3, 2]), RuntimeError, "enforce_sorted"),
    (lambda: pad_packed_sequence(pack_padded_sequence(ones(3, 1), [3]), total_length=2), ValueError, "total_length"),
    (lambda: nn.SoftmaxTree(3, [1, 2]), TypeError, "pydl.Tree"),
    (lambda: tree_layer()(ones(2, 4), tensor([0, 1])), RuntimeError, r"must be \(\.\.\., 3\)"),
    (lambda: tree_layer()(ones(2, 3), tensor([0])), RuntimeError, "`target` has shape"),
    (lambda: tree_layer()(ones(2, 3), ones(2)), RuntimeError, "integers"),
    (lambda: with_weight(tree_layer(), "weight", ones(2, 3)).log_prob(ones(1, 3)), RuntimeError, "the tree needs"),
    (lambda: tree_layer().topk(ones(1, 3), 0), ValueError, "at least 1"),
    (lambda: tree_layer().sample(ones(1, 3), temperature=-1), ValueError, "temperature"),
    *((lambda t=t: tree_layer().sample(ones(1, 3) * np.nan, t), RuntimeError, "NaN") for t in (0, 0.5, 1)),
]


@pytest.mark.parametrize(("mistake", "built_in", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistake(mistake, built_in, message):
    with pytest.raises(pydl.PydlError, match=message) as caught:
        mistake()
    assert isinstance(caught.value, built_in)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("target", [-4, 4, 2**62])
def test_a_target_out_of_range(target, reduction):
    for loss, width in ((F.cross_entropy, 4), (tree_layer().loss, 3)):
        with pytest.raises(IndexError, match=f"target {target} "):
            loss(ones(2, width), tensor([0, target]), reduction=reduction)
