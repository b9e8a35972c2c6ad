"""The default generator's seed and state. The same functions are at the top level."""

from pydl._core.ops.random import manual_seed
from pydl._ops.random import get_rng_state, initial_seed, seed, set_rng_state

__all__ = ["get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]
