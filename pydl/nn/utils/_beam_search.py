"""Beam search over a batch, for any model that writes one token at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pydl._core.ops._shared.host_ids import check_ids, host_integers
from pydl._core.ops.creation import from_numpy
from pydl._core.tensor.tensor import Tensor
from pydl._nested import leaves, map_leaves, tensors_in
from pydl._ops.arguments import checked_dim, checked_floating, checked_integer, checked_number, require
from pydl.autograd import no_grad
from pydl.errors import ArgumentError, DTypeError, ShapeError, kind_of

OP = "beam_search"
MOST_BEAMS = 1 << 16


class Beams(NamedTuple):
    """`tokens` (batch, beams, longest), padded with the end token, and `scores` (batch, beams), the best first."""

    tokens: Tensor
    scores: Tensor


def _with_dims(function: Callable[[Tensor, int], Any], state: Any, state_dim: Any) -> Any:
    """`state` with function(tensor, its batch's dimension) for each tensor that has one."""

    def apply(part: Any, dim: Any) -> Any:
        if not isinstance(part, Tensor) or not part.ndim or dim is None:
            return part
        return function(part, checked_dim(OP, dim, part.ndim) if part.ndim > 1 else 0)

    if not isinstance(state_dim, tuple | list | dict):
        return map_leaves(lambda part: apply(part, state_dim), state)
    if isinstance(state, dict) and isinstance(state_dim, dict) and state.keys() == state_dim.keys():
        return {key: _with_dims(function, part, state_dim[key]) for key, part in state.items()}
    if isinstance(state, tuple | list) and not isinstance(state_dim, dict) and len(state) == len(state_dim):
        parts = [_with_dims(function, *pair) for pair in zip(state, state_dim, strict=True)]
        return type(state)(*parts) if hasattr(state, "_fields") else type(state)(parts)
    raise ArgumentError(f"{OP}: `state_dim` is {state_dim!r}, which does not have the parts of the state.")


def _take_rows(state: Any, state_dim: Any, rows: NDArray[np.int64], count: int) -> Any:
    def take(part: Tensor, dim: int) -> Tensor:
        if part.size(dim) != count:
            raise ShapeError(
                f"{OP}: a tensor of the state has shape {tuple(part.shape)}, but it needs {count} rows along dimension "
                f"{dim}. Set `state_dim`."
            )
        return part.index_select(dim, from_numpy(rows).to(part.device))

    return _with_dims(take, state, state_dim)


def _first_tokens(start: Tensor | int, state: Any, state_dim: Any) -> NDArray[np.int64]:
    tokens, sizes = host_integers(OP, "start", start), list[int]()
    if tokens.ndim > 1:
        raise ShapeError(f"{OP}: `start` must be a token, or one for each sequence, but it has shape {tokens.shape}.")
    _with_dims(lambda part, dim: sizes.append(part.size(dim)), state, state_dim)
    return tokens if tokens.ndim else np.full(sizes[0] if sizes else 1, tokens)


def _checked_step(returned: Any, rows: int, end: int) -> tuple[Tensor, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise DTypeError(f"{OP}: `step` must return (log_probs, state), not {kind_of(returned)}.")
    log_probs = checked_floating(OP, "log_probs", returned[0])
    if log_probs.ndim != 2 or log_probs.size(0) != rows:
        raise ShapeError(f"{OP}: `step` must give log_probs of ({rows}, classes), not {tuple(log_probs.shape)}.")
    check_ids(OP, "end", np.array([end], np.int64), log_probs.size(1))
    return log_probs, returned[1]


def _best(scores: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The index of the `count` best in each row. Of equals, the first comes first."""
    return np.arange(len(scores))[:, None], np.argsort(-scores, axis=1, kind="stable")[:, :count]


@no_grad()
def beam_search(
    step: Callable[[Tensor, Any], tuple[Tensor, Any]],
    state: Any,
    start: Tensor | int,
    end: int,
    beams: int = 5,
    max_length: int = 100,
    *,
    length_penalty: float = 0.0,
    state_dim: Any = -2,
) -> Beams:
    """The `beams` best continuations that it finds for each sequence of a batch: (tokens, scores).

    `step(tokens, state)` returns (log_probs, state). It always gets batch * beams rows, with each sequence's beams side
    by side: `tokens` is (rows,) and `log_probs` is (rows, classes). `start` is the first token, or one a sequence.

    `state` is None, a tensor, or tuples, lists and dicts of them, with a row for each sequence. The rows lie along
    `state_dim`, as in a recurrent layer's state, or along a vector. `state_dim` may also be nested as the state is,
    with None for a part that is to be left alone.

    A continuation stops with `end`, or at `max_length` tokens. Its score is its log-probability, that of `end`
    included, over length ** length_penalty. `tokens` is (batch, beams, longest), without `start` and padded with `end`.
    `scores` is (batch, beams), the best first, and minus infinity where there are no more continuations.
    """
    end, beams = checked_integer(OP, "end", end), checked_integer(OP, "beams", beams)
    max_length = checked_integer(OP, "max_length", max_length)
    penalty = float(checked_number(OP, "length_penalty", length_penalty))
    require(OP, callable(step), "step", step, "a function")
    require(OP, 1 <= beams <= MOST_BEAMS, "beams", beams, f"from 1 to {MOST_BEAMS}")
    require(OP, max_length >= 1, "max_length", max_length, "at least 1")
    require(OP, 0 <= penalty <= 10, "length_penalty", penalty, "from 0 to 10")
    if any(isinstance(part, np.ndarray) for part in leaves(state)):
        raise DTypeError(f"{OP}: `state` holds a NumPy array, but only tensors can follow their beams.")
    tokens = _first_tokens(start, state, state_dim)
    batch, device = len(tokens), next((each.device for each in tensors_in([start, state])), "cpu")
    state = _take_rows(state, state_dim, np.arange(batch).repeat(beams), batch)
    tokens, scores = tokens.repeat(beams), np.full((batch, beams), -np.inf)
    ended_scores, scores[:, 0] = scores.copy(), 0  # The beams begin alike, so only one counts.
    written = ended = np.zeros((batch, beams, 0), np.int64)

    for length in range(1, max_length + 1):
        log_probs, state = _checked_step(step(from_numpy(tokens).to(device), state), batch * beams, end)
        # Only these can come first among the ended, or go on. Finding them is most of the work, and is compiled.
        width, device = min(beams + 1, log_probs.size(1)), log_probs.device
        gains, choices = (each.numpy(force=True).reshape(batch, beams, width) for each in log_probs.topk(width))
        is_alive = np.broadcast_to(scores[:, :, None] > -np.inf, gains.shape)  # The others' rows may hold anything.
        if not (gains[is_alive] < np.inf).all():
            raise ArgumentError(f"{OP}: `step` gave a log-probability that is NaN or infinite, for token {length}.")
        totals = (scores[:, :, None] + np.where(is_alive, gains, 0)).reshape(batch, beams * width)
        leading = _best(totals, 2 * beams)  # Each beam has one way to end, so at least half of these go on.
        totals, choices, parents = totals[leading], choices.reshape(totals.shape)[leading], leading[1] // width
        longer = np.concatenate([written[leading[0], parents], choices[:, :, None]], 2)
        stops = (choices == end) | (length == max_length)

        finals = np.where(stops, totals / length**penalty, -np.inf)[:, :beams]
        ended_scores = np.concatenate([ended_scores, finals], 1)
        ended = np.concatenate([np.concatenate([ended, np.full((batch, beams, 1), end)], 2), longer[:, :beams]], 1)
        kept = _best(ended_scores, beams)
        ended_scores, ended = ended_scores[kept], ended[kept]

        going_on = _best(totals := np.where(stops, -np.inf, totals), beams)
        scores, written, tokens = totals[going_on], longer[going_on], choices[going_on].ravel()
        # A log-probability can only fall, so this is the most that each sequence's best beam could still score.
        scores[scores[:, 0] / max_length**penalty <= ended_scores[:, -1]] = -np.inf
        if (scores == -np.inf).all():
            break
        state = _take_rows(state, state_dim, (going_on[0] * beams + parents[going_on]).ravel(), batch * beams)

    ended[ended_scores == -np.inf] = end
    longest = (ended != end).sum(2).max(initial=0) + 1
    result = Beams(from_numpy(ended[:, :, :longest].copy()), from_numpy(ended_scores).to(log_probs.dtype))
    return Beams(*(each.to(device) for each in result))
