import json
import math

import numpy as np
import pytest

import pydl
from pydl import tasks
from pydl.models._context_layer import ContextLayer
from pydl.tasks._lm import recipe
from pydl.tasks._lm.batches import TokenBatches, TrainingBatches, next_word_loss
from pydl.tasks._lm.context_vectors import context_vectors, word_vectors
from pydl.tasks._lm.corpus import Vocabulary
from pydl.tasks._lm.training_text import read_training_text
from support.texts import BEST_PERPLEXITY, SENTENCES, read_corpus, write_text

SMALL = {"hidden": 24, "layers": 1, "dropout": 0, "epochs": 4, "batch_size": 4, "progress": False}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    tasks.train_lm(write_text(folder / "train.txt"), folder, softmax="tree", **SMALL)
    return folder


def metrics_in(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("softmax", "cell"), [("tree", "lstm"), ("full", "lstm"), ("tree", "gru")])
def test_it_learns_the_language_and_keeps_the_best_epoch(tmp_path, softmax, cell):
    train, valid = write_text(tmp_path / "train"), write_text(tmp_path / "valid", 300, seed=1)
    tasks.train_lm(train, tmp_path / "out", valid=valid, softmax=softmax, cell=cell, **SMALL)
    rows, results = metrics_in(tmp_path / "out"), tasks.load(tmp_path / "out").evaluate(valid)
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4]
    assert results["perplexity"] == pytest.approx(min(row["valid_perplexity"] for row in rows))
    assert results["perplexity"] == pytest.approx(BEST_PERPLEXITY, rel=0.05)


