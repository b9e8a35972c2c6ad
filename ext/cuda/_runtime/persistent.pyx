"""How a recurrent layer is shared out among the blocks of kernels/persistent_rnn.cu, if it fits at all."""
from functools import lru_cache

from pydl._core.cuda._runtime.teams import grid_of

MAX_THREADS, TILE = 512, 4  # As in persistent_rnn.cu.
# These three come from counting instructions, and have not been tuned on a GPU.
MOST_SEQUENCES = 8  # For a team, whose blocks take them through the cell one after another.
SMALLEST_SLICE = 32 << 10  # Bytes. A team grows into idle multiprocessors until its slices are this small.
WEIGHTS_PER_THREAD = 64


cdef inline Py_ssize_t ceil_divide(Py_ssize_t a, Py_ssize_t b) noexcept:
    return (a + b - 1) // b


cdef tuple block_for(Py_ssize_t team_size, Py_ssize_t sequences, Py_ssize_t depth, Py_ssize_t width):
    """Its threads, and its elements of shared memory: weights, vectors, states and partial sums."""
    hidden, padded, columns = min(depth, width), 4 * ceil_divide(depth, 4), ceil_divide(width, team_size)
    threads = min(MAX_THREADS, 32 * ceil_divide(max(hidden, padded * columns // WEIGHTS_PER_THREAD), 32))
    return threads, padded * columns + sequences * (padded + 2 * hidden) + TILE * max(threads, columns)


@lru_cache(1024)
def plan(limits, Py_ssize_t batch, Py_ssize_t depth, Py_ssize_t width, Py_ssize_t itemsize):
    """The grid and the size of its teams, for products of `batch` vectors with a (depth, width) matrix. Or None.

    A single block that can hold the whole matrix waits for no other, and so is not given a team.
    """
    for team_size in range(1, limits.largest_team + 1):
        sequences = ceil_divide(batch, limits.multiprocessors // team_size)
        if sequences > MOST_SEQUENCES:
            break
        if block_for(team_size, sequences, depth, width)[1] * itemsize > limits.shared_bytes:
            continue
        teams = ceil_divide(batch, sequences)
        if team_size > 1:
            team_size = max(team_size, min(limits.multiprocessors // teams, depth * width * itemsize // SMALLEST_SLICE))
        threads, elements = block_for(team_size, sequences, depth, width)
        return grid_of(teams, team_size, threads, elements * itemsize), team_size
    return None
