"""The random streams that samplers and datasets draw from."""

import random
from typing import Any

import numpy as np

from pydl._core.ops.random import Generator, default_generator, manual_seed, randint


def draw_seed(generator: Generator | None) -> int:
    return int(randint(0, 2**62, (), generator=generator))


def private_stream(generator: Generator | None) -> "np.random.Generator":
    """One draw decides a whole pass, so its order does not depend on what else draws meanwhile, or on prefetching."""
    return np.random.default_rng(draw_seed(generator))


def seed_global_streams(own: int, python: int, numpy: int) -> None:
    manual_seed(own)
    random.seed(python)
    np.random.seed([*divmod(numpy, 2**32), 0])  # With the same words as Python's, it would give the same numbers.


def draw_global_seeds() -> tuple[int, int, int]:
    return draw_seed(None), random.getrandbits(62), int(np.random.randint(2**62, dtype=np.int64))


def global_state() -> dict[str, Any]:
    own = default_generator.get_state()
    return {"pydl": own, "python": random.getstate(), "numpy": np.random.get_state(legacy=False)}


def set_global_state(state: dict[str, Any]) -> None:
    twister = state["numpy"]["state"]
    if "pos" in twister and not 0 <= twister["pos"] <= len(twister["key"]) <= 624:  # NumPy would read beyond its words.
        raise ValueError(f"NumPy's generator cannot be at {twister['pos']}")
    default_generator.set_state(state["pydl"])
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
