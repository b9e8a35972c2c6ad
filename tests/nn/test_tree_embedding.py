import copy
import pickle

import numpy as np
import pytest

import pydl
from pydl import Tree, nn
from reference.tree import path_sums
from support.checks import assert_close
from support.modules import fill_weights
from support.trees import TREES, Tied, shape_of, zipf


def assert_tied(model):
    ids, weight = model.output.tree.classes, model.output.weight.detach().numpy()
    vectors = model.embedding(pydl.tensor(ids))
    assert vectors.dtype == model.output.weight.dtype
    assert_close(vectors, path_sums(*shape_of(model.output), ids, weight))


@pytest.mark.parametrize("name", TREES)
def test_a_vector_is_the_sum_of_its_path(name):
    assert_tied(Tied(5, TREES[name]()))


def test_inner_nodes_and_padding():
    model = fill_weights(Tied(1, TREES["hierarchy"](), ignore_index=9), output=1)
    vectors = model.embedding(pydl.tensor([[24, 8], [9, 30]]))
    assert vectors.tolist() == [[[3], [2]], [[0], [1]]]
    vectors.sum().backward()
    grad = model.output.weight.grad
    assert model.output.node_ids[1:][grad.indices()[0]].tolist() == [30, 2, 8, 24]
    assert grad.values().tolist() == [[1], [2], [2], [1]]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 1, 3)])
def test_ids_of_any_shape(shape):
    vectors = Tied(3, TREES["flat"]()).embedding(pydl.zeros(shape, dtype=pydl.int64))
    assert vectors.shape == (*shape, 3)
    vectors.sum().backward()


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("name", ["clustered", "huffman"])
def test_the_weight_gets_both_gradients(name, sparse, rng):
    model = Tied(6, TREES[name](), sparse=sparse).double()
    ids, targets = (pydl.tensor(rng.choice(model.output.tree.classes, 40)) for _ in range(2))
    model(ids, targets).backward()
    grad = model.output.weight.grad
    assert grad.is_sparse == sparse
    if sparse:
        assert (np.diff(grad.indices()[0].numpy()) > 0).all()
        grad = grad.to_dense()
    model.zero_grad()
    paths = pydl.tensor(path_sums(*shape_of(model.output), ids.numpy(), np.eye(len(model.output.weight))))
    log_probs = model.output.log_prob((paths @ model.output.weight).tanh())
    nn.functional.nll_loss(log_probs, targets).backward()
    assert_close(grad, model.output.weight.grad)


def test_the_weights_are_trained_and_saved_once():
    model = Tied(3, TREES["huffman"]())
    assert list(model.state_dict()) == [f"output.{name}" for name in model.output.state_dict()]
    assert [name for name, _ in model.named_parameters(remove_duplicate=False)] == ["output.weight", "output.bias"]
    assert model.embedding.weight is model.output.weight


@pytest.mark.parametrize("assign", [False, True])
def test_it_follows_a_loaded_tree(assign):
    saved, model = Tied(3, Tree.huffman(zipf(9))), Tied(3, Tree.from_counts(zipf(9)))
    model.load_state_dict(saved.state_dict(), assign=assign)
    assert model.embedding(pydl.arange(9)).equal(saved.embedding(pydl.arange(9)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_tied_to_its_own_tree(duplicate):
    model = Tied(3, TREES["huffman"]())
    twin = duplicate(model)
    assert twin.embedding.output is twin.output is not model.output
    assert_tied(twin)


def test_it_follows_a_conversion_and_another_output():
    model = Tied(3, TREES["huffman"]())
    assert_tied(model.double())
    assert model.embedding.float()(pydl.tensor(1)).dtype == pydl.float32
    model.embedding.output = model.output = nn.SoftmaxTree(2, TREES["flat"]())
    assert_tied(model)
    assert not model.embedding.state_dict()


def test_max_norm_limits_the_rows_that_are_read():
    model = fill_weights(Tied(4, TREES["hierarchy"](), max_norm=1), output=3)
    assert_close(model.embedding(pydl.tensor(24)), [1.5] * 4)
    assert (model.output.weight[:, 0] < 1).sum() == 3


def test_errors_name_the_cause():
    with pytest.raises(TypeError, match=r"must be a SoftmaxTree, not .*Linear"):
        nn.TreeEmbedding(nn.Linear(2, 2))
    embedding = Tied(2, TREES["flat"]()).embedding
    with pytest.raises(IndexError, match="TreeEmbedding: the id 37 is not in the tree"):
        embedding(pydl.tensor([37]))
    with pytest.raises(TypeError, match="must hold integers"):
        embedding(pydl.zeros(2))