def test_perplexity_is_that_of_one_pass_over_every_token(trained, tmp_path):
    (tmp_path / "text").write_text("cats  chase\tzebras\n\nrain is" + " very" * 50)
    model = tasks.load(trained)
    words = ["<eos>", "cats", "chase", "<unk>", "<eos>", "<eos>", "rain", "is", *["very"] * 50, "<eos>"]
    ids = pydl.tensor([model.vocabulary.index(word) for word in words])
    log_probs = model.model.log_prob(model.model(ids[:-1, None])[0])[pydl.arange(len(ids) - 1), ids[1:]]
    loss = -log_probs.mean().item()
    expected = {"perplexity": math.exp(loss), "loss": loss, "tokens": 58, "unknown": 1}
    results = model.evaluate(tmp_path / "text")
    assert {name: results[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_generation_continues_the_prompt(trained):
    model = tasks.load(trained)
    assert model.generate("dogs", words=4, temperature=0) == "dogs chase big cats\n"
    lines = model.generate(words=200, temperature=0.5, seed=1).splitlines()
    assert set(lines) == set(SENTENCES)
    assert model.generate(seed=1) == model.generate(seed=1) != model.generate(seed=2)
    assert "<unk>" not in model.generate(words=300, temperature=100, seed=0)


@pytest.mark.parametrize("arguments", [{"prompt": None}, {"words": 2.5}, {"words": -1}, {"temperature": "1"}])
def test_generation_names_a_bad_argument(trained, arguments):
    with pytest.raises(pydl.PydlError, match=f"`{next(iter(arguments))}` must be"):
        tasks.load(trained).generate(**arguments)


def test_a_word_is_the_same_however_its_accents_and_file_were_saved(trained, tmp_path):
    (tmp_path / "joined").write_text("cafe\u0301 is\n\ufeffcafé is\n", encoding="utf-8")
    model = tasks.load(trained)
    assert model.evaluate(tmp_path / "joined")["unknown"] == 0
    assert model.generate("cafe\u0301", words=3, temperature=0).endswith(" is very hot")


def test_lines_from_python_and_a_named_encoding_give_the_same_model(trained, tmp_path):
    text, options = (trained / "train.txt").read_text(encoding="utf-8"), SMALL | {"softmax": "tree"}
    (tmp_path / "text").write_bytes(text.encode("utf-16-be"))
    tasks.train_lm(tmp_path / "text", tmp_path / "file", encoding="utf-16-be", **options)
    model = tasks.train_lm(text.splitlines(), tmp_path / "list", **options)
    assert (
        len({(each / "model.safetensors").read_bytes() for each in (trained, tmp_path / "file", tmp_path / "list")})
        == 1
    )
    assert model.evaluate(text.splitlines(True)) == model.evaluate(tmp_path / "text", encoding="utf-16-be")
    with pytest.raises(pydl.errors.DTypeError, match="this has a NoneType"):
        model.evaluate(["a", None])


def test_a_seed_decides_the_model_file(trained, tmp_path):
    for seed in (0, 1):
        tasks.train_lm(trained / "train.txt", tmp_path / str(seed), softmax="tree", seed=seed, **SMALL)
    first, again, other = ((f / "model.safetensors").read_bytes() for f in (trained, tmp_path / "0", tmp_path / "1"))
    assert first == again != other


def test_running_again_goes_on_but_not_with_other_settings_or_text(trained, tmp_path, caplog):
    text, options = trained / "train.txt", SMALL | {"softmax": "tree"}
    tasks.train_lm(text, tmp_path, **options | {"epochs": 2})
    first_rows = metrics_in(tmp_path)
    for changes, message in [
        ({"seed": 1}, "different model or data"),
        ({"lr": 0.001}, "lr: 0.032 there, 0.001 here"),
        ({"hidden": 8}, "hidden: 24 there, 8 here"),
        ({"batch_size": 5}, "batch size: 4 there, 5 here"),
        ({"valid": text}, "differ"),
    ]:
        with pytest.raises(pydl.errors.TrainingError, match=message):
            tasks.train_lm(text, tmp_path, **options | changes)
    caplog.set_level("INFO", "pydl")
    model = tasks.train_lm(text, tmp_path, softmax="tree", epochs=4, progress=False)  # The run keeps its own sizes.
    assert ("going on from" in caplog.text, "state_dict" in caplog.text) == (True, False)
    rows = metrics_in(tmp_path)
    assert (len(rows), rows[:2], model.model.rnn.hidden_size, model.model.dropout.p) == (4, first_rows, 24, 0)
    assert rows[1]["learning_rate"] == rows[3]["learning_rate"] == 0 < rows[2]["learning_rate"]
    assert rows[3]["loss"] < rows[0]["loss"]


def test_a_rate_that_was_meant_for_sgd_is_refused(tmp_path):
    with pytest.raises(pydl.errors.ArgumentError, match=r"AdamW.*SGD.*Leave it out"):
        tasks.train_lm(["a b"], tmp_path / "run", lr=20)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("softmax", ["tree", "full"])
def test_the_embedding_and_the_softmax_are_one_matrix(tmp_path, softmax):
    model = tasks.train_lm(write_text(tmp_path / "text", 50), tmp_path, softmax=softmax, **SMALL).model
    assert model.embedding.weight is model.output.weight


def test_a_perplexity_that_is_mostly_of_unknown_words_gets_a_notice(trained, tmp_path, caplog):
    model = tasks.load(trained)
    model.evaluate(trained / "train.txt")
    assert not caplog.text
    (tmp_path / "other").write_text("la pluie tombe\n")
    model.evaluate(tmp_path / "other")
    assert "other: 75% of its tokens are unknown" in caplog.text


def test_a_large_vocabulary_gets_a_tree_and_learns_of_unknown_words(tmp_path):
    (tmp_path / "train").write_text("".join(f"the word{number}\n" for number in range(2500)))
    (tmp_path / "new").write_text("".join(f"the other{number}\n" for number in range(50)))
    model = tasks.train_lm(tmp_path / "train", tmp_path, **SMALL)
    assert model.model.output.tree.depth == 2
    assert model.evaluate(tmp_path / "new")["perplexity"] < 2


def test_words_found_only_in_the_held_out_part_are_unknown(tmp_path):
    (tmp_path / "train").write_text(" ".join(f"word{number}" for number in range(999)))
    model = tasks.train_lm(tmp_path / "train", tmp_path, **SMALL)
    assert model.evaluate(tmp_path / "train")["unknown"] == 999 + 2 - len(model.vocabulary) in (49, 50)
    assert metrics_in(tmp_path)[-1]["valid_perplexity"] < 10


def test_generation_has_no_dropout_whatever_the_mode(trained):
    model = tasks.load(trained)
    model.model.train().dropout.p = 0.9
    assert model.generate("dogs", words=3, temperature=0) == "dogs chase big cats"
    assert model.model.training


def test_the_callers_random_numbers_are_left_alone(trained, tmp_path):
    state = pydl.default_generator.get_state()
    tasks.load(trained)
    tasks.train_lm(trained / "train.txt", tmp_path, **SMALL | {"epochs": 1, "seed": 5})
    assert pydl.default_generator.get_state().equal(state)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda contents: contents.update(version=99), "newer pydl"),
        (lambda contents: contents["settings"].update(softmax="x"), "its softmax, 'x'"),
        (lambda contents: contents.pop("task"), "not a model"),
        (lambda contents: contents["settings"].update(hidden=10**9), "do not match"),
        (lambda contents: contents["settings"].update(cell="gru"), "size mismatch"),
        (lambda contents: contents["weights"]["output.node_ids"].mul_(2), "cannot be opened"),
        (lambda contents: contents.update(vocabulary=contents["vocabulary"][:9]), "cannot be opened"),
    ],
)
def test_a_model_that_contradicts_itself_is_refused(trained, tmp_path, damage, message):
    contents = pydl.load(trained / "model.safetensors")
    damage(contents)
    pydl.save(contents, tmp_path / "model.safetensors")
    with pytest.raises(pydl.errors.FileFormatError, match=message):
        tasks.load(tmp_path)


