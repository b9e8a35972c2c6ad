from numpy cimport ndarray

from pydl._core.cpu.native cimport Product
from pydl._core.cpu.sweeps cimport Sweep


# How many lanes suit `sweep`, or 0 if it is better shared by sequences.
cdef ptrdiff_t lanes_for(const Sweep* sweep, ndarray weight) noexcept

# As run_sweep.
cdef ndarray run_in_lanes(const Sweep* sweep, ndarray weight, const Product* projection, ptrdiff_t count)
