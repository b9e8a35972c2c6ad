# The kinds of device on which this thread's products may round their operands. pydl/amp has the public interface.
cdef enum:
    ROUNDS_ON_CPU = 1
    ROUNDS_ON_CUDA = 2


cpdef int autocast_devices() noexcept

# Returns what they were.
cpdef int swap_autocast_devices(int devices) noexcept
