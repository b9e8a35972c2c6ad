/* Many short rounds of work on the pool, each of which needs all of the one before. */
#ifndef PYDL_LOCKSTEP_H
#define PYDL_LOCKSTEP_H

#include "pool.h"

typedef void (*Round)(void *job, ptrdiff_t round, ptrdiff_t lane, void *scratch);

/* Run work(job, round, lane) for each round in turn, and for each of at most POOL_MAX_THREADS lanes. A round starts
   when the last has finished in every lane. A thread keeps to one lane, and so to its data, unless another lane's is
   missing. Handing over costs one cache line, where a job for each round costs several. Returns as pool_run does. */
int run_in_lockstep(Round work, void *job, ptrdiff_t rounds, ptrdiff_t lanes);

#endif
