"""A language model's neural cache, and the ways in which it generates."""

import json
import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl import tasks
from pydl.cli import main
from pydl.tasks._lm import cache as caches
from pydl.tasks._lm import cache_fitting, scoring
from pydl.tasks._lm.cache import HEADS, Cache, CacheSettings

STORED = Path(__file__).parents[1] / "stored"
TINY = {"hidden": 16, "layers": 1, "epochs": 2, "batch_size": 4, "progress": False}


def stories(count, seed=0):
    """Each is about two of forty people, whom only a memory of the story can name."""
    choices, lines = random.Random(seed), []
    for _ in range(count):
        cast = [f"name{number}" for number in choices.sample(range(40), 2)]
        lines += [
            f"{choices.choice(cast)} {choices.choice(['sees', 'calls'])} {choices.choice(cast)}" for _ in range(20)
        ]
    return lines


@pytest.fixture(scope="module", params=["tree", "full"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stories")
    tasks.train_lm(stories(40), folder, valid=stories(20, 1), softmax=request.param, **TINY)
    return folder


@pytest.fixture
def model(folder):
    return tasks.load(folder)


def twin(settings, features, tokens, log_probs, before, copyable=None):
    """The mixture's probability of every token at each position, in float64. `log_probs` is (positions, words)."""
    keys = features.astype(np.float64) - settings.centre
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    padded, rows = [before, before, *tokens], []
    for i in range(len(features)):
        window, weights, chances = range(max(i - settings.window, 0), i), [1.0], [np.exp(log_probs[i].astype(float))]
        for number, head in enumerate(settings.heads.astype(float)):
            votes = np.zeros(log_probs.shape[1])
            for j in window if number or copyable is None else [j for j in window if j < copyable]:
                cues = [keys[i] @ keys[j], math.log1p(-log_probs[j, tokens[j]]), math.log(i - j), 4 / (3 + i - j)]
                cues += [padded[j + 1] == padded[i + 1], padded[j : j + 2] == padded[i : i + 2]]
                votes[tokens[j]] += math.exp(head[:6] @ cues)
            if votes.any():
                weights.append(math.exp(head[6:] @ [math.log(votes.sum()), math.log(len(window) / 4096), 1]))
                chances.append(votes / votes.sum())
        rows.append(np.average(chances, 0, weights))
    return np.array(rows)


def random_text(rng, length, words=5, width=7):
    log_probs = np.log(rng.dirichlet(np.ones(words), length)).astype(np.float32)
    features, tokens = (
        rng.standard_normal((length, width), np.float32),
        rng.integers(words, size=length, dtype=np.int32),
    )
    heads = (HEADS + rng.normal(0, 0.2, HEADS.shape) + 2 * np.eye(9)[-1]).astype(np.float32)
    return CacheSettings(rng.standard_normal(width, np.float32), heads), features, tokens, log_probs


@pytest.mark.parametrize(("window", "length"), [(1, 9), (3, 1), (20, 150), (4096, 70)])
def test_the_mixture_is_that_of_its_formula_however_the_text_is_cut(rng, monkeypatch, window, length):
    monkeypatch.setattr(caches, "QUERIES_AT_ONCE", 16)
    settings, features, tokens, log_probs = random_text(rng, length)
    settings, own = settings._replace(window=window), np.arange(length)
    cache, parts = Cache(settings, 2, length), np.split(own, np.sort(rng.integers(length + 1, size=4)))
    got = np.concatenate([cache.read(features[part], tokens[part], log_probs[part, tokens[part]]) for part in parts])
    np.testing.assert_allclose(np.exp(got), twin(settings, features, tokens, log_probs, 2)[own, tokens], rtol=2e-4)


@pytest.mark.parametrize(("window", "given"), [(10, 0), (10, 25), (4096, 25)])
def test_the_next_token_is_copied_from_the_prompt_alone(rng, window, given):
    settings, features, tokens, log_probs = random_text(rng, 60)
    cache = Cache(settings := settings._replace(window=window), 0, 60)
    cache.read(features[:given], tokens[:given], log_probs[np.arange(given), tokens[:given]])
    for i, expected in list(enumerate(twin(settings, features, tokens, log_probs, 0, given)))[given:]:
        np.testing.assert_allclose(np.exp(cache.predict(features[i : i + 1], log_probs[i])), expected, rtol=2e-4)
        cache.append(tokens[i], log_probs[i, tokens[i]])


def in_one_pass(model, tokens):
    """The features and the whole distributions."""
    first = model.vocabulary.index("<eos>")
    features = model.model(pydl.tensor([first, *tokens[:-1]])[:, None])[0]
    return features.numpy(force=True), tokens, model.model.log_prob(features).numpy(force=True), first


def test_eval_and_score_use_that_mixture(model, monkeypatch):
    texts = ["\n".join(stories(4)[20 * story :][:lines]) for story, lines in enumerate([12, 1, 10, 12])]
    expected = []
    for tokens in (model.encode(f"{text}\n") for text in texts):
        expected.append(np.log(twin(model._cache, *in_one_pass(model, tokens))[range(len(tokens)), tokens]).sum())
    assert model.evaluate(texts[0].split("\n"), cache=True)["loss"] == pytest.approx(-expected[0] / 48, rel=1e-4)
    monkeypatch.setattr(scoring, "TOKENS_AT_ONCE", 20)
    assert model.score(texts, cache=True) == pytest.approx(expected, rel=1e-4)


def test_a_long_text_is_read_in_order_and_with_context(model, monkeypatch):
    tokens = np.array(model.encode("\n".join(stories(2))), np.int32)
    features, _, log_probs, first = in_one_pass(model, tokens.tolist())
    for name, value in {"STREAM": 7, "STREAMS": 3, "RUN_UP": len(tokens)}.items():
        monkeypatch.setattr(scoring, name, value)
    got = list(map(np.concatenate, zip(*scoring.steps_in_order(model.model, tokens, first), strict=True)))
    for part, expected in zip(got, [features, tokens, log_probs[range(len(tokens)), tokens]], strict=True):
        np.testing.assert_allclose(part, expected, atol=1e-4)


def test_the_gradient_that_chooses_the_settings(model):
    tokens = np.array(model.encode("\n".join(stories(3))), np.int32)
    sample = cache_fitting._Sample(model.model, tokens, model.vocabulary.index("<eos>"))
    steps = 0.01 * np.eye(HEADS.size, dtype=np.float32).reshape(-1, *HEADS.shape)
    slopes = [(sample.likelihoods(HEADS + step)[0] - sample.likelihoods(HEADS - step)[0]) / 0.02 for step in steps]
    np.testing.assert_allclose(sample.likelihoods(HEADS)[1], np.transpose(slopes), rtol=0.01, atol=2e-3)


def test_chosen_settings_beat_fixed_ones_which_beat_no_cache(model):
    text = stories(20, seed=2)
    chosen, plain = (model.evaluate(text, cache=cache)["perplexity"] for cache in (True, False))
    model._cache = None
    assert chosen < model.evaluate(text, cache=True)["perplexity"] < 0.8 * plain


def test_where_nothing_recurs_the_cache_does_no_harm(tmp_path):
    choices = random.Random(0)
    train, valid, test = ([" ".join(choices.choices("abcdefghijklmnop", k=999))] for _ in range(3))
    model = tasks.train_lm(train, tmp_path, valid=valid, **TINY)
    assert model.evaluate(test, cache=True)["loss"] < model.evaluate(test)["loss"] + 0.01


def test_the_window_is_no_longer_than_is_useful(model, monkeypatch):
    monkeypatch.setattr(cache_fitting, "WINDOW", 1024)
    monkeypatch.setattr(cache_fitting, "SHORTER_WINDOWS", (4, 512))
    monkeypatch.setattr(cache_fitting, "NEGLIGIBLE", 0.05)
    model._choose_cache(np.array(model.encode("\n".join(stories(30, 3))), np.int32))
    assert model._cache.window == 512


def test_a_released_model_has_a_cache_too():
    model, text = tasks.load(STORED / "lm-1.safetensors"), ["cats chase very hot mice"] * 30
    assert model.evaluate(text, cache=True)["loss"] < model.evaluate(text)["loss"] / 2


def test_a_stored_model_keeps_its_pieces_and_its_cache():
    model, text = tasks.load(STORED / "lm-2-subword.safetensors"), "Жизнь  said, 猫 said, cat."
    assert (
        "|".join(model.vocabulary[each] for each in model.encode(text))
        == "▁Жизнь|▁|▁said|,|▁|<0xE7>|<0x8C>|<0xAB>|▁said|,|▁cat|."
    )
    assert model.score([text]) + model.score([text], cache=True) == pytest.approx([-85.5872, -81.5101], rel=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"window": 0},
        {"window": 10**6},
        {"window": 1.5},
        {"heads": HEADS[:1]},
        {"heads": HEADS * np.float32("nan")},
        {"heads": HEADS.astype(np.float64)},
        {"centre": np.zeros(1, np.float32)},
        {"centre": None},
    ],
)
def test_damaged_settings_are_refused(folder, tmp_path, change):
    contents = pydl.load(folder / "model.safetensors")
    pydl.save(contents | {"cache": contents["cache"] | change}, tmp_path / "model.safetensors")
    with pytest.raises(pydl.errors.FileFormatError, match=f"`cache.{next(iter(change))}`"):
        tasks.load(tmp_path)


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.4}, {"top_k": 6, "top_p": 0.6}])
def test_a_word_is_drawn_from_the_distribution_that_the_options_say(model, monkeypatch, cache, options):
    monkeypatch.setattr(scoring, "TOKENS_AT_ONCE", 4)
    prompt, draws = "name1 sees name2\nname2 calls name1\nname1 sees", 250
    features, tokens, log_probs, first = in_one_pass(model, [*model.encode(prompt), 0])
    chances = twin(model._cache, features, tokens, log_probs, first)[-1] if cache else np.exp(log_probs[-1])
    chances[model.vocabulary.index("<unk>")] = 0
    order = np.argsort(-chances)[: options.get("top_k")]
    shares = chances[order] ** (1 / 0.7) / (chances[order] ** (1 / 0.7)).sum()
    shares = shares[: np.searchsorted(shares.cumsum(), options.get("top_p", 2)) + 1]
    expected = {model.decode([token]): share / shares.sum() for token, share in zip(order, shares, strict=False)}
    texts = (
        model.generate(prompt, words=1, temperature=0.7, cache=cache, seed=seed, **options) for seed in range(draws)
    )
    drawn = Counter(text.removeprefix(prompt).lstrip(" ") for text in texts)
    assert drawn.keys() <= expected.keys() - {"<unk>"}
    for word, share in expected.items():
        assert abs(drawn[word] - draws * share) <= 4 * math.sqrt(draws * share) + 1


