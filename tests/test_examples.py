"""The example scripts learn, and give PyTorch's losses from the same weights once their imports are changed."""

from pathlib import Path

import numpy as np
import pytest

SCRIPTS = ["shapes_cnn", "blobs_vae", "character_rnn", "small_gpt"]


def loaded(name, library):
    source = (Path(__file__).parents[1] / "examples" / f"{name}.py").read_text(encoding="utf-8")
    namespace = {"__name__": name}
    exec(source.replace("import pydl", f"import {library}").replace("from pydl", f"from {library}"), namespace)
    return namespace


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_learns(name):
    script = loaded(name, "pydl")
    model = script["build_model"]()
    losses = script["train"](model, epochs=2)
    assert np.mean(losses[-5:]) < 0.8 * losses[0]
    if "write" in script:
        assert len(script["write"](model, 40)) >= 40


def test_the_gated_mixture_learns_because_its_gater_does():
    script, errors = loaded("gated_mixture", "pydl"), {}
    for learns in (True, False):
        script["pydl"].manual_seed(0)
        model = script["build_model"]()
        model.gater.requires_grad_(learns)
        errors[learns] = script["train"](model, script["Task"](), steps=500)
    assert errors[True] < 0.4 < 0.6 < errors[False]


@pytest.mark.torch
@pytest.mark.parametrize("name", SCRIPTS)
def test_same_losses_as_torch(torch, name):
    ours, theirs = loaded(name, "pydl"), loaded(name, "torch")
    model, twin = ours["build_model"](), theirs["build_model"]()
    assert isinstance(twin, torch.nn.Module)
    twin.load_state_dict({key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()})
    np.testing.assert_allclose(ours["train"](model, epochs=2), theirs["train"](twin, epochs=2), rtol=1e-3)
