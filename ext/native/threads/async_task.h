/* Work for an idle thread of the pool, while the caller carries on with something else. */
#ifndef PYDL_ASYNC_TASK_H
#define PYDL_ASYNC_TASK_H

#include "pool.h"

/* task(job, 0), which starts no job of its own. */
typedef struct {
    Task task;
    void *job;
    int slot; /* This and the next are the pool's. */
    _Atomic int is_done;
} AsyncTask;

/* Offer `async` to the workers. It and all that it uses must stay untouched until pool_finish has returned. */
void pool_post(AsyncTask *async);

/* Wait for a posted task, or run it here if no worker has begun. Returns -1, having run nothing, as pool_run does. */
int pool_finish(AsyncTask *async);

#endif