@pytest.mark.parametrize(("lines", "streams"), [(1, 20), (7, 1), (30, 4), (101, 7)])
def test_batches_predict_every_token_once_from_the_one_before(tmp_path, lines, streams):
    vocabulary, tokens = read_corpus(write_text(tmp_path / "text", lines))
    batches = TokenBatches(tokens, vocabulary, streams)
    inputs, targets = (np.concatenate(part).T.ravel() for part in zip(*batches, strict=True))
    assert len(list(batches)) == len(batches)
    assert targets[targets != -100].tolist() == tokens.tolist()
    assert inputs[targets != -100].tolist() == [vocabulary.end_of_line, *tokens[:-1]]


def test_words_that_follow_the_same_words_get_close_vectors(rng):
    # Word 0 comes before words 2 to 9, and word 1 before words 10 to 17.
    contexts = rng.integers(0, 2, 3000)
    tokens = np.stack([contexts, 2 + 8 * contexts + rng.integers(0, 8, 3000)], 1).ravel()
    vectors = context_vectors(tokens, 19, seed=0)
    np.testing.assert_allclose(vectors[2:18] @ vectors[2:18].T, np.kron(np.eye(2), np.ones((8, 8))), atol=1e-3)
    assert not vectors[18].any()


def test_words_that_stand_or_look_alike_get_close_vectors():
    words, tokens = ["a", "b", "walked", "talked", "Paris", "end"], np.tile([0, 2, 5, 0, 3, 5, 1, 4, 0], 20)
    vectors = word_vectors(tokens.astype(np.int32), words, seed=0)
    assert np.linalg.norm(vectors[2] - vectors[3]) < 0.01 < 1 < np.linalg.norm(vectors[2] - vectors[4])


def numbered_batches(size, streams):
    """Of a text whose tokens are their own positions."""
    vocabulary = Vocabulary([*map(str, range(size)), "<eos>", "<unk>"])
    return TrainingBatches(np.arange(size, dtype=np.int32), vocabulary, streams, seed=0, established=size)


