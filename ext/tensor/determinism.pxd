cpdef bint is_deterministic() noexcept
