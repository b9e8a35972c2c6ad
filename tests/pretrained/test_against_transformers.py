"""Float32 results are within 1e-4 of those of `transformers`: tiny random models that it saved, and MiniLM."""

import importlib

import numpy as np
import pytest

import pydl
from pydl.models._transformers import KeyValueCache
from support.pretrained import VOCABULARY, write_json, write_tokenizer

pytestmark = pytest.mark.torch

TEXTS = ["the cat", "", "my dog", "Rain, very very cloud soup.", "hamsters", "the sun " * 30]
CONTEXT = 24
SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": CONTEXT}
INNER = {"intermediate_size": 40}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 50.0}
ENCODERS = [
    ("BertModel", INNER),
    ("BertForMaskedLM", INNER | {"hidden_act": "gelu_new", "layer_norm_eps": 0.01}),
    ("RobertaForMaskedLM", INNER | {"max_position_embeddings": CONTEXT + 1, "pad_token_id": 0, "type_vocab_size": 1}),
    ("XLMRobertaModel", INNER | {"max_position_embeddings": CONTEXT + 2, "hidden_act": "relu"}),
    ("DistilBertModel", {"hidden_dim": 40}),
    ("DistilBertForSequenceClassification", {"hidden_dim": 40, "sinusoidal_pos_embds": True}),
]
DECODERS = [
    ("GPT2LMHeadModel", {}),
    ("GPT2LMHeadModel", {"n_inner": 40, "tie_word_embeddings": False}),
    ("LlamaForCausalLM", INNER | {"num_key_value_heads": 2, "tie_word_embeddings": True}),
    ("LlamaForCausalLM", INNER | {"head_dim": 10, "attention_bias": True, "mlp_bias": True}),
    ("LlamaForCausalLM", INNER | {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 20}}),
    ("LlamaForCausalLM", INNER | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 99.0}}),
]


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def transformers():
    return importlib.import_module("transformers")


@pytest.fixture
def saved(transformers, torch, tmp_path):
    def save(name, settings, dtype="float32", **options):
        """Biases and norms are random too, or their places would go untested."""
        torch.manual_seed(0)
        kind = getattr(transformers, name)
        model = kind(kind.config_class(**SIZES | {"bos_token_id": 2, "eos_token_id": 3} | settings)).eval()
        model.requires_grad_(False)
        for key, parameter in model.named_parameters():
            parameter.normal_(parameter.ndim == 1 and key.endswith("weight"), 0.3)
        for parameter in model.parameters():
            parameter.data = parameter.to(getattr(torch, dtype))
        model.save_pretrained(tmp_path, **options)
        for parameter in model.parameters():
            parameter.data = parameter.float()
        write_tokenizer(tmp_path, is_marked="ert" in name)
        return model

    return save


def states_of(model, torch, folder):
    """Of each of TEXTS alone."""
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(CONTEXT)
    return [model.base_model(torch.tensor([tokenizer.encode(text).ids]))[0][0].numpy() for text in TEXTS]


@pytest.mark.parametrize(("name", "settings"), ENCODERS)
def test_encoders(saved, torch, tmp_path, name, settings):
    model = saved(name, settings)
    assert_near(
        pydl.tasks.load(tmp_path).embed(TEXTS), [states.mean(0) for states in states_of(model, torch, tmp_path)]
    )


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(0)),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
    ],
)
def test_poolings(saved, torch, tmp_path, config, pool):
    model = saved(*ENCODERS[0])
    write_json(tmp_path / "modules.json", [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}])
    write_json(tmp_path / "1_Pooling/config.json", config)
    assert_near(pydl.tasks.load(tmp_path).embed(TEXTS), [*map(pool, states_of(model, torch, tmp_path))])


def test_the_gradients_of_an_encoder(saved, torch, tmp_path):
    theirs, ours = saved(*ENCODERS[0]).requires_grad_(), pydl.tasks.load(tmp_path).model
    rows = [[2, 7, 9, 3], [2, 8, 8, 3], [2, 3]]
    sum(theirs(torch.tensor([row]))[0][0].mean(0).square().sum() for row in rows).backward()
    ours.pooled(pydl.tensor(np.concatenate(rows)), [4, 4, 2], "mean").square().sum().backward()
    attention = theirs.encoder.layer[0].attention.self
    expected = torch.cat([part.weight.grad for part in (attention.query, attention.key, attention.value)])
    assert_near(ours.blocks[0].qkv.weight.grad.numpy(), expected)
    assert_near(ours.embedding.weight.grad.to_dense().numpy(), theirs.embeddings.word_embeddings.weight.grad)
    assert_near(ours.positions.grad.numpy(), theirs.embeddings.position_embeddings.weight.grad)


def log_prob(model, torch, tokens, first=1):
    log_probs = model(torch.tensor([tokens[:-1]])).logits[0].log_softmax(1)
    return sum(float(log_probs[place - 1, tokens[place]]) for place in range(first, len(tokens)))


@pytest.mark.parametrize(("name", "settings"), DECODERS)
def test_decoders(saved, torch, tmp_path, rng, name, settings):
    theirs, ours = saved(name, settings), pydl.tasks.load(tmp_path)
    tokens = rng.integers(len(VOCABULARY), size=CONTEXT).tolist()
    with pydl.no_grad():
        cache = KeyValueCache(ours.model, CONTEXT)
        logits = [ours.model.read(tokens[:5], cache), *(ours.model.step(token, cache) for token in tokens[5:])]
    assert_near(pydl.cat(logits).numpy(), theirs(torch.tensor([tokens])).logits[0, 4:])
    texts = [text for text in TEXTS[:-1] if text]
    assert_near(ours.score(texts), [log_prob(theirs, torch, [2, *ours.encode(text)]) for text in texts])
    prompt = torch.tensor([ours.encode("the cat")])
    written = theirs.generate(prompt, attention_mask=prompt * 0 + 1, max_new_tokens=15, pad_token_id=0)[0].tolist()
    assert ours.generate("the cat", words=15, temperature=0) == ours.decode([each for each in written if each != 3])


def test_a_text_longer_than_the_context_is_scored_in_overlapping_windows(saved, torch, tmp_path):
    theirs, ours = saved(*DECODERS[0]), pydl.tasks.load(tmp_path)
    text = " ".join("abcdefghijklmnopqrst" + "tsrqponmlkjihgfedcba")
    tokens = [2, *ours.encode(text)]
    windows = [(tokens[:25], 1), (tokens[12:37], 13), (tokens[24:], 13)]
    expected = sum(log_prob(theirs, torch, *window) for window in windows)
    assert ours.score(["a", text])[1] == pytest.approx(expected, abs=1e-4)
    assert ours.evaluate([text])["loss"] == pytest.approx(-expected / 40, abs=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_in_half_precision_and_in_shards(saved, torch, tmp_path, dtype):
    theirs = saved(*DECODERS[2], dtype, max_shard_size=8000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    ours = pydl.tasks.load(tmp_path, mmap=True)
    assert_near(ours.score(["my dog"]), [log_prob(theirs, torch, [2, *ours.encode("my dog")])])


def test_minilm_from_the_hub(transformers, torch):
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS[:-1], "Crème brûlée, 東京 🙂", "a long one " * 99]
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    states = transformers.AutoModel.from_pretrained(name).requires_grad_(False)(**batch)[0]
    expected = torch.nn.functional.normalize((states * batch.attention_mask[:, :, None]).sum(1))
    assert_near(pydl.tasks.load(f"hf:{name}").embed(texts), expected)
