"""What older public programs, and graph networks, ask of modules and of autograd."""

import copy

import numpy as np
import pytest

import pydl
from pydl import errors, nn


def test_every_tensor_is_a_variable_and_volatile_only_warns(lib):
    Variable = lib.autograd.Variable
    with pytest.warns(UserWarning, match="volatile"):
        x = Variable(lib.ones(2), volatile=True)
    assert type(x) is lib.Tensor
    assert [isinstance(each, Variable) for each in (x, lib.nn.Parameter(x), 1.0)] == [True, True, False]
    assert (Variable(x, volatile=False) * Variable(x, True)).requires_grad


def test_recurrent_layers_are_known_by_their_bases(lib):
    layers = [getattr(lib.nn, name)(1, 1) for name in ("LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell")]
    assert [isinstance(each, lib.nn.modules.rnn.RNNBase) for each in layers] == [True] * 3 + [False] * 3
    assert [isinstance(each, lib.nn.RNNCellBase) for each in layers] == [False] * 3 + [True] * 3


@pytest.mark.parametrize("name", ["RNNBase", "RNNCellBase"])
def test_a_base_is_no_layer(name):
    with pytest.raises(errors.UnsupportedError, match="derive from LSTM"):
        getattr(nn, name)(1, 1)


def test_a_plain_tensor_can_stand_in_for_a_recurrent_weight(lib):
    layer = lib.nn.RNN(1, 1, bias=False, nonlinearity="relu")
    lib.nn.init.ones_(layer.weight_ih_l0)
    del layer._parameters["weight_hh_l0"]
    raw = lib.ones(1, 1, requires_grad=True)
    layer.weight_hh_l0 = 3 * raw
    layer(lib.full((2, 1), 2.0))[0].sum().backward()
    assert raw.grad.item() == 6


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
@pytest.mark.parametrize("inplace", [False, True])
def test_backward_hooks_of_guided_backpropagation_and_class_activation_maps(lib, inplace):
    model, seen = lib.nn.Sequential(lib.nn.Conv1d(1, 1, 1, bias=False), lib.nn.ReLU(inplace)), []
    lib.nn.init.constant_(model[0].weight, 2)
    model[0].register_backward_hook(lambda module, grad_input, grad_output: seen.append(grad_output[0].tolist()))
    handle = model[1].register_backward_hook(lambda module, grad_input, grad_output: (grad_input[0].clamp(min=0),))
    x, upstream = lib.tensor([[[1.0, 2, -3]]], requires_grad=True), lib.tensor([[[1.0, -1, 1]]])
    assert lib.autograd.grad(model(x), x, upstream)[0].tolist() == [[[2, 0, 0]]]
    handle.remove()
    model(x).backward(upstream)
    assert seen == [[[[1, 0, 0]]], [[[1, -1, 0]]]]


def test_converting_batch_norms_keeps_their_state_and_results(lib):
    inner = lib.nn.Sequential(lib.nn.BatchNorm1d(2, 0.5, None, affine=False).eval())
    model, x = lib.nn.Sequential(lib.nn.BatchNorm1d(2), inner), lib.randn(4, 2)
    model(x)
    before, weight = copy.deepcopy(model), model[0].weight
    assert lib.nn.SyncBatchNorm.convert_sync_batchnorm(model) is model
    assert type(model[0]) is type(inner[0]) is lib.nn.SyncBatchNorm
    assert model[0].weight is weight
    lib.testing.assert_close(model(x), before(x))
    lib.testing.assert_close(model.state_dict(), before.state_dict())


def test_the_default_device_is_the_cpu(lib):
    lib.set_default_device("cpu")
    try:
        assert lib.get_default_device() == lib.zeros(1).device == lib.device("cpu")
    finally:
        lib.set_default_device(None)
    with pytest.raises(errors.UnsupportedError, match="device="):
        pydl.set_default_device("cuda")


def graph_layer(lib, rows, persistent=True):
    class Layer(lib.nn.Linear):
        def forward(self, x):
            return lib.sparse.mm(self.adjacency, super().forward(x))

    layer = Layer(1, 1)
    layer.register_buffer("adjacency", lib.tensor(rows).to_sparse(), persistent)
    return layer


