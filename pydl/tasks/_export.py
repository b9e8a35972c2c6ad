"""A trained model as one ONNX file, with what a server needs to use it. docs/onnx.md describes both."""

import json
import os
from base64 import b64encode
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl import nn
from pydl._core.ops.creation import ones, zeros
from pydl._core.ops.joining import cat
from pydl._core.tensor.dtypes import int64
from pydl._core.tensor.tensor import Tensor
from pydl.errors import ArgumentError, UnsupportedError
from pydl.io._files import PathArgument, require_writable
from pydl.models._context_layer import SPANS
from pydl.nn import functional as F
from pydl.tasks._image.trained import TrainedImageClassifier, TrainedImageGenerator
from pydl.tasks._lm.trained import TrainedLanguageModel
from pydl.tasks._loading import load
from pydl.tasks._runs import MODEL_FILE
from pydl.tasks._tag.trained import TrainedTagger
from pydl.tasks._text.trained import TrainedLinearClassifier, TrainedTextClassifier

FORMAT_VERSION = 1  # A model of text has its own instead, which says how its words are cut.


class _Plan(NamedTuple):
    run: Any  # Called with the network and the inputs.
    inputs: dict[str, tuple[Tensor, dict[int, str]]]  # An example of each, and its free axes.
    outputs: list[str]
    metadata: dict[str, Any]


class _Served(nn.Module):
    def __init__(self, model: nn.Module, run: Any) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *inputs: Tensor) -> Any:
        return self.run(self.model, *inputs)


def _language_model(trained: TrainedLanguageModel) -> _Plan:
    """A context layer's sums travel as further layers of `h`, so that a server treats every model alike."""
    settings, width = trained._settings, trained._settings.tied_width

    def run(model: Any, tokens: Tensor, *state: Tensor) -> Any:
        if width is None:
            features, after = model(tokens, state if len(state) > 1 else state[0])
        else:
            own, extra = zip(*((each[: settings.layers], each[settings.layers :]) for each in state), strict=True)
            features, (*after, sums), _ = model._run(tokens, (*own, extra[0][:, :, :width]), is_traced=True)
            extra = F.pad(sums, (0, settings.hidden - width)), *extra[1:]
            after = [cat(pair) for pair in zip(after, extra, strict=True)]
        return model.log_prob(features).view(*tokens.shape, len(trained.vocabulary)), after

    layers = settings.layers + (len(SPANS) if width else 0)
    parts = ["h", "c"] if settings.cell == "lstm" else ["h"]
    inputs = {"tokens": (zeros(1, 1, dtype=int64), {0: "steps", 1: "batch"})}
    inputs |= {part: (zeros(layers, 1, settings.hidden), {1: "batch"}) for part in parts}
    metadata = {"task": "lm", "version": trained._version}
    metadata |= {"vocabulary": trained.vocabulary, "tokenizer": settings.tokenizer}
    return _Plan(run, inputs, ["log_probs", *(f"next_{part}" for part in parts)], metadata)


def _text_metadata(trained: TrainedTextClassifier, hashes: NDArray[np.uint64]) -> dict[str, Any]:
    encoded = b64encode(hashes.astype("<u8").tobytes()).decode()
    metadata = {"task": "text", "version": trained._version, "labels": trained.labels, "hashes": encoded}
    return metadata | ({} if trained._threshold is None else {"threshold": trained._threshold})


def _text_classifier(trained: TrainedTextClassifier) -> _Plan:
    inputs = {"tokens": (zeros(1, dtype=int64), {0: "tokens"}), "lengths": (ones(1, dtype=int64), {0: "batch"})}
    metadata = _text_metadata(trained, trained._features.hashes) | {"ngrams": trained._settings.ngrams}
    return _Plan(lambda model, *batch: model.log_prob(model(*batch)), inputs, ["log_probs"], metadata)


def _image_classifier(trained: TrainedImageClassifier) -> _Plan:
    settings = trained._settings
    inputs = {"pixels": (zeros(1, *settings.shape), {0: "batch"})}
    metadata = {"task": "image", "labels": trained.labels, "pixel_range": [settings.darkest, settings.brightest]}
    return _Plan(lambda model, pixels: model(settings.scaled(pixels)).log_softmax(1), inputs, ["log_probs"], metadata)


def _image_generator(trained: TrainedImageGenerator) -> _Plan:
    inputs = {"noise": (zeros(trained.model.steps, 1, trained.model.latent), {1: "batch"})}
    return _Plan(lambda model, noise: model._frames(noise)[-1], inputs, ["images"], {"task": "draw"})


_PLANS: dict[type, Any] = {
    TrainedLanguageModel: _language_model,
    TrainedTextClassifier: _text_classifier,
    TrainedImageClassifier: _image_classifier,
    TrainedImageGenerator: _image_generator,
}


def _program(trained: Any) -> tuple[Any, dict[str, Any]]:
    """The graph and its metadata. The imports are here, as every other command would wait for them."""
    from pydl import onnx
    from pydl.tasks._text.linear.onnx_graph import linear_program

    if isinstance(trained, TrainedLinearClassifier):
        contents = trained._linear.contents()
        terms = contents["terms"]
        metadata = {
            "ngrams": terms["ngrams"],
            "characters": {key: terms[key] for key in ("shortest", "longest", "lead")},
        }
        return linear_program(trained._linear), _text_metadata(trained, contents["hashes"]) | metadata
    plan = _PLANS[type(trained)](trained)
    examples, free_axes = zip(*plan.inputs.values(), strict=True)
    served, names = _Served(trained.model, plan.run), list(plan.inputs)
    program = onnx.export(served, examples, input_names=names, output_names=plan.outputs, dynamic_shapes=free_axes)
    return program, plan.metadata


def export(folder: PathArgument, out: PathArgument) -> Path:
    """Write the model that `pydl train` left in `folder` as the ONNX file `out`. Needs the `onnx` extra."""
    if isinstance(trained := load(folder), TrainedTagger):
        raise UnsupportedError(f"{os.fspath(folder)}: it holds a tagger, whose CRF cannot be written as ONNX.")
    if os.path.realpath(out) in (os.path.realpath(folder), os.path.realpath(Path(folder, MODEL_FILE))):
        raise ArgumentError(f"{os.fspath(out)}: that is the trained model itself. Give a new file, such as model.onnx.")
    if type(trained) not in (*_PLANS, TrainedLinearClassifier):
        raise ArgumentError(f"{os.fspath(folder)}: a pretrained or fine-tuned model cannot be exported.")
    program, metadata = _program(trained)
    for key, value in {"version": FORMAT_VERSION, **metadata}.items():
        program._proto.metadata_props.add(key=f"pydl.{key}", value=json.dumps(value))
    require_writable(out)
    program.save(out)
    return Path(out)
