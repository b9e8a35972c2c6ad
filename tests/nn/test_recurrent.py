import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence, pad_sequence
from support.checks import assert_close, assert_matches_twin
from support.modules import fill_weights, use_weights, weights_of
from support.recurrent import CELLS, new_layer, run_layer, state_parts

each_cell = pytest.mark.parametrize("cell", CELLS)


def counting_cell():
    """h' = relu(x + h / 2 + 1)."""
    layer = nn.RNN(1, 1, nonlinearity="relu", batch_first=True)
    return fill_weights(layer, weight_ih=1, weight_hh=0.5, bias_ih=0.25, bias_hh=0.75)


def by_lengths(layer, x, state, lengths):
    return run_layer(layer, x, state, lengths=lengths)


def by_packing(layer, x, state, lengths):
    packed = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
    output, *final = run_layer(layer, packed, state)
    padded, returned_lengths = pad_packed_sequence(
        output, layer.batch_first, total_length=x.size(int(layer.batch_first))
    )
    assert returned_lengths.tolist() == lengths
    return [padded, *final]


each_way = pytest.mark.parametrize("run", [by_lengths, by_packing])


@each_way
def test_an_empty_row_keeps_its_state_and_adds_no_gradient(run):
    layer, alone = counting_cell(), counting_cell()
    output, final = run(layer, pydl.Tensor([[[1], [2]], [[np.nan], [np.nan]]]), [pydl.Tensor([[[0], [7]]])], [2, 0])
    assert (output.squeeze().tolist(), final.squeeze().tolist()) == ([[2, 4], [0, 0]], [4, 7])
    (output.sum() + final.sum()).backward()
    sum(part.sum() for part in alone(pydl.Tensor([[[1], [2]]]))).backward()
    assert [p.grad.tolist() for p in layer.parameters()] == [p.grad.tolist() for p in alone.parameters()]


@each_way
def test_all_rows_empty(run):
    layer = counting_cell()
    output, final = run(layer, pydl.ones(2, 3, 1), [pydl.Tensor([[[5], [7]]])], [0, 0])
    final.sum().backward()
    assert (output.squeeze().tolist(), final.squeeze().tolist()) == ([[0] * 3] * 2, [5, 7])
    assert [parameter.grad.item() for parameter in layer.parameters()] == [0] * 4


@each_way
def test_unsorted_lengths(run):
    x = pydl.Tensor([[1, 9, 9], [1, 2, 3], [1, 2, 9]]).unsqueeze(2)
    assert run(counting_cell(), x, None, [1, 3, 2])[1].squeeze().tolist() == [2, 6, 4]


def test_a_strided_input():
    assert counting_cell()(pydl.Tensor([1, 9, 2, 9, 3, 9])[::2, None])[0].squeeze().tolist() == [2, 4, 6]


@each_way
@each_cell
def test_a_batch_equals_its_rows_run_alone(cell, run):
    layer, lengths = new_layer(cell, 3, 5, 2, bidirectional=True), [1, 4, 0, 2]
    x, state = pydl.randn(4, 4, 3), [pydl.randn(4, 4, 5) for _ in range(state_parts(cell))]
    output, *final = run(layer, x, state, lengths)
    for row, length in enumerate(lengths):
        alone, *alone_final = run_layer(layer, x[:length, row], [part[:, row] for part in state])
        assert_close(output[:length, row], alone)
        assert not output[length:, row].any()
        assert_close(pydl.stack(final)[:, :, row], pydl.stack(alone_final))


def test_views_give_what_contiguous_copies_give():
    layer = nn.LSTM(3, 5, 2, bidirectional=True)

    def results(prepare):
        pydl.manual_seed(1)
        layer.zero_grad()
        x, h, c = (pydl.randn(shape, requires_grad=True) for shape in ((3, 6, 3), (4, 4, 5), (4, 4, 5)))
        output, _ = layer(prepare(x.transpose(0, 1)), (prepare(h[:, :3]), prepare(c[:, :3])))
        output.backward(prepare(pydl.randn(10).expand(6, 3, 10)))
        return [output, *(leaf.grad for leaf in (x, h, c, *layer.parameters()))]

    for strided, copied in zip(results(lambda x: x), results(pydl.clone), strict=True):
        assert_close(strided, copied)


@each_cell
@pytest.mark.parametrize("used", [0, 1, -1])
def test_gradients_with_dropout_from_one_result_alone(rng, cell, used):
    layer = new_layer(cell, 3, 4, 3, dropout=0.4, bidirectional=True)

    def function(x, *weights):
        pydl.manual_seed(2)
        return run_layer(use_weights(layer, weights), x, lengths=[2, 3])[used]

    def on_arrays(*arrays):
        return function(*map(pydl.from_numpy, arrays)).numpy()

    assert_matches_twin(function, on_arrays, rng.standard_normal((3, 2, 3)), *weights_of(layer))


def test_dropout_acts_between_layers_and_only_in_training():
    layer, x = nn.GRU(3, 4, 2, dropout=0.5), pydl.randn(5, 2, 3)
    (output, trained), (_, evaluated) = layer(x), layer.eval()(x)
    assert trained[0].equal(evaluated[0])
    assert not trained[1].allclose(evaluated[1])
    assert output.all()
    assert layer(x)[1].equal(evaluated)


def test_a_whole_stack_is_one_node():
    output, (h, c) = nn.LSTM(2, 3, 4, bidirectional=True)(pydl.ones(50, 2, 2))
    assert output.grad_fn is h.grad_fn is c.grad_fn
    assert output.grad_fn.name == "lstm"


def test_packing_and_padding():
    sequences = [pydl.tensor([1]), pydl.tensor([2, 3, 4]), pydl.tensor([5, 6])]
    packed = pack_sequence(sequences, enforce_sorted=False)
    assert [part.tolist() for part in packed] == [[2, 5, 1, 3, 6, 4], [3, 2, 1], [1, 2, 0], [2, 0, 1]]
    padded = [[1, -1, -1], [2, 3, 4], [5, 6, -1]]
    assert pad_packed_sequence(packed, True, -1)[0].tolist() == pad_sequence(sequences, True, -1).tolist() == padded
    assert pad_sequence(sequences, padding_value=-1).t().tolist() == padded
