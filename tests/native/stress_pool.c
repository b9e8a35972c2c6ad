/* Drives ext/native/threads/pool.c as hard as Python threads could. stress-pool.sh runs it under ThreadSanitizer, for which
   the tasks' plain reads and writes are races unless the pool orders them. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "threads/async_task.h"
#include "threads/lockstep.h"
#include "threads/pool.h"
#include "threads/work_stealing.h"

#define MOST_TASKS 40
#define MOST_LANES 6
#define MOST_CHAINS 5 /* In one task. */
#define CALLERS 3
#define MOST_ASYNC 10 /* More than the pool has slots for. */
#define NAP_MICROSECONDS (3 * SPIN_NANOSECONDS / 1000) /* Long enough for the other threads to fall asleep. */

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static void fail(const char *condition, int line) {
    fprintf(stderr, "stress_pool.c:%d: not true: %s\n", line, condition);
    _exit(1);
}

typedef struct {
    pthread_t caller;
    int step, is_slow;
    int totals[MOST_TASKS];
} Job;

static atomic_long tasks_run_by_workers;

static void add_step(void *argument, ptrdiff_t index, void *scratch) {
    Job *job = argument;
    volatile int *first = scratch, *last = (int *)((char *)scratch + POOL_SCRATCH_BYTES) - 1;
    *first = *last = job->step + (int)index;
    const int is_worker = !pthread_equal(job->caller, pthread_self());
    /* The first task dawdles until the workers have woken, and theirs until the caller has gone to sleep. */
    if (job->is_slow && (index == 0 || is_worker)) usleep(index == 0 ? NAP_MICROSECONDS : 3 * NAP_MICROSECONDS);
    REQUIRE(*first == *last);
    job->totals[index] += *first;
    /* Relaxed, so that counting orders nothing on the pool's behalf. */
    if (is_worker) atomic_fetch_add_explicit(&tasks_run_by_workers, 1, memory_order_relaxed);
}

static void run_job(int step, int count, int is_slow) {
    Job job = {.caller = pthread_self(), .step = step, .is_slow = is_slow};
    REQUIRE(pool_run(add_step, &job, count) == 0);
    for (int i = 0; i < MOST_TASKS; i++) REQUIRE(job.totals[i] == (i < count ? step + i : 0));
}

static void run_inner_job(void *step, ptrdiff_t index, void *scratch) {
    (void)index, (void)scratch;
    run_job(*(int *)step, MOST_TASKS, 0);
}

/* A job runs while the async tasks are out, and they are collected in either order. */
static void run_async_tasks(int step, int count, int is_slow) {
    Job jobs[MOST_ASYNC];
    AsyncTask async_tasks[MOST_ASYNC];
    for (int i = 0; i < count; i++) {
        jobs[i] = (Job){.caller = pthread_self(), .step = step + i, .is_slow = is_slow};
        async_tasks[i].task = add_step, async_tasks[i].job = &jobs[i];
        pool_post(&async_tasks[i]);
    }
    run_job(step, step % MOST_TASKS, is_slow);
    for (int done = 0; done < count; done++) {
        const int i = step % 2 ? done : count - 1 - done;
        REQUIRE(pool_finish(&async_tasks[i]) == 0);
        REQUIRE(jobs[i].totals[0] == step + i);
    }
}

/* Each round of each lane reads all that the round before wrote, and some lanes are late. */
typedef struct {
    int lanes, is_slow;
    long values[2][MOST_LANES];
} Rounds;

static void pass_on(void *argument, ptrdiff_t round, ptrdiff_t lane, void *scratch) {
    (void)scratch;
    Rounds *rounds = argument;
    if (rounds->is_slow && round % 8 == lane) usleep(NAP_MICROSECONDS);
    for (int other = 0; other < rounds->lanes; other++) REQUIRE(rounds->values[round % 2][other] == round);
    rounds->values[(round + 1) % 2][lane] += round == 0 ? 1 : 2;
}

static void run_rounds(int rounds, int lanes, int is_slow) {
    Rounds all = {.lanes = lanes, .is_slow = is_slow};
    REQUIRE(run_in_lockstep(pass_on, &all, rounds, lanes) == 0);
    for (int lane = 0; lane < lanes; lane++) REQUIRE(all.values[rounds % 2][lane] == rounds);
}

/* Each chain counts its rounds, in the memory of whichever task has it. The first task is slow. */
typedef struct {
    int chains_per_task, is_slow;
    long counts[MOST_LANES * MOST_CHAINS], own[MOST_LANES][MOST_CHAINS];
} Counters;