def test_with_a_cache_a_story_keeps_its_people(model):
    prompt = "\n".join(stories(1, seed=5)) + "\n"

    def share_of_cast(cache):
        texts = [model.generate(prompt, words=12, cache=cache, seed=seed)[len(prompt) :] for seed in range(20)]
        return np.mean([word in prompt.split() for word in " ".join(texts).split() if word.startswith("name")])

    assert share_of_cast(True) > 0.6 > share_of_cast(False)


def test_one_candidate_is_the_likeliest(model):
    likeliest = model.generate("name3", words=20, temperature=0)
    assert model.generate("name3", words=20, top_k=1) == model.generate("name3", words=20, top_p=1e-9) == likeliest


def test_a_seed_gives_a_released_model_the_text_that_it_always_did():
    model = tasks.load(STORED / "lm-1.safetensors")
    assert (
        model.generate("dogs", words=14, temperature=2, seed=3)
        == "dogs chase big\ndogs chase big cats\ncats chase small mice\ncats"
    )


@pytest.mark.parametrize("option", [{"top_k": 0}, {"top_k": 1.5}, {"top_p": 0}, {"top_p": 1.1}, {"top_p": math.nan}])
def test_a_bad_option_is_named(option):
    with pytest.raises(pydl.errors.ArgumentError, match=f"`{next(iter(option))}` must be"):
        tasks.load(STORED / "lm-1.safetensors").generate(**option)


def test_the_commands_take_the_flags(model, folder, tmp_path, capsys):
    (tmp_path / "text").write_text("\n".join(lines := [" ".join(stories(1))] * 2))
    text = str(tmp_path / "text")
    assert main(["eval", str(folder), text, "--cache", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == model.evaluate(text, cache=True)
    assert main(["score", str(folder), text, "--cache"]) == 0
    assert capsys.readouterr().out.split() == [f"{score:.4f}" for score in model.score(lines, cache=True)]
    assert main(["generate", str(folder), "--cache", "--top-k", "9", "--top-p", "0.8", "--seed", "1"]) == 0
    assert capsys.readouterr().out == model.generate(cache=True, top_k=9, top_p=0.8, seed=1) + "\n"
    assert main(["eval", str(STORED / "text-1-bag.safetensors"), text, "--cache"]) == 2
    assert "does not take --cache" in capsys.readouterr().err
