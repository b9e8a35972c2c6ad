"""The example scripts learn, and give PyTorch's losses from the same weights once their imports are changed."""

import lzma
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPTS = ["shapes_cnn", "blobs_vae", "gradient_penalty", "character_rnn", "small_gpt"]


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


def run_next_item(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["next_item.py", *map(str, arguments)])
    loaded("next_item", "pydl")["main"]()


@pytest.mark.parametrize("is_predictable", [True, False])
def test_the_recommender_finds_tastes_and_never_sees_the_test_items(is_predictable, tmp_path, rng, monkeypatch, capsys):
    """Each user picks from one of 100 sets of 10 items. An unpredictable last item is from another set."""
    users = [10 * rng.integers(100) + rng.permutation(10)[: rng.integers(3, 9)] for _ in range(800)]
    for items in () if is_predictable else users:
        items[-1] = (items[-1] + rng.integers(10, 990)) % 1000
    text = "".join(" ".join(f"item{item}" for item in items) + "\n" for items in users)
    (tmp_path / "users.txt.xz").write_bytes(lzma.compress(f"{text}\ntoo short\n".encode()))
    run_next_item(monkeypatch, tmp_path / "users.txt.xz", "--refit", "--trees", 2, "--epochs", 4)
    first, *lines = capsys.readouterr().out.splitlines()
    validation, *tests = (float(line.split()[-1]) for line in lines)
    assert first.startswith("800 users")
    assert validation > 0.6
    assert [rate > 0.6 if is_predictable else rate < 0.03 for rate in tests] == [True, True]


def test_the_recommender_leaves_out_what_a_user_has_had():
    script, histories = loaded("next_item", "pydl"), [np.arange(70), np.array([75, 3])]
    advice = script["recommend"]([script["train"](histories, 80, epochs=1) for _ in range(2)], histories).tolist()
    assert sorted(advice[0]) == list(range(70, 80))
    assert len(set(advice[1]) - {75, 3}) == 10


def test_the_recommender_names_a_file_that_it_cannot_use(tmp_path, monkeypatch, capsys):
    (tmp_path / "users.csv").write_text("1,2,3,4\n")
    with pytest.raises(SystemExit):
        run_next_item(monkeypatch, tmp_path / "users.csv")
    assert "users.csv: no line has four items or more, with spaces" in capsys.readouterr().err


@pytest.mark.parametrize("model", ["ctc", "attention"])
def test_spelling_is_turned_into_sounds(model, tmp_path, rng, monkeypatch, capsys):
    """In this language x has two sounds, h has none, and c is soft before e."""
    words = rng.permutation(sorted({"".join(rng.choice([*"acehtx"], rng.integers(2, 5))) + "o" for _ in range(900)}))
    lines = [f"{word}\t{' '.join(word.replace('ce', 'se').replace('x', 'ks').replace('h', ''))}\n" for word in words]
    (tmp_path / "train.tsv.xz").write_bytes(lzma.compress("".join(lines[40:]).encode()))
    (tmp_path / "test.tsv").write_text("".join(lines[:40]))
    monkeypatch.setattr(sys, "argv", ["g2p.py", str(tmp_path), "--model", model, "--epochs", "8"])
    script = loaded("g2p", "pydl")
    script.update(WIDTH=32, BATCH_SIZE=16)
    script["main"]()
    assert [float(line.split()[-1]) < 0.05 for line in capsys.readouterr().out.splitlines()[-2:]] == [True, True]
    assert script["edit_distance"]("kitten", "sitting") == 3


@pytest.mark.torch
@pytest.mark.parametrize("name", SCRIPTS)
def test_same_losses_as_torch(torch, name):
    ours, theirs = loaded(name, "pydl"), loaded(name, "torch")
    model, twin = ours["build_model"](), theirs["build_model"]()
    assert isinstance(twin, torch.nn.Module)
    twin.load_state_dict({key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()})
    np.testing.assert_allclose(ours["train"](model, epochs=2), theirs["train"](twin, epochs=2), rtol=1e-3)
