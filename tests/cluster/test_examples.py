import runpy
import sys

import pytest

from support.manual import CHECKOUT, write_digits

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("default")]
CPUS = 2


def write_reviews(folder, rng):
    for split in ("train", "test"):
        for label, word in {"neg": "dull", "pos": "fine"}.items():
            (folder / split / label).mkdir(parents=True)
            for number in range(200):
                words = rng.permutation(["a", "film", "<br />", "really", word])
                (folder / split / label / f"{number}.txt").write_text(" ".join(words))


@pytest.mark.parametrize("name", ["digits", "sentiment"])
def test_it_prepares_and_learns(name, nodes, tmp_path, rng, monkeypatch, capsys):
    write_digits(tmp_path / "digits", 600)
    write_reviews(tmp_path / "sentiment", rng)
    monkeypatch.chdir(tmp_path)
    script = CHECKOUT / "examples" / "fault_tolerant" / f"{name}.py"
    monkeypatch.syspath_prepend(script.parent)
    for line in (f"prepare {name} shards", f"train shards run --epochs 4 --address {nodes.address}"):
        monkeypatch.setattr(sys, "argv", [str(script), *line.split()])
        runpy.run_path(str(script), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
