"""A checkpoint whose checksum is right but whose fields are not, as after an edit by hand."""

import functools
import math
import operator

import numpy as np
import pytest

import pydl
from pydl.optim.lr_scheduler import CosineAnnealingLR
from pydl.train import LearningRateAnnealer
from pydl.utils.data import DataLoader
from support.training import batches_of, new_trainer


def run(folder, epochs):
    trainer = new_trainer(max_epochs=epochs, checkpoint_dir=folder)
    trainer.add_iter_callback(lambda trainer: trainer.step == 3 and trainer.stop())
    controllers = [CosineAnnealingLR(trainer.optimizer, 5), LearningRateAnnealer()]
    trainer.run(DataLoader([(np.float32(1),)] * 2, shuffle=True), batches_of([0]), None, controllers)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("checkpoint",), 3, "format 3, from a newer pydl"),
        (("epoch",), "1", "`checkpoint.epoch` cannot be '1'"),
        (("guard", "anchor"), {}, "`checkpoint.guard.anchor` has no `average`"),
        (("history", 0, "loss"), "x", "must hold only numbers"),
        (("optimizer", "param_groups", 0, "params"), [math.inf], "not an optimizer's state"),
        (("run", "means", "loss"), [1.0], "means.loss` cannot be"),
        (("run", "carried"), {"(named tuple)": 3}, "`checkpoint.run.carried` cannot be"),
        (("run", "random", "numpy", 1), 10**7, "cannot be at 10000000"),
        (("run", "data", "train", "set", "streams", "numpy", "state", "pos"), 10**7, "cannot be at 10000000"),
        (("run", "data", "train", "set", "lap"), None, "`lap`"),
        (("run", "controllers", "CosineAnnealingLR", "T_max"), 0, "`T_max` cannot be 0"),
        (("run", "controllers", "CosineAnnealingLR", "base_lrs"), [None], "`base_lrs` cannot be"),
        (("run", "controllers", "LearningRateAnnealer", "_halvings"), "x", "`_halvings` cannot be"),
    ],
    ids=str,
)
def test_the_wrong_field_is_named(tmp_path, place, value, message):
    run(tmp_path, 2)
    contents = pydl.load(tmp_path / "checkpoint.safetensors")
    functools.reduce(operator.getitem, place[:-1], contents)[place[-1]] = value
    pydl.save(contents, tmp_path / "checkpoint.safetensors")
    with pytest.raises(pydl.PydlError, match=message):
        run(tmp_path, 2)