def test_a_sparse_buffer_is_converted_copied_and_loaded(lib):
    source, target = graph_layer(lib, [[0.0, 2], [3, 0]]), graph_layer(lib, [[0.0, 5], [7, 0]]).double()
    target.load_state_dict(source.state_dict())
    source.adjacency._values().zero_()
    assert target.adjacency.dtype is lib.float64
    assert copy.deepcopy(target).adjacency.to_dense().tolist() == [[0, 2], [3, 0]]
    target.adjacency = lib.ones(2, 2, dtype=lib.int64).to_sparse()
    assert [each.dtype for each in target.float().buffers()] == [lib.int64]


def test_a_sparse_buffer_takes_only_its_like_and_is_not_saved(tmp_path):
    layer = graph_layer(pydl, [[0.0, 2], [3, 0]])
    for wrong, error in (pydl.eye(2), errors.DTypeError), (pydl.eye(3).to_sparse(), errors.ShapeError):
        with pytest.raises(error, match="adjacency"):
            layer.load_state_dict(layer.state_dict() | {"adjacency": wrong})
    with pytest.raises(errors.DTypeError, match="`adjacency` is a SparseTensor"):
        pydl.save(layer.state_dict(), tmp_path / "layer.pt")
    assert layer.share_memory().adjacency.values().is_shared()


@pytest.mark.parametrize("persistent", [False, True])
def test_the_trainer_takes_a_sparse_buffer(persistent, tmp_path):
    layer, x = graph_layer(pydl, [[0.0, 2], [3, 0]], persistent), pydl.tensor([[1.0], [2]])
    dense = nn.Linear(1, 1)
    dense.load_state_dict(layer.state_dict(), strict=False)
    losses = []
    for model, matrix in (layer, pydl.eye(2)), (dense, layer.adjacency.to_dense()):
        folder = None if persistent else tmp_path / str(len(losses))
        config = pydl.TrainerConfig(learning_rate=0.01, max_epochs=2, checkpoint_dir=folder)
        trainer = pydl.Trainer(model, lambda model, x, m=matrix: (m @ model(x)).square().mean(), config)
        losses.append([row["valid_loss"] for row in trainer.run([(x,)], [(x,)])])
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert "Layer" in str(pydl.summary(layer, x))


def test_workers_refuse_what_they_would_not_keep_in_step(monkeypatch):
    monkeypatch.setattr("pydl.train._cluster.executor.import_ray", lambda: None)
    for model, name in (nn.SyncBatchNorm(1), "SyncBatchNorm"), (graph_layer(pydl, [[1.0]]), "sparse buffer"):
        with pytest.raises(errors.UnsupportedError, match=name):
            pydl.Trainer(model, lambda model, x: model(x).sum(), pydl.TrainerConfig(workers=2)).run(
                [(pydl.ones(2, 1),)]
            )


def sparse_product(lib):
    class Product(lib.autograd.Function):
        @staticmethod
        def forward(ctx, values, dense):
            matrix = lib.sparse_coo_tensor([[0, 1], [1, 0]], values, (2, 2), check_invariants=True)
            ctx.save_for_backward(matrix, dense)
            return matrix @ dense

        @staticmethod
        def backward(ctx, grad):
            matrix, dense = ctx.saved_tensors
            return (grad @ dense.t())[tuple(matrix._indices())], matrix.t() @ grad

    return Product.apply


def test_a_function_saves_a_sparse_tensor(lib):
    values, dense = lib.tensor([2.0, 3], requires_grad=True), lib.tensor([[5.0], [7]], requires_grad=True)
    sparse_product(lib)(values, dense).sum().backward()
    assert (values.grad.tolist(), dense.grad.tolist()) == ([7, 5], [[3], [2]])


def test_a_function_gives_no_wrong_gradient_for_a_sparse_tensor():
    values, dense = pydl.ones(2), pydl.ones(2, 1, requires_grad=True)
    result = sparse_product(pydl)(values, dense)
    values.zero_()
    with pytest.raises(errors.AutogradError):
        result.sum().backward()
    with pytest.raises(errors.UnsupportedError, match="Pass its values"):
        sparse_product(pydl)(dense.to_sparse(), dense)