static atomic_long shares_handed_over;

static void take_up(void *argument, const Share *share) {
    Counters *all = argument;
    for (ptrdiff_t chain = share->first; chain < share->stop; chain++)
        all->own[share->task][chain - share->first] = all->counts[chain];
    if (share->first != share->task * all->chains_per_task)
        atomic_fetch_add_explicit(&shares_handed_over, 1, memory_order_relaxed);
}

static void put_down(void *argument, const Share *share) {
    Counters *all = argument;
    for (ptrdiff_t chain = share->first; chain < share->stop; chain++)
        all->counts[chain] = all->own[share->task][chain - share->first];
}

static void count_round(void *argument, const Share *share, void *scratch) {
    (void)scratch;
    Counters *all = argument;
    if (all->is_slow && share->task == 0) usleep(NAP_MICROSECONDS / 4);
    for (ptrdiff_t at = 0; at < share->stop - share->first; at++) REQUIRE(all->own[share->task][at]++ == share->round);
}

static void count_in_chains(int rounds, int tasks, int chains_per_task, int is_slow) {
    Counters all = {.chains_per_task = chains_per_task, .is_slow = is_slow};
    REQUIRE(run_chains(&(Chains){&all, rounds, tasks, chains_per_task, take_up, put_down, count_round}) == 0);
    for (int chain = 0; chain < tasks * chains_per_task; chain++) REQUIRE(all.counts[chain] == rounds);
}

static void run_jobs(int jobs, unsigned seed) {
    for (int step = 1; step <= jobs; step++) {
        const int dice = rand_r(&seed) % 64;
        if (dice == 0) usleep(NAP_MICROSECONDS);
        if (dice >= 60) run_rounds(rand_r(&seed) % 30, 1 + rand_r(&seed) % MOST_LANES, dice == 60);
        if (dice / 4 == 14)
            count_in_chains(rand_r(&seed) % 30, 1 + rand_r(&seed) % MOST_LANES, 1 + rand_r(&seed) % MOST_CHAINS, dice == 56);
        if (dice == 1) REQUIRE(pool_run(run_inner_job, &step, 1) == 0);
        if (dice % 8 == 2) run_async_tasks(step, 1 + rand_r(&seed) % MOST_ASYNC, dice == 2);
        run_job(step, rand_r(&seed) % (MOST_TASKS + 1), dice < 4);
    }
}

/* Some tasks must reach a worker, and some chains change hands, or nothing has been tested. */
static void require_working_pool(void) {
    tasks_run_by_workers = 0;
    for (int step = 1; step < 10000 && tasks_run_by_workers == 0; step++) run_job(step, MOST_TASKS, 1);
    REQUIRE(tasks_run_by_workers > 0);
    shares_handed_over = 0;
    for (int step = 1; step < 10000 && shares_handed_over == 0; step++) count_in_chains(20, 2, MOST_CHAINS, 1);
    REQUIRE(shares_handed_over > 0);
}

static void *call(void *seed) {
    run_jobs(3000, *(unsigned *)seed);
    return NULL;
}

/* ThreadSanitizer lets a child start threads only if the parent had just one. */
static void fork_and_check(void (*check)(void)) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        alarm(300);
        check();
        _exit(0);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void require_free_pool(void) {
    pool_set_threads(1);
    run_job(1, MOST_TASKS, 0);
}

static void one_caller_that_forks(void) {
    for (unsigned threads = 2; threads <= 5; threads++) {
        pool_set_threads(threads);
        run_jobs(1000, threads);
        fork_and_check(require_working_pool);
        require_working_pool();
    }
}

static void several_callers_while_resizing_and_forking(void) {
    pthread_t callers[CALLERS];
    unsigned seeds[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        seeds[i] = 100 + i;
        REQUIRE(pthread_create(&callers[i], NULL, call, &seeds[i]) == 0);
    }
    for (int round = 0; round < 100; round++) {
        pool_set_threads(1 + round % 5);
        REQUIRE(pool_threads() == 1 + round % 5);
        usleep(4 * NAP_MICROSECONDS);
        if (round % 7 == 0) fork_and_check(require_free_pool);
    }
    for (int i = 0; i < CALLERS; i++) REQUIRE(pthread_join(callers[i], NULL) == 0);
    require_working_pool();
}

int main(void) {
    alarm(600); /* A lost wake-up would hang. */
    one_caller_that_forks();
    several_callers_while_resizing_and_forking();
    pool_set_threads(1);
    puts("The pool passed its stress test.");
    return 0;
}
