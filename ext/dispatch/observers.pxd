# Whether a profile or an anomaly check is on. If not, nothing else in watching.pyx is ever called.
cdef bint is_watching() noexcept
