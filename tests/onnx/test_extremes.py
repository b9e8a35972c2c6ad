"""A graph keeps pydl's tails, huge values and masks, where a runtime's own nodes would lose them."""

import numpy as np
import pytest
from scipy import special

import pydl
from pydl.nn import functional as F
from support import extremes
from support.checks import assert_close
from support.graphs import Wrapped, session_for

pytestmark = pytest.mark.onnx

TAILS = {
    "sigmoid": (lambda x: x.sigmoid(), special.expit),
    "its logarithm": (lambda x: x.sigmoid().log().clamp(max=-1), lambda x: special.log_expit(x).clip(max=-1)),
    "logsigmoid": (lambda x: F.logsigmoid(x), special.log_expit),
    "silu": (lambda x: F.silu(x), lambda x: x * special.expit(x)),
    "gelu": (lambda x: F.gelu(x / 9, "tanh"), lambda x: x / 9 * special.expit(1.595769 * (x / 9 + x**3 / 16303.25))),
    "bce": (
        lambda x: F.binary_cross_entropy_with_logits(x, pydl.ones_like(x), reduction="none"),
        lambda x: -special.log_expit(x),
    ),
}


def in_a_graph(function, *arrays):
    session = session_for(pydl.onnx.export(Wrapped(function), tuple(map(pydl.tensor, arrays))))
    return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), arrays, strict=True)})[0]


@pytest.mark.parametrize("name", TAILS)
def test_tails(name):
    (function, twin), x = TAILS[name], np.linspace(-80, 80, 161, dtype=np.float32)
    np.testing.assert_allclose(in_a_graph(function, x), twin(x.astype(float)), 1e-4)


@pytest.mark.parametrize("spread", [1e19, 1e35])
@pytest.mark.parametrize("name", extremes.BOUNDED | extremes.COSINES)
def test_huge_values(rng, name, spread):
    (function, twin), x = (extremes.BOUNDED | extremes.COSINES)[name], extremes.huge_values(rng, spread, 0)
    assert_close(in_a_graph(function, x), twin(x.astype(float)))


@pytest.mark.parametrize("name", extremes.INFINITE_LOGITS)
def test_infinite_logits(name):
    loss, x, value, _ = extremes.INFINITE_LOGITS[name]
    np.testing.assert_allclose(in_a_graph(loss, np.array(x, np.float32)), value, 1e-6, 1e-7)


@pytest.mark.parametrize("masking", ["causal", "bool", "float"])
def test_nothing_that_a_mask_hides_reaches_a_query(rng, masking):
    visible = pydl.ones(6, 6).tril()
    mask = {"causal": None, "bool": visible.bool(), "float": visible.log()}[masking]

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, mask, is_causal=mask is None)

    x = rng.standard_normal((2, 6, 4), np.float32)
    clean = in_a_graph(attend, x)
    for poison in extremes.POISONS:
        x[:, 4:] = poison
        found = in_a_graph(attend, x)
        np.testing.assert_array_equal(found[:, :4], clean[:, :4])
    assert np.isnan(found[:, 4:]).all()
