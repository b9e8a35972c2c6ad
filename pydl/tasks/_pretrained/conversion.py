"""From the settings and the weights' names of `transformers` to pydl's. What cannot be honoured is a ValueError."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from pydl._core.ops.creation import from_numpy
from pydl._core.ops.joining import cat
from pydl._core.tensor.tensor import Tensor
from pydl.io._container.schema import Count, require_type
from pydl.models._transformers import Architecture, Decoder, Encoder, Share, Size
from pydl.tasks._networks import built_around

Config = dict[str, Any]

ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
# Settings that would change the results, with the only value that is built.
FIXED = {
    "position_embedding_type": "absolute",
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "quantization_config": None,
}

# For each `model_type`, the source of each of pydl's layers. Several sources are joined, and {} is a block's number.
BERT = {
    "embedding": "embeddings.word_embeddings",
    "norm": "embeddings.LayerNorm",
    "blocks.{}": "encoder.layer.{}",
    "qkv": "attention.self.query attention.self.key attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "inner_norm": "output.LayerNorm",
}
SOURCES = {
    "bert": BERT,
    "roberta": BERT,
    "xlm-roberta": BERT,
    "distilbert": BERT
    | {
        "blocks.{}": "transformer.layer.{}",
        "qkv": "attention.q_lin attention.k_lin attention.v_lin",
        "mix": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "inner_norm": "output_layer_norm",
    },
    "gpt2": {
        "embedding": "wte",
        "norm": "ln_f",
        "blocks.{}": "h.{}",
        "qkv": "attn.c_attn",
        "mix": "attn.c_proj",
        "attention_norm": "ln_1",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
        "inner_norm": "ln_2",
    },
    "llama": {
        "embedding": "embed_tokens",
        "norm": "norm",
        "blocks.{}": "layers.{}",
        "qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "mix": "self_attn.o_proj",
        "attention_norm": "input_layernorm",
        "up": "mlp.gate_proj mlp.up_proj",
        "down": "mlp.down_proj",
        "inner_norm": "post_attention_layernorm",
    },
}
IN_A_BLOCK = ("qkv", "mix", "attention_norm", "up", "down", "inner_norm")
BASE_PREFIX = re.compile(r"^(bert|roberta|distilbert|model|transformer(?!\.layer\.))\.")  # Of a model with a head.
STORED_CONSTANTS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")  # Old versions saved them.


def _setting(config: Config, keys: str, kind: Any = Size, default: Any = None) -> Any:
    """The value of the first of `keys` that has one."""
    for key in keys.split():
        if config.get(key) is not None:
            require_type(config[key], kind, key)
            return config[key]
    if default is None:
        raise ValueError(f"its config.json has no `{keys.split()[0]}`")
    return default


def _first_position(config: Config) -> int:
    """RoBERTa counts positions from just after its padding token's id."""
    return _setting(config, "pad_token_id", Count, 1) + 1 if config["model_type"].endswith("roberta") else 0


