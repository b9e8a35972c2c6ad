"""Copies of large tensors, which wait in a file."""

import errno
import tempfile

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.io._container.scratch import MOST_KEPT_IN_MEMORY, evict_all, spilled


def refuse(**options):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_a_large_copy_is_exact_and_apart_from_its_strided_source(dtype, has_room, monkeypatch, tmp_path):
    values = np.random.default_rng(0).integers(0, 3, (MOST_KEPT_IN_MEMORY // 2 + 1, 3)).astype(dtype).T
    source = pydl.from_numpy(values.copy(order="K"))
    if not has_room:
        monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    copy = spilled({"values": source, "parts": [source[0, :5], source[1]], "count": 3}, tmp_path)
    source.zero_()
    evict_all(copy)
    assert (copy["values"].numpy().dtype, copy["count"], list(tmp_path.iterdir())) == (dtype, 3, [])
    for found, expected in zip([copy["values"], *copy["parts"]], [values, values[0, :5], values[1]], strict=True):
        assert np.array_equal(found.numpy(), expected)


def test_a_large_model_resumes_and_ends_with_its_best_weights(tmp_path):
    def trained(*epoch_counts, **options):
        for epochs in epoch_counts:
            model = nn.Embedding.from_pretrained(pydl.zeros(MOST_KEPT_IN_MEMORY // 4 + 1, 1), freeze=False)
            options |= {"method": "sgd", "learning_rate": 1, "max_epochs": epochs, "progress": False}
            trainer = pydl.Trainer(model, lambda model, ids, goal: (model(ids) - goal).abs().sum(), options)
            trainer.run([(pydl.tensor([7]), pydl.tensor([9.0]))], [(pydl.tensor([7]), pydl.tensor([3.0]))])
        return model.weight.detach().numpy()

    for weight in (trained(5), trained(2, 4, 5, checkpoint_dir=tmp_path)):  # Each epoch moves one weight by 1.
        assert np.flatnonzero(weight).tolist() == [7]
        assert weight[7] == 3
