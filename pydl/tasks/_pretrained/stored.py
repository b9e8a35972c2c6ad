"""A pretrained model in a file of pydl's own, as `pydl quantize` writes it."""

from dataclasses import asdict
from typing import Annotated, Any

import numpy as np

from pydl.io._container.schema import Count, require_type
from pydl.models._transformers import Architecture, Decoder, Encoder, Pooling
from pydl.tasks._networks import built_around, stored_record, stored_vector
from pydl.tasks._pretrained.decoder import PretrainedDecoder
from pydl.tasks._pretrained.encoder import PretrainedEncoder
from pydl.tasks._pretrained.tokenizer import Tokenizer

TASK, MODEL_VERSION = "pretrained", 1


def contents_of(pretrained: PretrainedEncoder | PretrainedDecoder) -> dict[str, Any]:
    contents = {"task": TASK, "version": MODEL_VERSION, "architecture": asdict(pretrained.model.architecture)}
    contents |= pretrained._tokenizer.contents() | {"weights": pretrained.model.state_dict()}
    if isinstance(pretrained, PretrainedEncoder):
        return contents | {"pooling": pretrained._pooling, "normalize": pretrained._normalizes}
    return contents | {"start": pretrained._start, "ends": sorted(pretrained._ends)}


def stored_parts(contents: dict[str, Any], settings: dict[str, Any]) -> tuple[Architecture, Tokenizer]:
    """`settings` is the part of `contents` that has the architecture."""
    shape, limit = stored_record(Architecture, settings, "architecture"), contents["max_tokens"]
    if shape.layers > len(contents["weights"]):
        raise ValueError("its settings do not match its weights")
    fitting = Annotated[int, lambda count: 0 < count <= shape.context]
    require_type(limit, fitting if shape.family == "bert" else type(None), "max_tokens")
    source = stored_vector(contents, "tokenizer", np.uint8).tobytes().decode()
    return shape, Tokenizer(source, limit, bool(contents["lower_case"]), shape.vocabulary)


def rebuild(contents: dict[str, Any]) -> PretrainedEncoder | PretrainedDecoder:
    shape, tokenizer = stored_parts(contents, contents)
    if shape.family == "bert":
        require_type(contents["pooling"], Pooling, "pooling")
        encoder = built_around(contents["weights"], lambda: Encoder(shape))
        return PretrainedEncoder(encoder, tokenizer, contents["pooling"], bool(contents["normalize"]))
    require_type(contents["start"], Annotated[int, lambda token: 0 <= token < shape.vocabulary], "start")
    require_type(contents["ends"], list[Count], "ends")
    decoder = built_around(contents["weights"], lambda: Decoder(shape))
    decoder.tie()
    return PretrainedDecoder(decoder, tokenizer, contents["start"], contents["ends"])
