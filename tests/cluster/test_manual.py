"""The manual's commands that need Ray."""

import pytest

from support.manual import commands_that_need, run_pydl, write_samples

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("default")]
CPUS = 2


@pytest.mark.parametrize("words", commands_that_need("cluster"), ids=" ".join)
def test_command(words, request, tmp_path, monkeypatch, capsys):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    if "--address" in words:  # Only ever the tests' own cluster.
        at = words.index("--address") + 1
        words = [*words[:at], request.getfixturevalue("nodes").address, *words[at + 1 :]]
    run_pydl(words)
    assert "Training on " in capsys.readouterr().err
