"""The harness must notice each kind of fault."""

import os
import sys

import pytest

import pydl
from fuzz.harness import fuzz


def faulty(folder):
    def attempt(random):
        if random.random() < 0.5:
            raise KeyError("not pydl's")
        try:
            bytes(1 << 31)
        except MemoryError:
            raise pydl.errors.FileFormatError("disguised") from None

    return attempt


def crashing(folder):
    return lambda random: os._exit(3)


def test_foreign_errors_and_large_allocations_are_faults(monkeypatch):
    monkeypatch.delenv("PYDL_FUZZ_SECONDS", raising=False)
    with pytest.raises(AssertionError, match="not pydl's") as caught:
        fuzz(faulty, 20)
    if sys.platform == "linux" and "asan" not in os.environ.get("LD_PRELOAD", ""):
        assert "disguised" in str(caught.value)


def test_a_crash_names_its_case():
    with pytest.raises(AssertionError, match=r"exit status 3 in case \d"):
        fuzz(crashing)
