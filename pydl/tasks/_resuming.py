"""How the run in a folder cut its text, which it must keep to until it ends."""

from contextlib import suppress
from pathlib import Path

from pydl.errors import PydlError
from pydl.io._container.scratch import load_mapped


def saved_facts(folder: Path) -> dict[str, str]:
    """The fingerprint of the training set of the run in `folder`, or nothing if there is no run that can go on."""
    for name in ("checkpoint.safetensors", "checkpoint.previous.safetensors"):
        with suppress(PydlError, LookupError, TypeError, AttributeError):  # The trainer says what is wrong with it.
            identity = load_mapped(folder / name)["identity"]
            return {key.removeprefix("training set's "): fact for key, fact in identity.items()}
    return {}


def model_version(facts: dict[str, str], newest: int) -> int:
    """Runs that make a model of version 1 did not always record that."""
    return 1 if facts and facts.get("model version", "1") == "1" else newest
