#include "relay.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "spinning.h"

#define MIN_ROUNDS_TO_SHARE 4 /* The task that asks has waited for about one, and starts with cold caches. */

/* What a task can spare. A state from 0 up is the number of another, which has asked and waits for the answer. */
enum { NOT_STARTED = -3, NOTHING, SOME };

typedef struct {
    _Alignas(128) atomic_ptrdiff_t state;
    Leg received; /* While this task waits, the one that it has asked may write here. */
} Runner;

typedef struct {
    const Relay *relay;
    Runner *runners;
} Race;

static bool can_spare(const Relay *relay, const Leg *leg) {
    return leg->stop - leg->first > 1 && relay->rounds - leg->round >= MIN_ROUNDS_TO_SHARE;
}

static void hand_over(const Race *race, Leg *leg, ptrdiff_t asker) {
    const ptrdiff_t middle = (leg->first + leg->stop) / 2;
    race->relay->put_down(race->relay->job, leg);
    race->runners[asker].received = (Leg){asker, middle, leg->stop, leg->round};
    leg->stop = middle;
}

static void run_leg(const Race *race, Leg leg, void *scratch) {
    const Relay *relay = race->relay;
    atomic_ptrdiff_t *own = &race->runners[leg.task].state;
    relay->take_up(relay->job, &leg);
    for (; leg.round < relay->rounds; leg.round++) {
        const ptrdiff_t state = *own;
        if (state >= 0 && can_spare(relay, &leg)) hand_over(race, &leg, state);
        const ptrdiff_t offer = can_spare(relay, &leg) ? SOME : NOTHING;
        if (state != offer) *own = offer; /* This is also the answer, or the refusal. */
        relay->advance(relay->job, &leg, scratch);
    }
    relay->put_down(relay->job, &leg);
}

static bool ask(const Race *race, ptrdiff_t own, ptrdiff_t other) {
    atomic_ptrdiff_t *state = &race->runners[other].state;
    Leg *received = &race->runners[own].received;
    ptrdiff_t expected = SOME;
    *received = (Leg){0};
    if (*state != SOME || !atomic_compare_exchange_strong(state, &expected, own)) return false;
    wait_while_equal(state, own);
    return received->stop > 0;
}

/* A task that has not started is left to the pool, which hands out the whole of it. */
static bool find_work(const Race *race, ptrdiff_t own) {
    const ptrdiff_t tasks = race->relay->tasks;
    for (ptrdiff_t task = 0; task < tasks; task++)
        if (race->runners[task].state == NOT_STARTED) return false;
    for (ptrdiff_t step = 1; step < tasks; step++)
        if (ask(race, own, (own + step) % tasks)) return true;
    return false;
}

static void run_task(void *argument, ptrdiff_t task, void *scratch) {
    const Race *race = argument;
    const ptrdiff_t chains = race->relay->chains_per_task;
    run_leg(race, (Leg){task, task * chains, (task + 1) * chains, 0}, scratch);
    while (can_spare(race->relay, &(Leg){.stop = chains}) && find_work(race, task))
        run_leg(race, race->runners[task].received, scratch);
}

int run_relay(const Relay *relay) {
    Runner runners[relay->tasks];
    for (ptrdiff_t task = 0; task < relay->tasks; task++) atomic_init(&runners[task].state, NOT_STARTED);
    return pool_run(run_task, &(Race){relay, runners}, relay->tasks);
}
