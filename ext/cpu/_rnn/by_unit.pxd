from numpy cimport ndarray

from pydl._core.cpu._rnn.by_sequence cimport StepLoop
from pydl._core.cpu._runtime.native cimport Product


# How many groups suit `loop`, or 0 if it is better shared by sequences.
cdef ptrdiff_t unit_groups_for(const StepLoop* loop, ndarray weight) noexcept

# As run_by_sequence.
cdef ndarray run_by_unit(const StepLoop* loop, ndarray weight, const Product* projection, ptrdiff_t count)
