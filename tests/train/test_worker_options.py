"""What `workers` checks and works out before it needs Ray."""

import sys

import numpy as np
import pytest

from pydl import TrainerConfig
from pydl.errors import ArgumentError, MissingExtraError
from pydl.tasks._text.batches import split_texts
from pydl.train._cluster.parts import cut
from pydl.train._cluster.sums import Rows, add_rows
from support.training import batches_of, new_trainer


@pytest.mark.parametrize(
    "options",
    [{"workers": 0}, {"address": "auto"}, {"sync_every": 2}, {"workers": 2, "min_workers": 3}]
    + [{"workers": 2, "address": address} for address in ("local", "", "ray://127.0.0.1:10001")],
)
def test_bad_options(options):
    with pytest.raises(ArgumentError, match=list(options)[-1]):
        TrainerConfig(options)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(MissingExtraError, match="`cluster` extra"):
        new_trainer(workers=2).run(batches_of([1]))


@pytest.mark.parametrize(("count", "sizes"), [(1, [8]), (3, [2, 2, 4]), (20, [1] * 8)])
def test_a_function_that_halves_is_used_again_and_again(count, sizes):
    config = TrainerConfig(split_batch=lambda batch: [(half,) for half in np.array_split(batch[0], 2)])
    pieces, found = cut((np.arange(8),), count, config)
    assert (found, np.concatenate([piece[0] for piece in pieces]).tolist()) == (sizes, list(range(8)))


def test_texts_are_shared_by_their_tokens():
    lengths = np.array([1, 6, 0, 2, 1])
    batch, config = (np.arange(5), lengths, np.repeat(np.arange(5), lengths)), TrainerConfig(split_batch=split_texts)
    pieces = [[each.tolist() for each in piece] for piece in cut(batch, 2, config).pieces]
    assert pieces == [[[1, 2], [6, 0], [1] * 6], [[0, 3, 4], [1, 2, 1], [0, 3, 3, 4]]]
    assert cut(batch, 7, config).sizes == [1] * 5


def test_rows_add_up_with_rows_and_with_whole_tensors():
    first, second = Rows(np.array([1, 3]), np.array([1.0, 2.0])), Rows(np.array([0, 3]), np.array([4.0, 8.0]))
    assert [each.tolist() for each in add_rows([first, second])] == [[0, 1, 3], [4, 1, 10]]
    assert add_rows([first, Rows(None, np.ones(4)), second]).values.tolist() == [5, 2, 1, 11]
    assert add_rows([Rows(np.zeros(0, np.int64), np.zeros((0, 2)))] * 2).values.shape == (0, 2)
