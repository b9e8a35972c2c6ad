"""The trainer's copies of large tensors, which do not come from the buffer cache."""

import errno
import mmap

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.train._nested import LARGEST_CACHED_COPY, copied


def refuse(*arguments):
    raise OSError(errno.ENOMEM, "Cannot allocate memory")


@pytest.mark.parametrize("has_pages", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_a_large_copy_is_exact_and_apart_from_its_strided_source(dtype, has_pages, monkeypatch):
    values = np.random.default_rng(0).integers(0, 3, (LARGEST_CACHED_COPY // 2 + 1, 3)).astype(dtype).T
    source = pydl.from_numpy(values.copy(order="K"))
    if not has_pages:
        monkeypatch.setattr(mmap, "mmap", refuse)
    copy = copied({"values": source})["values"]
    source.zero_()
    assert copy.numpy().dtype == dtype
    assert np.array_equal(copy.numpy(), values)


def test_a_large_model_resumes_and_ends_with_its_best_weights(tmp_path):
    def trained(*epoch_counts, **options):
        for epochs in epoch_counts:
            model = nn.Embedding.from_pretrained(pydl.zeros(LARGEST_CACHED_COPY // 4 + 1, 1), freeze=False)
            options |= {"method": "sgd", "learning_rate": 1, "max_epochs": epochs, "progress": False}
            trainer = pydl.Trainer(model, lambda model, ids, goal: (model(ids) - goal).abs().sum(), options)
            trainer.run([(pydl.tensor([7]), pydl.tensor([9.0]))], [(pydl.tensor([7]), pydl.tensor([3.0]))])
        return model.weight.detach().numpy()

    for weight in (trained(5), trained(2, 5, checkpoint_dir=tmp_path)):  # Each epoch moves one weight by 1.
        assert np.flatnonzero(weight).tolist() == [7]
        assert weight[7] == 3
