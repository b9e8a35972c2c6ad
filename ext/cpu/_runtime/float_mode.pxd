cdef extern from "threads/float_mode.h" nogil:
    ctypedef unsigned long long FloatMode

    FloatMode keep_denormals()
    void set_float_mode(FloatMode mode)
