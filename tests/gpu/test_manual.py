"""The manual's code that uses a GPU."""

import pytest

from support.manual import CHECKOUT, PAGES, blocks_in, commands_that_need, run_pydl, write_samples


@pytest.mark.parametrize("words", commands_that_need("cuda-sim"), ids=" ".join)
def test_command(words, tmp_path, monkeypatch):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    run_pydl([*words, "--hidden", "8"])  # The emulator is slow.


def test_the_example_takes_the_gpu():
    (code,) = [block.code for block in blocks_in(PAGES[CHECKOUT / "docs/cuda.md"]) if block.language == "python"]
    exec(code, variables := {})
    assert variables["output"].is_cuda
