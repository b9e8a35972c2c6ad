# `array.shape`, without building a tuple if a recent array had the same. For the paths that every op takes.
cdef tuple shared_shape(object array)

# `array.reshape(shape)`, but `array` itself if it has that shape.
cdef object with_shape(object array, tuple shape)


cdef inline bint are_equal(tuple shape, tuple other) except -1:
    """Mostly they are one tuple, or hold the same objects."""
    if shape is other or (len(shape) == 1 == len(other) and shape[0] is other[0]):
        return True
    return shape == other
