"""Opening and using pretrained models, and what is refused."""

import importlib
import json
import os
import pickle
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pydl
from pydl.cli import main
from pydl.errors import ArgumentError, DTypeError, FileFormatError, MissingExtraError, MissingFileError
from pydl.models._transformers import KeyValueCache
from pydl.tasks import load
from pydl.tasks._pretrained import encoder
from pydl.tasks._pretrained.stored import contents_of
from support.checks import assert_close
from support.pretrained import CONTEXT, VOCABULARY, WIDTH, change_config, write_bert, write_json, write_llama

TEXTS = ["the cat", "", "my dog", "Rain, very very cloud soup.", "hamsters"]


@pytest.fixture
def bert(tmp_path):
    return write_bert(tmp_path / "bert")


@pytest.fixture
def llama(tmp_path):
    return write_llama(tmp_path / "llama")


def test_a_text_has_one_vector_whatever_comes_with_it(bert, monkeypatch):
    model = load(bert)
    alone = np.concatenate([model.embed([text]) for text in TEXTS])
    assert (alone.shape, alone.dtype, model.embed([]).shape) == ((5, WIDTH), np.float32, (0, WIDTH))
    for size in (1000, 7):
        monkeypatch.setattr(encoder, "BATCH_TOKENS", size)
        assert_close(model.embed(iter(TEXTS)), alone)
    assert_close(pickle.loads(pickle.dumps(model)).embed(TEXTS), alone)


def test_a_text_is_cut_at_the_limit_of_the_model_and_not_of_its_tokenizer(bert):
    texts = ["the " * count + "cat" for count in (CONTEXT - 3, CONTEXT - 2, 500)] + ["the " * (CONTEXT - 2)]
    fitting, *cut = load(bert).embed(texts)
    assert_close(cut[:2], [cut[2]] * 2)
    assert abs(fitting - cut[0]).max() > 1e-3


def test_the_files_of_sentence_transformers(bert):
    expected = load(bert).embed(["my dog"])
    write_json(bert / "modules.json", [{"type": f"models.{name}"} for name in ("Transformer", "Normalize")])
    write_json(bert / "sentence_bert_config.json", {"max_seq_length": 4})
    assert_close(load(bert).embed(["my dog soup"]), expected / np.linalg.norm(expected))
    write_json(bert / "modules.json", [{"type": "sentence_transformers.models.Dense"}])
    with pytest.raises(FileFormatError, match="has a Dense"):
        load(bert)


def test_old_names_and_a_file_from_a_windows_editor(bert):
    expected, weights = load(bert).embed(TEXTS), load_file(bert / "model.safetensors")
    old = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): name for name in weights
    }
    save_file({name: weights[new] for name, new in old.items()}, bert / "model.safetensors")
    for name, encoding in {"config.json": "utf-8-sig", "tokenizer.json": "utf-16"}.items():
        (bert / name).write_text((bert / name).read_text(), encoding=encoding)
    assert_close(load(bert).embed(TEXTS), expected)


@pytest.mark.parametrize("texts", ["the cat", None, [3], [["the", "cat"]], b"a"])
def test_embed_takes_a_list_of_strings(bert, texts):
    with pytest.raises(DTypeError, match="texts"):
        load(bert).embed(texts)


def test_half_a_surrogate_pair(bert):
    assert_close(*load(bert).embed(["cat \ud83d", "cat ?"]))


def likeliest_after(model, tokens):
    with pydl.no_grad():
        return int(model.model.output(model.model(pydl.tensor(tokens), [len(tokens)]))[-1].argmax())


def test_writing_with_the_cache_is_as_without_it_and_goes_on_past_the_context(llama):
    model = load(llama)
    tokens, start = model.encode("the cat"), 0
    for _ in range(40):
        start = len(tokens) - CONTEXT // 2 if len(tokens) - start > CONTEXT else start
        tokens.append(likeliest_after(model, tokens[start:]))
    assert model.generate("the cat", words=40, temperature=0) == model.decode(tokens)
    assert model.generate("The  Cat", words=0) == "The  Cat"
    write_json(llama / "generation_config.json", {"eos_token_id": [len(VOCABULARY), tokens[4]]})
    assert load(llama).generate("the cat", temperature=0) == model.decode(tokens[: tokens.index(tokens[4], 2)])


def test_a_step_does_not_copy_the_cache(llama, set_threads):
    set_threads(1)  # Each thread has scores of its own.
    change_config(llama, max_position_embeddings=4000)
    network, sizes = load(llama).model, []
    cache = KeyValueCache(network, 4000)
    for count in (2, 3000):
        with pydl.no_grad():
            network.read([5] * count, cache)
            with pydl.profile() as profile, profile.section("step"):
                network.step(5, cache)
        sizes.append(profile["step"].allocated_bytes)
    assert 0 < sizes[1] - sizes[0] < 3000 * 8  # A score takes 4 bytes a token, and the keys of one head 16.


