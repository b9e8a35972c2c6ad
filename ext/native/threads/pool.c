#include "pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "async_task.h"
#include "float_mode.h"
#include "spinning.h"

/* Long enough to bridge a run of small ops: in a virtual machine, waking a sleeper can take 0.1 ms. */
#ifndef SPIN_NANOSECONDS
#define SPIN_NANOSECONDS 2000000
#endif

/* A place to wait for a condition: spin first, then sleep. */
typedef struct {
    _Alignas(64) pthread_mutex_t mutex;
    pthread_cond_t wake;
    atomic_bool has_sleepers; /* That nobody has undertaken to wake. */
} Gate;

/* Held for the whole of a threaded job, and to start or stop workers. */
static _Alignas(64) pthread_mutex_t owner = PTHREAD_MUTEX_INITIALIZER;
static Gate work_posted = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
static Gate work_finished = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};

/* One thread's run of a job's tasks, which ends before `stop`. The job cannot end before a claimed task does, so these
   fields are stable for whoever holds a claim. All that a waiting worker reads is in one cache line, since each line
   that it fetches delays its start. */
typedef struct {
    _Alignas(64) Task task;
    void *job;
    ptrdiff_t stop;
    int share_count;
    atomic_ptrdiff_t unclaimed;
    atomic_bool stopping;
} Share;

static Share shares[POOL_MAX_THREADS]; /* The first is the caller's. */
static _Alignas(64) atomic_ptrdiff_t unfinished;

/* Async tasks that nobody has begun. Whoever takes one out of its slot runs it. */
#define ASYNC_SLOTS 8
static _Alignas(64) _Atomic(AsyncTask *) async_tasks[ASYNC_SLOTS];

static _Alignas(64) atomic_int thread_count = 1;
static pthread_t workers[POOL_MAX_THREADS];
static int worker_count;

static pthread_once_t initialised = PTHREAD_ONCE_INIT;
static pthread_key_t scratch_key;

static void wait_at(Gate *gate, bool (*is_open)(void *), void *subject) {
    if (is_open(subject)) return;
    for (int64_t start = nanoseconds(), waited = 0; waited < SPIN_NANOSECONDS; waited = nanoseconds() - start) {
        if (waited > SELFISH_NANOSECONDS) sched_yield();
        for (int spin = 0; spin < SPINS_PER_LOOK; spin++) {
            if (is_open(subject)) return;
            relax();
        }
    }
    pthread_mutex_lock(&gate->mutex);
    while (!is_open(subject)) {
        gate->has_sleepers = true; /* Before the last look, so that an opener cannot miss this thread. */
        if (!is_open(subject)) pthread_cond_wait(&gate->wake, &gate->mutex);
    }
    pthread_mutex_unlock(&gate->mutex);
}

static void wake_sleepers(Gate *gate) {
    if (!gate->has_sleepers || !atomic_exchange(&gate->has_sleepers, false)) return;
    /* Whoever raised the flag is asleep once the mutex is free. Held any longer, it would put them to sleep again. */
    pthread_mutex_lock(&gate->mutex);
    pthread_mutex_unlock(&gate->mutex);
    pthread_cond_broadcast(&gate->wake);
}

static bool worker_is_needed(void *share) {
    Share *own = share;
    bool is_needed = own->unclaimed > 0 || own->stopping;
    for (int slot = 0; slot < ASYNC_SLOTS && !is_needed; slot++) is_needed = async_tasks[slot] != NULL;
    return is_needed;
}

static bool job_is_finished(void *unused) { return (void)unused, unfinished == 0; }
static bool async_is_done(void *async) { return ((AsyncTask *)async)->is_done; }

/* Returns how many shares the job has, or 0 if no task was left. */
static int run_share(Share *share, void *scratch) {
    int share_count = 0;
    ptrdiff_t finished = 0, left = share->unclaimed;
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&share->unclaimed, &left, left - 1)) continue;
        share_count = share->share_count;
        share->task(share->job, share->stop - left, scratch);
        finished++, left = share->unclaimed;
    }
    if (finished > 0 && atomic_fetch_sub(&unfinished, finished) == finished) wake_sleepers(&work_finished);
    return share_count;
}

/* Tasks are claimed, not assigned: a worker that is descheduled or asleep leaves its share to the others. */
static void run_other_shares(const Share *own, int share_count, void *scratch) {
    for (int step = 1; step < share_count; step++) run_share(&shares[(own - shares + step) % share_count], scratch);
}

/* A job comes first, since its caller is waiting. */
static void run_async_tasks(Share *own, void *scratch) {
    for (int slot = 0; slot < ASYNC_SLOTS && own->unclaimed == 0; slot++) {
        AsyncTask *async = async_tasks[slot] == NULL ? NULL : atomic_exchange(&async_tasks[slot], NULL);
        if (async == NULL) continue;
        async->task(async->job, 0, scratch);
        async->is_done = true;
        wake_sleepers(&work_finished);
    }
}

