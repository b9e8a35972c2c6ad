/* The one thread pool. Safe to call from several threads at once, and across fork(). */
#ifndef PYDL_POOL_H
#define PYDL_POOL_H

#include <stddef.h>

#define POOL_MAX_THREADS 256
#define POOL_SCRATCH_BYTES (1280 * 1024)

/* One piece of a job. `scratch` is POOL_SCRATCH_BYTES of 64-byte aligned memory, private to the running thread.
   Only the task of a one-task job may start jobs of its own, which reuse its scratch memory. */
typedef void (*Task)(void *job, ptrdiff_t index, void *scratch);

/* Run task(job, i) for every i in [0, count), with denormals flushed, and return when all have finished.
   Each thread starts on a run of neighbouring indices, the same
   from job to job, but any thread may run any index. Returns -1, having run nothing, if memory is exhausted. */
int pool_run(Task task, void *job, ptrdiff_t count);

/* The number of threads includes the caller of pool_run. */
void pool_set_threads(int threads);
int pool_threads(void);

#endif