def test_seeds_and_threads(llama):
    model = load(llama)
    texts = [model.generate(words=10, top_k=20, top_p=0.9, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(lambda seed: model.generate(words=10, top_k=20, top_p=0.9, seed=seed), range(6))] == texts
    assert len(set(texts)) == 6


@pytest.mark.parametrize("option", [{"words": -1}, {"temperature": -1}, {"top_k": 0}, {"top_p": 2}])
def test_wrong_options(llama, option):
    with pytest.raises(ArgumentError, match=next(iter(option))):
        load(llama).generate(**option)


def test_the_probabilities_of_all_next_tokens_sum_to_one(llama):
    model = load(llama)
    (before,) = model.score(["the cat"])
    after = model._log_probs([[*model.encode("the cat"), token] for token in range(len(VOCABULARY))])
    assert np.exp(after - before).sum() == pytest.approx(1, abs=1e-5)
    assert (model.score([""]), model.score([])) == ([0], [])


def test_in_int8(bert, llama):
    exact, small = load(bert), load(bert, quantize=True)
    assert 0 < abs(small.embed(TEXTS) - exact.embed(TEXTS)).max() < 0.1
    exact, small = load(llama), load(llama, quantize=True)
    assert exact.score(TEXTS) != small.score(TEXTS) == pytest.approx(exact.score(TEXTS), rel=0.02)
    assert small.encode(small.generate("my", words=1, temperature=0))[1] == likeliest_after(small, small.encode("my"))


def test_the_command_quantises_a_folder(bert, llama, tmp_path):
    for name, folder in {"encoder": bert, "decoder": llama}.items():
        assert main(["quantize", str(folder), "--out", str(tmp_path / name)]) == 0
    assert (load(tmp_path / "encoder").embed(TEXTS) == load(bert, quantize=True).embed(TEXTS)).all()
    assert load(tmp_path / "decoder").score(TEXTS) == load(llama, quantize=True).score(TEXTS)


def test_the_commands(llama, bert, tmp_path, capsys):
    model, path = load(llama), tmp_path / "lines"
    path.write_bytes("\ufeffthe cat\r\n\r\nmy dog".encode())
    assert main(["score", str(llama), str(path)]) == 0
    assert capsys.readouterr().out.split() == [f"{each:.4f}" for each in model.score(["the cat", "", "my dog"])]
    assert main(["generate", str(llama), "--prompt", "my", "--words", "5", "--seed", "1"]) == 0
    assert capsys.readouterr().out == model.generate("my", words=5, seed=1) + "\n"
    assert main(["eval", str(llama), str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(-model.score(["the cat my dog"])[0] / 4)
    for words, message in [
        (["generate", bert], "a pretrained encoder, which cannot generate"),
        (["generate", llama, "--cache"], "does not take --cache"),
        (["predict", llama, path], "cannot predict"),
        (["export", bert, tmp_path / "a.onnx"], "cannot be exported"),
    ]:
        assert main([*map(str, words)]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, "its architecture is 't5'"),
        ({"model_type": None}, "has no `model_type`"),
        ({"position_embedding_type": "alibi"}, "`position_embedding_type` is 'alibi'"),
        ({"quantization_config": {"bits": 4}}, "`quantization_config`"),
        ({"hidden_act": "mish"}, "its activation is 'mish'"),
        ({"rope_scaling": {"type": "yarn"}}, "`rope_type` is 'yarn'"),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, "`factor` is 0"),
        ({"hidden_size": "8"}, "`hidden_size` cannot be '8'"),
        ({"hidden_size": 2**30}, "do not match its weights"),
        ({"head_dim": 2**29}, "do not match its weights"),
        ({"num_attention_heads": 0}, "`num_attention_heads` cannot be 0"),
        ({"num_attention_heads": 16}, "cannot be opened"),
        ({"num_key_value_heads": 3}, "cannot share"),
        ({"num_hidden_layers": 2**30}, "lack `layers.1.self_attn.q_proj.weight`"),
        ({"mlp_bias": True}, "do not match its weights"),
        ({"bos_token_id": 10**6}, "`bos_token_id`"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(llama, changes, message):
    change_config(llama, **changes)
    with pytest.raises(FileFormatError, match=message):
        load(llama)


def test_a_layer_that_the_architecture_lacks_is_not_ignored(llama):
    path = llama / "model.safetensors"
    save_file(load_file(path) | {"model.layers.0.self_attn.q_norm.weight": np.ones(4, np.float32)}, path)
    with pytest.raises(FileFormatError, match="q_norm"):
        load(llama)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_named(bert, name):
    for content in ((bert / name).read_bytes()[:-9], b"", b"[]", b"\xff\xfe\xfd"):
        (bert / name).write_bytes(content)
        with pytest.raises(FileFormatError, match=name):
            load(bert)
    (bert / name).unlink()
    with pytest.raises(MissingFileError, match=f"it has no {name}"):
        load(bert)


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ({"unk_token": "none"}, {}, r"tokenizer\.json"),
        ({"vocab": {"[UNK]": 1, "the": 2**31}}, {}, r"tokenizer\.json"),
        ({"vocab": {"[UNK]": 1, "the": len(VOCABULARY)}}, {}, f"weights have only {len(VOCABULARY)}"),
        ({}, {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}}, r"tokenizer\.json"),
    ],
)
def test_a_tokenizer_that_fails_or_does_not_fit_is_named(bert, model, changes, message):
    tokenizer = json.loads((bert / "tokenizer.json").read_text())
    write_json(bert / "tokenizer.json", tokenizer | changes | {"model": tokenizer["model"] | model})
    with pytest.raises(FileFormatError, match=message):
        load(bert).embed(["the 猫"])


