"""A file of each format version must open in every later release. Add files to stored/; never rewrite one."""

import math
from pathlib import Path

import pytest

import pydl
from support.checks import assert_close
from support.texts import write_text

STORED = Path(__file__).parent / "stored"


def test_container_format_1():
    contents = pydl.load(STORED / "container-1.safetensors")
    contents["weight"].add_(1)
    assert contents["tied"].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (contents[3][0], contents[3][1].tolist(), contents[3][1].dtype) == ((None, -math.inf, "é"), [7], "uint16")
    layer = pydl.nn.SoftmaxTree(2, pydl.Tree.from_counts([1, 1, 1, 1]))
    layer.load_state_dict(contents["tree"])
    assert_close(15 * layer.log_prob(pydl.zeros(1, 2)).exp(), [[1, 2, 4, 8]])


def test_language_model_version_1(tmp_path):
    model = pydl.tasks.load(STORED / "lm-1.safetensors")
    assert model.evaluate(write_text(tmp_path / "text", 100))["perplexity"] == pytest.approx(1.326675, rel=1e-5)
    assert model.generate("dogs", words=3, temperature=0) == "dogs chase big cats"
