from pydl._core.cpu._runtime.native cimport Task


# Run task(job, i, workspace) for i in [0, count), each with `size` private bytes, however many that is.
cdef int run_with_workspace(Task task, void* job, ptrdiff_t count, double cost, double size) except -1

# How many tasks a job of this cost should have at least.
cdef ptrdiff_t tasks_for(double cost) noexcept
