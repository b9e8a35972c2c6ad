"""Large draws. They have the same bits as the CPU's, and take the same from the generator."""
from pydl._core.cuda._runtime.launcher import load, per_element
from pydl._core.cuda.memory import empty, from_host

KERNELS = load("random")
GROUP = 32  # As in native/random.h.
DOUBLES_PER_THREAD = 16  # A thread's jump to its place in the stream costs more than its draws.


def draw(tuple shape, key, is_normal):
    out = empty(shape, "float32")
    counters = (out.size + GROUP - 1) // GROUP * (GROUP // 2)
    KERNELS.draw(per_element(counters), counters, out.reshape(-1), key, is_normal)
    return out


def draw_doubles(tuple shape, source, is_normal):
    """A normal number takes a varying count of words from the stream, so no thread could find its place."""
    if is_normal:
        return from_host(source.standard_normal(shape))
    out, stream = empty(shape, "float64"), source.bit_generator
    with stream.lock:
        before = stream.state
        stream.advance(out.size)  # This also forgets a spare 32 bits, which drawing doubles would keep.
        stream.state = before | {"state": stream.state["state"]}
    start, increment = [divmod(before["state"][name], 1 << 64) for name in ("state", "inc")]
    KERNELS.continue_stream(per_element(out.size // DOUBLES_PER_THREAD + 1), out.size, out, *start, *increment)
    return out
