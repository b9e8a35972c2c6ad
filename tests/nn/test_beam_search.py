"""Beam search, against trying every continuation."""

import itertools

import numpy as np
import pytest

import pydl
from pydl import errors, nn
from pydl.nn.utils import beam_search
from support.checks import assert_close

END, CLASSES = 0, 4


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm, self.output = nn.Embedding(CLASSES, 5), nn.LSTM(5, 6, 2), nn.Linear(6, CLASSES)
        nn.init.normal_(self.output.weight, std=4)
        self.calls = 0

    def forward(self, tokens, state):
        self.calls += 1
        features, state = self.lstm(self.embedding(tokens)[None], state)
        return self.output(features[0]).log_softmax(1), state

    def score(self, tokens, state):
        features = self.lstm(self.embedding(pydl.tensor(tokens[:-1])), state)[0]
        return self.output(features).log_softmax(1)[range(len(features)), list(tokens[1:])].sum().item()


def first_state(batch):
    return pydl.randn(2, batch, 6), pydl.randn(2, batch, 6)


def unpadded(tokens):
    return (*tokens[: tokens.index(END) + 1],) if END in tokens else (*tokens,)


@pytest.mark.parametrize("penalty", [0, 1])
def test_wide_beams_find_every_continuation_in_order(penalty):
    writer, state, starts = Writer(), first_state(2), [1, 3]
    tokens, scores = beam_search(writer, state, pydl.tensor(starts), END, 45, 3, length_penalty=penalty)
    everything = {unpadded(each) for each in itertools.product(range(CLASSES), repeat=3)}
    for n, start in enumerate(starts):
        own = tuple(part[:, n] for part in state)
        exact = {each: writer.score((start, *each), own) / len(each) ** penalty for each in everything}
        ranked = sorted(exact, key=exact.get, reverse=True)
        assert [unpadded(row) for row in tokens[n].tolist()] == ranked + [(END,)] * 5
        assert_close(scores[n], [*map(exact.get, ranked), *[-np.inf] * 5])


def test_one_beam_is_greedy_and_stops_early():
    writer, state = Writer(), first_state(5)
    writer.output.bias.detach()[END] += 2
    tokens, own, written = pydl.full((5,), 2), state, []
    for _ in range(30):
        log_probs, own = writer(tokens, own)
        written.append(tokens := log_probs.argmax(1))
    expected, writer.calls = [unpadded(row) for row in pydl.stack(written, 1).tolist()], 0
    assert [unpadded(row) for (row,) in beam_search(writer, state, 2, END, 1, 30).tokens.tolist()] == expected
    assert writer.calls == max(map(len, expected))


def test_narrow_beams_have_true_scores_and_ignore_the_rest_of_the_batch():
    writer, state = Writer(), first_state(4)
    tokens, scores = beam_search(writer, state, 1, END, 3, 12)
    assert not scores.requires_grad
    for n in range(4):
        found, own = [unpadded(row) for row in tokens[n].tolist()], tuple(part[:, n] for part in state)
        alone = beam_search(writer, tuple(part[:, None] for part in own), 1, END, 3, 12).tokens[0]
        assert [unpadded(row) for row in alone.tolist()] == found
        assert len(set(found)) == 3
        assert_close(scores[n], sorted((writer.score((1, *each), own) for each in found), reverse=True))


def test_it_finds_what_greedy_search_misses_with_no_state():
    table = pydl.tensor([[1, 0, 0, 0], [0, 0, 0.6, 0.4], [0.5, 0.25, 0, 0.25], [1, 0, 0, 0]]).log()
    tokens, scores = beam_search(lambda tokens, state: (table[tokens], state), None, 1, END, beams=2)
    assert tokens.tolist() == [[[3, 0], [2, 0]]]
    assert_close(scores.exp(), [[0.4, 0.3]])


def test_each_part_of_the_state_may_have_its_own_dimension():
    """It copies its source, and the state says how far it has come."""
    source = pydl.tensor([[2, 1, 3, 0], [3, 0, 0, 0]])

    def step(tokens, state):
        memory, (place, bonus) = state["memory"], state["rest"]
        logits = memory[pydl.arange(len(tokens)), place.clamp(max=3)] * bonus[0]
        return logits.log_softmax(1), {"memory": memory, "rest": (place + 1, bonus)}

    state = {"memory": pydl.eye(CLASSES)[source], "rest": (pydl.zeros(2).long(), pydl.tensor([9.0]))}
    assert beam_search(step, state, 1, END, state_dim={"memory": 0, "rest": (0, None)}).tokens[:, 0, :4].equal(source)
    with pytest.raises(errors.ShapeError, match=r"shape \(2,\), but it needs 4 rows .* Set `state_dim`"):
        beam_search(step, state, 1, END)


def test_an_empty_batch():
    assert beam_search(Writer(), first_state(0), 1, END).scores.shape == (0, 5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"beams": 0}, errors.ArgumentError, "`beams` must be from 1"),
        ({"max_length": 0}, errors.ArgumentError, "`max_length` must be at least 1"),
        ({"end": 4}, errors.IndexRangeError, "`end` holds 4"),
        ({"start": "a"}, errors.DTypeError, "`start` must be"),
        ({"length_penalty": -1}, errors.ArgumentError, "`length_penalty` must be"),
        ({"state": np.zeros((1, 2))}, errors.DTypeError, "NumPy array"),
        ({"state_dim": (0, 1)}, errors.ArgumentError, "does not have the parts"),
        ({"step": lambda tokens, state: pydl.zeros(5, 4)}, errors.DTypeError, r"must return \(log_probs, state\)"),
        ({"step": lambda tokens, state: (pydl.zeros(1, 5, 4), state)}, errors.ShapeError, r"of \(5, classes\)"),
        ({"step": lambda tokens, state: (pydl.zeros(5, 4) / 0, state)}, errors.ArgumentError, "NaN"),
    ],
)
def test_mistakes(change, error, message):
    with pytest.raises(error, match=f"beam_search: .*{message}"):
        beam_search(**{"step": Writer(), "state": None, "start": 1, "end": END} | change)
