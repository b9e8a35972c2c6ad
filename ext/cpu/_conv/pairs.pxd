from numpy cimport ndarray


# Whether a pass should run on bfloat16 pairs, if the axis to pair has `terms` and it uses each element `uses` times.
cdef bint suits_pairs(ndarray operand, ptrdiff_t terms, ptrdiff_t uses) except -1

# Round `array`, and halve `axis` by pairing neighbours within each of its `groups`. An odd one out gets a zero.
cdef ndarray in_pairs(ndarray array, int axis, ptrdiff_t groups)