@pytest.mark.parametrize(("size", "streams"), [(2, 20), (71, 1), (100, 7), (9001, 3), (40_000, 2)])
def test_an_epoch_predicts_every_token_once_in_streams_that_take_turns(size, streams):
    batches = numbered_batches(size, streams)
    epoch, turns = list(batches), batches.turns
    assert (len(epoch), turns) == (len(batches), min(max(size // streams // 1000, 1), 16))
    inputs, targets = (np.concatenate(part) for part in zip(*epoch, strict=True))
    is_kept = targets != -100
    assert sorted(targets[is_kept]) == list(range(size))
    assert np.array_equal((inputs[is_kept] + 1) % size, targets[is_kept])
    for (_, before), (after, _) in zip(epoch, epoch[turns:], strict=False):
        assert np.array_equal(before[-1], after[0])
    assert size < 100 or not np.array_equal(next(iter(batches))[0], epoch[0][0])


def test_each_set_of_streams_gets_its_own_state_back():
    model, batches, state = (
        pydl.models.LanguageModel(6002, hidden=3, dropout=0, tied_width=2),
        numbered_batches(6000, 2),
        None,
    )
    epoch, losses = [tuple(map(pydl.tensor, batch)) for batch in list(batches)[:9]], []
    for batch in epoch:
        result = next_word_loss(model, *batch, state, turns=3)
        state = result["state"]
        losses.append(result["loss"].item())
    for turn in range(3):
        inputs, targets = (pydl.cat(part) for part in zip(*epoch[turn::3], strict=True))
        last = epoch[turn + 6][1].numel()
        whole = model.loss(model(inputs)[0][-last:], targets.flatten()[-last:])
        assert losses[turn + 6] == pytest.approx(whole.item(), rel=1e-6)


def test_only_local_words_are_shown_as_unknown_and_half_of_the_time():
    vocabulary, tokens = Vocabulary(["common", "rare", "local", "<eos>", "<unk>"]), np.zeros(200_000, np.int32)
    tokens[::5000], tokens[7001:7801] = 1, 2
    for established, unknown in ((2, 400), (3, 0)):
        batches = TrainingBatches(tokens, vocabulary, 50, 0, established)
        targets = np.concatenate([each.ravel() for _, each in batches])
        counts = np.bincount(targets[targets >= 0], minlength=5)
        assert (counts[1], counts[2] + counts[4], counts[4]) == (40, 800, pytest.approx(unknown, rel=0.15))
        assert batches.counts[4] == unknown


def test_rows_shrink_alike_whether_or_not_a_step_uses_them():
    tree = pydl.Tree.from_hierarchy({4: [5, 6], 5: [0, 1], 6: [2, 3]}, 4)
    model = pydl.models.LanguageModel(4, tree, hidden=3, tied_width=2)
    optimizer, before = recipe.optimizer_for(model, 0.01, 320, 1), model.output.weight.detach().clone()
    # Only the first two words occur, and with no gradient AdamW can only decay.
    trainer = pydl.Trainer(
        model,
        lambda model, words: 0 * model.loss(model(words)[0], words),
        optimizer=optimizer,
        max_epochs=1,
        progress=False,
    )
    trainer.run([(pydl.tensor([[0], [1]]),)] * 320, None, None, [recipe.RowDecay(optimizer)])
    np.testing.assert_allclose(model.output.weight.detach(), before * math.exp(-2), rtol=0.01)


@pytest.mark.parametrize(("softmax", "is_warm"), [("tree", False), ("tree", True), ("full", False)])
def test_only_a_new_tree_has_all_of_its_rows_decayed(trained, tmp_path, monkeypatch, softmax, is_warm):
    options, sizes = SMALL | {"softmax": softmax, "epochs": 1, "init": trained if is_warm else None}, []
    monkeypatch.setattr("pydl.tasks._lm.train._save_the_better", lambda *arguments: arguments[-1]())
    for decay in (1, 10):
        monkeypatch.setattr(recipe, "ROW_DECAY", decay)
        model = tasks.train_lm(trained / "train.txt", tmp_path / str(decay), **options).model
        sizes.append(model.output.weight.norm().item())
    assert sizes[1] < 0.75 * sizes[0] if softmax == "tree" and not is_warm else sizes[1] == sizes[0]


def test_the_context_is_its_recurrence_however_the_steps_are_cut(rng):
    layer, vectors = ContextLayer(3).double(), pydl.tensor(rng.standard_normal((300, 2, 3)))
    gate, bias, mixing, gain = (
        each.detach().normal_().numpy() for each in (*layer.gate.parameters(), layer.mixing.weight, layer.gain)
    )
    sums, spans, expected = np.zeros((2, 2, 3)), np.array([30, 300]).reshape(2, 1, 1), []
    for x in vectors.numpy():
        sums = (1 - 1 / spans) * sums + 2 / (1 + np.exp(-x @ gate.T - bias)) * x / np.sqrt(spans)
        expected.append(0.1 * (np.hstack(sums) @ mixing.T + sums.sum(0) * gain))
    first, state = layer(vectors[:1])
    rest, state = layer(vectors[1:], state)
    np.testing.assert_allclose(pydl.cat([first, rest]).detach(), expected, atol=1e-10)
    np.testing.assert_allclose(state.detach(), sums, atol=1e-10)


@pytest.mark.parametrize(("lines", "options"), [(["a b"], {}), (["a b c d"] * 20, {"batch_size": 256, "hidden": 1})])
def test_the_smallest_runs_end_well(tmp_path, lines, options):
    assert math.isfinite(tasks.train_lm(lines, tmp_path, progress=False, **options).evaluate(lines)["loss"])


def test_a_share_of_one_long_line_without_spaces_is_held_out(tmp_path, rng):
    line = "".join(map(chr, rng.integers(0x4E00, 0x4E20, 12_000)))
    text = read_training_text([line], None, tmp_path, encoding=None, tokenizer="subword", max_words=None, seed=0)
    assert len(text.valid_tokens) / len(text.tokens) == pytest.approx(0.05, abs=0.015)
