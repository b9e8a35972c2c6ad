import runpy
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("default")]
CPUS = 2


def write_digits(folder, rng):
    """A digit is a bright row."""
    for split in ("train", "t10k"):
        labels, pixels = rng.integers(0, 4, 600, np.uint8), rng.integers(0, 50, (600, 28, 28), np.uint8)
        pixels[np.arange(600), 6 + 4 * labels] = 255
        (folder / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 600, 28, 28) + pixels.tobytes())
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 600) + labels.tobytes())


def write_reviews(folder, rng):
    for split in ("train", "test"):
        for label, word in {"neg": "dull", "pos": "fine"}.items():
            (folder / split / label).mkdir(parents=True)
            for number in range(200):
                words = rng.permutation(["a", "film", "<br />", "really", word])
                (folder / split / label / f"{number}.txt").write_text(" ".join(words))


@pytest.mark.parametrize(("name", "write"), [("digits", write_digits), ("sentiment", write_reviews)])
def test_it_prepares_and_learns(name, write, nodes, tmp_path, rng, monkeypatch, capsys):
    write(tmp_path, rng)
    monkeypatch.chdir(tmp_path)
    script = str(Path(__file__).parents[2] / "examples" / "fault_tolerant" / f"{name}.py")
    monkeypatch.syspath_prepend(Path(script).parent)
    for line in ("prepare . shards", f"train shards run --epochs 4 --address {nodes.address}"):
        monkeypatch.setattr(sys, "argv", [script, *line.split()])
        runpy.run_path(script, run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