def test_weights_are_not_broadcast(bert):
    path = bert / "model.safetensors"
    save_file(load_file(path) | {"embeddings.position_embeddings.weight": np.ones((CONTEXT, 1), np.float32)}, path)
    with pytest.raises(FileFormatError, match="do not match its `position_embeddings`"):
        load(bert)


def test_a_device_is_not_read(bert):
    (bert / "modules.json").symlink_to(os.devnull)
    with pytest.raises(FileFormatError, match=r"modules\.json is not a file"):
        load(bert)


def test_a_clone_without_git_lfs(bert):
    (bert / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FileFormatError, match="git lfs pull"):
        load(bert)


def test_no_model_is_written_over_one_in_shards(bert, tmp_path, capsys):
    (bert / "model.safetensors").rename(bert / "part")
    write_json(bert / "model.safetensors.index.json", {"weight_map": {"a": "part"}})
    (data := tmp_path / "data").write_text("__label__a cat\n__label__b dog\n")
    for words in (["quantize", bert], ["train", "text", data], ["train", "text", data, "--pretrained", bert]):
        assert main([*map(str, words), "--out", str(bert)]) == 2
        assert "already holds a pretrained model" in capsys.readouterr().err
    assert load(bert).embed(TEXTS).any()


def test_shards_lie_inside_the_folder(bert):
    (bert / "model.safetensors").rename(bert.parent / "outside")
    write_json(bert / "model.safetensors.index.json", {"weight_map": {"a": "../outside"}})
    with pytest.raises(FileFormatError, match="outside it"):
        load(bert)


def test_a_folder_runs_no_code_and_uses_no_network(bert, monkeypatch):
    (bert / "modeling.py").write_text("raise SystemExit")
    change_config(bert, auto_map={"AutoModel": "modeling.Model"})
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert load(bert).embed(TEXTS).any()
    with pytest.raises(MissingFileError, match="no such folder"):
        load("sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(MissingExtraError, match="`pretrained` extra"):
        load("hf:some/name")


def test_a_run_may_have_a_config_of_its_own(tmp_path):
    pydl.tasks.train_text([("cat", "a"), ("dog", "b")], tmp_path, progress=False)
    write_json(tmp_path / "config.json", {"note": "mine"})
    assert load(tmp_path).labels == ["a", "b"]


def test_the_hub_is_asked_for_one_commit_and_for_the_weights_last(bert, tmp_path, monkeypatch):
    hub, asked = importlib.import_module("huggingface_hub"), []
    snapshot = shutil.copytree(bert, tmp_path / ("c" * 40))

    def download(repository, file, revision):
        asked.append((repository, file, revision))
        if not (snapshot / file).exists():
            raise hub.errors.EntryNotFoundError(file)
        return str(snapshot / file)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert_close(load("hf:some/name@v2").embed(TEXTS), load(bert).embed(TEXTS))
    assert (asked[0], asked[-1][1]) == (("some/name", "config.json", "v2"), "model.safetensors")
    assert {revision for *_, revision in asked[1:]} == {snapshot.name}
    change_config(snapshot, model_type="t5")
    asked.clear()
    with pytest.raises(FileFormatError, match=r"hf:some/name: .* 't5'"):
        load("hf:some/name")
    assert {file for _, file, _ in asked} == {"config.json"}


def test_a_lost_connection_is_not_taken_for_a_missing_file(bert, monkeypatch):
    hub = importlib.import_module("huggingface_hub")

    def download(repository, file, revision):
        if (bert / file).exists():
            return str(bert / file)
        raise hub.errors.LocalEntryNotFoundError(file) from ConnectionError("no route")

    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(pydl.errors.FileAccessError, match=r"modules\.json cannot be downloaded: no route"):
        load("hf:some/name")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    assert_close(load("hf:some/name").embed(TEXTS), load(bert).embed(TEXTS))


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_quantised_decoder_in_a_file(llama, tmp_path, is_tied):
    if is_tied:
        weights = load_file(llama / "model.safetensors")
        del weights["lm_head.weight"]
        save_file(weights, llama / "model.safetensors")
        change_config(llama, tie_word_embeddings=True)
    small = load(llama, quantize=True)
    pydl.save(contents_of(small), path := tmp_path / "small")
    stored = load(path, mmap=True)
    assert stored.score(TEXTS) == small.score(TEXTS)
    assert (stored.model.output.weight is stored.model.embedding.weight) == is_tied
    for change in ({"start": len(VOCABULARY)}, {"max_tokens": 4}, {"ends": 3}):
        pydl.save(contents_of(small) | change, tmp_path / "changed")
        with pytest.raises(FileFormatError, match=next(iter(change))):
            load(tmp_path / "changed")