def architecture_of(config: Config) -> Architecture:
    if (kind := _setting(config, "model_type", str)) not in SOURCES:
        raise ValueError(f"its architecture is {kind!r}, and pydl has only {', '.join(SOURCES)}")
    family = kind if kind in ("gpt2", "llama") else "bert"
    for key, only in (FIXED | ({"is_decoder": False} if family == "bert" else {})).items():
        if config.get(key) not in (None, only):
            raise ValueError(f"its `{key}` is {config[key]!r:.80}, which pydl does not have")
    usual_activation, usual_eps = {"bert": ("gelu", 1e-12), "gpt2": ("gelu_new", 1e-5), "llama": ("silu", 1e-6)}[family]
    activation = _setting(config, "hidden_act activation activation_function", str, usual_activation)
    if activation not in ACTIVATIONS:
        raise ValueError(f"its activation is {activation!r}, and pydl has only {', '.join(ACTIVATIONS)}")
    width, heads = _setting(config, "hidden_size dim n_embd"), _setting(config, "num_attention_heads n_heads n_head")
    return Architecture(
        family,
        vocabulary=_setting(config, "vocab_size"),
        context=_setting(config, "max_position_embeddings n_positions") - _first_position(config),
        layers=_setting(config, "num_hidden_layers n_layers n_layer"),
        width=width,
        inner_width=_setting(config, "intermediate_size hidden_dim n_inner", Size, 4 * width),
        heads=heads,
        key_heads=_setting(config, "num_key_value_heads", Size, heads),
        head_width=_setting(config, "head_dim", Size, width // heads),
        activation=ACTIVATIONS[activation],
        eps=_setting(config, "layer_norm_eps layer_norm_epsilon rms_norm_eps", Share, usual_eps),
        attention_bias=family != "llama" or bool(config.get("attention_bias")),
        inner_bias=family != "llama" or bool(config.get("mlp_bias")),
    )


def _frequencies(config: Config, head_width: int) -> Tensor:
    rope = config | _setting(config, "rope_scaling rope_parameters", Config, {})

    def number(key: str, default: float | None = None) -> float:
        if not 0 < (value := float(_setting(rope, key, float, default))) < math.inf:
            raise ValueError(f"its `{key}` is {value}")
        return value

    frequencies = number("rope_theta", 1e4) ** (-np.arange(0, head_width, 2) / head_width)
    if (kind := _setting(rope, "rope_type type", str, "default")) == "linear":
        frequencies /= number("factor")
    elif kind == "llama3":  # Waves that fit few times into the first context are slowed, and quick ones kept.
        turns = frequencies * number("original_max_position_embeddings") / (2 * math.pi)
        kept = np.interp(turns, [number("low_freq_factor"), number("high_freq_factor")], [0, 1])
        frequencies *= kept + (1 - kept) / number("factor")
    elif kind != "default":
        raise ValueError(f"its `rope_type` is {kind!r}, and pydl has only default, linear and llama3")
    return from_numpy(frequencies.astype(np.float32))


def _today(name: str) -> str:
    name = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
    return BASE_PREFIX.sub("", name)


def network_of(config: Config, shape: Architecture, stored: dict[str, Tensor]) -> Encoder | Decoder:
    """It empties `stored`, so that what it joins or transposes is not in memory twice. A task's head is left out."""
    found = {_today(name): stored.pop(name) for name in list(stored)}
    sources, weights = SOURCES[config["model_type"]], dict[str, Tensor]()

    def take(name: str) -> Tensor:
        if name not in found:
            raise ValueError(f"its weights lack `{name}`")
        if not found[name].is_floating_point() or found[name].ndim not in (1, 2):
            raise ValueError(f"its `{name}` is {found[name].dtype} of shape {tuple(found[name].shape)}")
        return found.pop(name)

    def move(target: str, names: list[str], is_transposed: bool = False) -> None:
        for kind in ("weight", "bias") if f"{names[0]}.bias" in found else ("weight",):
            parts = [take(f"{name}.{kind}") for name in names]
            joined = cat(parts) if len(parts) > 1 else parts[0]
            weights[f"{target}.{kind}"] = joined.t().contiguous() if is_transposed else joined

    for name in ("embedding", "norm"):
        move(name, [sources[name]])
    for number in range(shape.layers):
        block = sources["blocks.{}"].format(number)
        for name in IN_A_BLOCK:
            move(
                f"blocks.{number}.{name}", [f"{block}.{each}" for each in sources[name].split()], shape.family == "gpt2"
            )
    for name in found:
        if name.startswith(sources["blocks.{}"].format("")) and not name.endswith(STORED_CONSTANTS):
            raise ValueError(f"its weights have `{name}`, for which its config.json has no place")
    if shape.family == "bert":
        weights["positions"] = take("embeddings.position_embeddings.weight")[_first_position(config) :]
        if config["model_type"] != "distilbert":  # Every token is of a first sentence.
            first = take("embeddings.token_type_embeddings.weight")[:1]
            if first.shape != weights["positions"][:1].shape:  # The sum would broadcast them to any size.
                raise ValueError("its `token_type_embeddings` do not match its `position_embeddings`")
            weights["positions"] = weights["positions"] + first
        return built_around(weights, lambda: Encoder(shape))
    if shape.family == "gpt2":
        weights["positions"] = take("wpe.weight")
    else:  # A wider head than the weights have is refused below, and must get no memory before that.
        weights["frequencies"] = _frequencies(config, min(shape.head_width, len(weights["blocks.0.qkv.weight"])))
    is_tied = "lm_head.weight" not in found and config.get("tie_word_embeddings", shape.family == "gpt2")
    weights["output.weight"] = weights["embedding.weight"] if is_tied else take("lm_head.weight")
    decoder = built_around(weights, lambda: Decoder(replace(shape, is_tied=bool(is_tied))))
    decoder.tie()
    return decoder
