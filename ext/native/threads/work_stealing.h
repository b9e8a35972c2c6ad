/* Chains of many short rounds of work on the pool. Each chain is independent of the others. */
#ifndef PYDL_WORK_STEALING_H
#define PYDL_WORK_STEALING_H

#include "pool.h"

/* The chains [first, stop), in the hands of one task, with `round` the next to be run. */
typedef struct {
    ptrdiff_t task, first, stop, round;
} Share;

typedef struct {
    void *job;
    ptrdiff_t rounds, tasks, chains_per_task; /* There are at most POOL_MAX_THREADS tasks. */
    /* Copy the chains' state into the task's own memory, and back to where any task can take it up. A task goes on
       from its own copy with the first chains of a share, after it has put them down to hand over the others. */
    void (*take_up)(void *job, const Share *), (*put_down)(void *job, const Share *);
    void (*advance)(void *job, const Share *, void *scratch);
} Chains;

/* Each task advances its chains together, and waits for nobody. One that has finished takes over half of another's,
   so a slow core delays the end less. Results must not depend on which chains go together. Returns as pool_run does. */
int run_chains(const Chains *);

#endif
