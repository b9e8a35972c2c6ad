import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.nn.functional import scaled_dot_product_attention as attend
from support.checks import assert_close


@pytest.mark.parametrize("add_bias_kv", [False, True])
def test_is_causal_needs_no_mask(add_bias_kv):
    layer, x = nn.MultiheadAttention(4, 2, add_bias_kv=add_bias_kv), pydl.randn(5, 3, 4)
    masked = layer(x, x, x, attn_mask=nn.Transformer.generate_square_subsequent_mask(5))
    for got, expected in zip(layer(x, x, x, is_causal=True), masked, strict=True):
        assert_close(got, expected)


def test_a_mask_that_is_nearly_causal_is_obeyed():
    encoder, x = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0), 1), pydl.randn(5, 3, 4)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    mask[1, 4] = 0
    assert_close(encoder(x, mask), encoder.layers[0](x, mask))


def test_a_sequence_of_nothing_but_padding_gives_no_nan():
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), pydl.randn(2, 3, 4)
    result, weights = layer(x, x, x, key_padding_mask=pydl.tensor([[False] * 3, [True] * 3]))
    result.sum().backward()
    assert_close(weights.sum(-1), [[1] * 3, [0] * 3])
    assert all(np.isfinite(parameter.grad.numpy()).all() for parameter in layer.parameters())


def test_dropout_acts_in_training_only():
    layer, x = nn.MultiheadAttention(4, 1, dropout=0.5), pydl.randn(20, 4)
    dropped, whole = (layer.train(mode)(x, x, x)[1].numpy(force=True) for mode in (True, False))
    assert 0.4 < (dropped == 0).mean() < 0.6
    assert_close(dropped, np.where(dropped == 0, 0, 2 * whole))


def test_heads_cut_from_one_matrix_join_without_a_copy():
    heads = pydl.randn(2, 5, 3, 4).transpose(1, 2)
    assert attend(heads, heads, heads).transpose(1, 2).is_contiguous()


@pytest.mark.torch
def test_first_weights_have_the_spread_of_torchs(torch):
    torch.manual_seed(0)
    for build in (
        lambda nn: nn.MultiheadAttention(512, 2, add_bias_kv=True, kdim=9),
        lambda nn: nn.TransformerDecoderLayer(256, 2, 300),
        lambda nn: nn.Transformer(256, 2, 1, 1, 300, batch_first=True),
    ):
        theirs = build(torch.nn).state_dict()
        for name, ours in build(nn).state_dict().items():
            assert np.mean(ours.numpy() ** 2) == pytest.approx(np.mean(theirs[name].numpy() ** 2), rel=0.3), name


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: attend(x, x[..., :3], x), "they must be"),
        (lambda x: attend(x, x, x[:, :2]), "they must be"),
        (lambda x: attend(x, x.double(), x), "`key` is float64"),
        (lambda x: attend(x, x, x, pydl.ones(3, 4)), "does not broadcast"),
        (lambda x: attend(x, x, x, pydl.ones(3, 3).long()), "bool or floating"),
        (lambda x: attend(x, x, x, dropout_p=2), "between 0 and 1"),
        (lambda x: attend(x[:1], x, x, enable_gqa=True), "must divide"),
        (lambda x: nn.MultiheadAttention(4, 3), "must divide"),
        (lambda x: nn.MultiheadAttention(4, 2)(x, x[:, :1], x[:, :1]), r"must be \(L, batch, 4\)"),
        (lambda x: nn.MultiheadAttention(4, 2)(x, x, x, pydl.zeros(2, 3)), r"the inputs need \(3, 2\)"),
        (lambda x: nn.TransformerEncoderLayer(4, 2, activation="swish"), "`activation` must be"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(pydl.PydlError, match=message):
        call(pydl.ones(2, 3, 4))
