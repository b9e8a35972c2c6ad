"""Tiny pretrained models in the hub's files, written without `transformers`."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

from support.texts import TOPICS

WORDS = [*" ".join(TOPICS.values()).replace("é", "e").split(), "the", "very", "my", *string.ascii_lowercase, *",'\"."]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *(f"##{letter}" for letter in string.ascii_lowercase)]
WIDTH, CONTEXT = 8, 16


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def change_config(folder, **changes):
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | changes)


def write_tokenizer(folder, is_marked):
    """Like many on the hub, it asks for padding and truncation of its own."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    padding = {"strategy": {"Fixed": 12}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    tokenizer = {
        "version": "1.0",
        "truncation": {"max_length": 5, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "padding": padding | {"pad_to_multiple_of": None},
        "added_tokens": [{"id": id, "content": token} | flags for id, token in enumerate(VOCABULARY[:4])],
        "normalizer": {"type": "BertNormalizer"} | normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]} if is_marked else None,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": model | {"max_input_chars_per_word": 100, "vocab": {word: id for id, word in enumerate(VOCABULARY)}},
    }
    write_json(folder / "tokenizer.json", tokenizer)


def _write(folder, config, shapes, seed):
    rng, weights = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.3, shape).astype(np.float32)
        if config["model_type"] == "bert" and not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0]).astype(np.float32)
    config |= {"vocab_size": len(VOCABULARY), "hidden_size": WIDTH, "intermediate_size": WIDTH}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": CONTEXT}
    write_json(folder / "config.json", config)
    write_tokenizer(folder, config["model_type"] == "bert")
    save_file(weights, folder / "model.safetensors")
    return folder


def write_bert(folder, seed=0):
    rows = {"word": len(VOCABULARY), "position": CONTEXT, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings": (count, WIDTH) for name, count in rows.items()}
    linear = [f"attention.self.{name}" for name in ("query", "key", "value")]
    linear += [f"{name}.dense" for name in ("attention.output", "intermediate", "output")]
    shapes |= {f"encoder.layer.0.{name}": (WIDTH, WIDTH) for name in linear}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes[f"{name}.LayerNorm"] = (WIDTH,)
    return _write(folder, {"model_type": "bert"}, shapes, seed)


def write_llama(folder, seed=0):
    shapes = {"model.embed_tokens": (len(VOCABULARY), WIDTH), "lm_head": (len(VOCABULARY), WIDTH)}
    linear = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    shapes |= {f"model.layers.0.{name}_proj": (WIDTH, WIDTH) for name in linear}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        shapes[f"model.{name}"] = (WIDTH,)
    return _write(folder, {"model_type": "llama", "bos_token_id": 2}, shapes, seed)