static void *thread_scratch(void) {
    void *scratch = pthread_getspecific(scratch_key);
    if (scratch != NULL) return scratch;
    if (posix_memalign(&scratch, 64, POOL_SCRATCH_BYTES) != 0) return NULL;
    if (pthread_setspecific(scratch_key, scratch) == 0) return scratch;
    free(scratch);
    return NULL;
}

static void *worker_main(void *argument) {
    Share *own = argument;
    void *scratch = thread_scratch();
    set_float_mode(float_mode() | FLUSH_DENORMALS);
    while (scratch != NULL && !own->stopping) {
        wait_at(&work_posted, worker_is_needed, own);
        run_other_shares(own, run_share(own, scratch), scratch);
        run_async_tasks(own, scratch);
    }
    return NULL;
}

/* A worker that cannot be started only costs speed: the caller runs whatever is left unclaimed. */
static void start_workers(void) {
    sigset_t all_signals, previous;
    sigfillset(&all_signals); /* Signals belong to the interpreter's threads. */
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous);
    while (worker_count < thread_count - 1) {
        shares[worker_count + 1].stopping = false;
        if (pthread_create(&workers[worker_count], NULL, worker_main, &shares[worker_count + 1]) != 0) break;
        worker_count++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void take_pool_and_stop_workers(void) {
    pthread_mutex_lock(&owner);
    for (int worker = 1; worker <= worker_count; worker++) shares[worker].stopping = true;
    wake_sleepers(&work_posted);
    while (worker_count > 0) pthread_join(workers[--worker_count], NULL);
}

static void release_pool(void) { pthread_mutex_unlock(&owner); }

static void initialise(void) {
    pthread_key_create(&scratch_key, free);
    /* No worker is alive during a fork. Parent and child each start new ones when they next need them. */
    pthread_atfork(take_pool_and_stop_workers, release_pool, release_pool);
}

/* Each thread starts on a run of tasks of its own, so that from one job to the next it finds the same part of the
   data in its caches. Task 0 is left out: the caller runs it without a claim. Returns the number of shares. */
static int post(Task task, void *job, ptrdiff_t count) {
    const int share_count = count < thread_count ? (int)count : thread_count;
    const ptrdiff_t least = count / share_count, longer = count % share_count;
    atomic_store_explicit(&unfinished, count - 1, memory_order_relaxed);
    for (ptrdiff_t index = 0, start = 1, stop = 0; index < share_count; index++, start = stop) {
        stop += least + (index < longer);
        if (start == stop) continue;
        Share *share = &shares[index];
        share->task = task, share->job = job, share->stop = stop, share->share_count = share_count;
        share->unclaimed = stop - start;
    }
    wake_sleepers(&work_posted);
    return share_count;
}

int pool_run(Task task, void *job, ptrdiff_t count) {
    pthread_once(&initialised, initialise);
    void *scratch = thread_scratch();
    if (scratch == NULL) return -1;
    FloatMode callers_mode = float_mode();
    set_float_mode(callers_mode | FLUSH_DENORMALS);
    if (count > 1 && thread_count > 1 && pthread_mutex_trylock(&owner) == 0) {
        if (worker_count < thread_count - 1) start_workers();
        const int share_count = post(task, job, count);
        task(job, 0, scratch);
        run_share(shares, scratch);
        run_other_shares(shares, share_count, scratch);
        wait_at(&work_finished, job_is_finished, shares);
        release_pool();
    } else {
        for (ptrdiff_t index = 0; index < count; index++) task(job, index, scratch);
    }
    set_float_mode(callers_mode);
    return 0;
}

void pool_post(AsyncTask *async) {
    pthread_once(&initialised, initialise);
    async->slot = -1, async->is_done = false;
    if (thread_count == 1 || pthread_mutex_trylock(&owner) != 0) return;
    if (worker_count < thread_count - 1) start_workers();
    for (int slot = 0; slot < ASYNC_SLOTS && async->slot < 0; slot++)
        if (async_tasks[slot] == NULL) async->slot = slot, async_tasks[slot] = async; /* Only the owner fills a slot. */
    wake_sleepers(&work_posted);
    release_pool();
}

int pool_finish(AsyncTask *async) {
    AsyncTask *untaken = async;
    if (async->slot < 0 || atomic_compare_exchange_strong(&async_tasks[async->slot], &untaken, NULL))
        return pool_run(async->task, async->job, 1);
    wait_at(&work_finished, async_is_done, async);
    return 0;
}

void pool_set_threads(int threads) {
    pthread_once(&initialised, initialise);
    take_pool_and_stop_workers();
    thread_count = threads;
    release_pool();
}

int pool_threads(void) { return thread_count; }
