#include "lockstep.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "spinning.h"

/* Counts of rounds. The other threads watch only `finished`, so a claim stays in its thread's own cache. */
typedef struct {
    _Alignas(128) atomic_ptrdiff_t claimed; /* Processors fetch lines in pairs. */
    _Alignas(128) atomic_ptrdiff_t finished;
} Lane;

typedef struct {
    Round work;
    void *job;
    ptrdiff_t rounds, lane_count;
    Lane *lanes;
} Lockstep;

static bool run_if_unclaimed(const Lockstep *all, ptrdiff_t round, ptrdiff_t index, void *scratch) {
    Lane *lane = &all->lanes[index];
    ptrdiff_t unclaimed = round;
    if (lane->claimed != round || !atomic_compare_exchange_strong(&lane->claimed, &unclaimed, round + 1)) return false;
    all->work(all->job, round, index, scratch);
    atomic_store_explicit(&lane->finished, round + 1, memory_order_release);
    return true;
}

/* A thread waits only for work that another has begun, so the tasks may also run one after the other.
   In any round, no lane's `finished` is less than `round`. */
static void follow_lane(void *argument, ptrdiff_t own, void *scratch) {
    const Lockstep all = *(Lockstep *)argument;
    const ptrdiff_t done_by_others = all.lanes[own].finished;
    bool was_covering = false;
    for (ptrdiff_t round = done_by_others > 0 ? done_by_others - 1 : 0; round < all.rounds; round++) {
        run_if_unclaimed(&all, round, own, scratch);
        bool is_covering = false;
        for (ptrdiff_t step = 1; step < all.lane_count; step++) {
            const ptrdiff_t other = (own + step) % all.lane_count;
            if (was_covering || !changes_soon(&all.lanes[other].finished, round))
                is_covering |= run_if_unclaimed(&all, round, other, scratch);
        }
        for (ptrdiff_t index = 0; index < all.lane_count; index++) wait_while_equal(&all.lanes[index].finished, round);
        was_covering = is_covering;
    }
}

int run_in_lockstep(Round work, void *job, ptrdiff_t rounds, ptrdiff_t lane_count) {
    Lane lanes[lane_count];
    for (ptrdiff_t index = 0; index < lane_count; index++) {
        atomic_init(&lanes[index].claimed, 0);
        atomic_init(&lanes[index].finished, 0);
    }
    Lockstep all = {work, job, rounds, lane_count, lanes};
    return pool_run(follow_lane, &all, lane_count);
}
