/* Work for an idle thread of the pool, while the caller carries on with something else. */
#ifndef PYDL_ERRANDS_H
#define PYDL_ERRANDS_H

#include "pool.h"

/* task(job, 0), which starts no job of its own. */
typedef struct {
    Task task;
    void *job;
    int slot; /* This and the next are the pool's. */
    _Atomic int is_done;
} Errand;

/* Offer `errand` to the workers. It and all that it uses must stay untouched until pool_finish has returned. */
void pool_post(Errand *errand);

/* Wait for a posted errand, or run it here if no worker has begun. Returns -1, having run nothing, as pool_run does. */
int pool_finish(Errand *errand);

#endif
