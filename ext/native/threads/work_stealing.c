#include "work_stealing.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "spinning.h"

#define MIN_ROUNDS_TO_SHARE 4 /* The task that asks has waited for about one, and starts with cold caches. */

/* What a task can spare. A state from 0 up is the number of another, which has asked and waits for the answer. */
enum { NOT_STARTED = -3, NOTHING, SOME };

typedef struct {
    _Alignas(128) atomic_ptrdiff_t state;
    Share received; /* While this task waits, the one that it has asked may write here. */
} TaskState;

typedef struct {
    const Chains *work;
    TaskState *states;
} Run;

static bool can_spare(const Chains *work, const Share *share) {
    return share->stop - share->first > 1 && work->rounds - share->round >= MIN_ROUNDS_TO_SHARE;
}

static void hand_over(const Run *run, Share *share, ptrdiff_t asker) {
    const ptrdiff_t middle = (share->first + share->stop) / 2;
    run->work->put_down(run->work->job, share);
    run->states[asker].received = (Share){asker, middle, share->stop, share->round};
    share->stop = middle;
}

static void run_share(const Run *run, Share share, void *scratch) {
    const Chains *work = run->work;
    atomic_ptrdiff_t *own = &run->states[share.task].state;
    work->take_up(work->job, &share);
    for (; share.round < work->rounds; share.round++) {
        const ptrdiff_t state = *own;
        if (state >= 0 && can_spare(work, &share)) hand_over(run, &share, state);
        const ptrdiff_t offer = can_spare(work, &share) ? SOME : NOTHING;
        if (state != offer) *own = offer; /* This is also the answer, or the refusal. */
        work->advance(work->job, &share, scratch);
    }
    work->put_down(work->job, &share);
}

static bool ask(const Run *run, ptrdiff_t own, ptrdiff_t other) {
    atomic_ptrdiff_t *state = &run->states[other].state;
    Share *received = &run->states[own].received;
    ptrdiff_t expected = SOME;
    *received = (Share){0};
    if (*state != SOME || !atomic_compare_exchange_strong(state, &expected, own)) return false;
    wait_while_equal(state, own);
    return received->stop > 0;
}

/* A task that has not started is left to the pool, which hands out the whole of it. */
static bool find_work(const Run *run, ptrdiff_t own) {
    const ptrdiff_t tasks = run->work->tasks;
    for (ptrdiff_t task = 0; task < tasks; task++)
        if (run->states[task].state == NOT_STARTED) return false;
    for (ptrdiff_t step = 1; step < tasks; step++)
        if (ask(run, own, (own + step) % tasks)) return true;
    return false;
}

static void run_task(void *argument, ptrdiff_t task, void *scratch) {
    const Run *run = argument;
    const ptrdiff_t chains = run->work->chains_per_task;
    run_share(run, (Share){task, task * chains, (task + 1) * chains, 0}, scratch);
    while (can_spare(run->work, &(Share){.stop = chains}) && find_work(run, task))
        run_share(run, run->states[task].received, scratch);
}

int run_chains(const Chains *work) {
    TaskState states[work->tasks];
    for (ptrdiff_t task = 0; task < work->tasks; task++) atomic_init(&states[task].state, NOT_STARTED);
    return pool_run(run_task, &(Run){work, states}, work->tasks);
}
