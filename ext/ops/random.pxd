# The NumPy generator behind a pydl Generator, or behind the default one for None.
cdef object random_source(str op, object generator)

# 64 random bits from the default generator, for a kernel that hashes its own.
cdef object next_seed()
