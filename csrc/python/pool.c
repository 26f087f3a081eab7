/* The only code that starts threads. Workers start on first need and sleep between loops. The
 * caller takes tasks as they do, so a loop finishes even if no worker ever wakes. */
#define _GNU_SOURCE
#include "python/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>

struct loop {
    void (*work)(void *, size_t);
    void *argument;
    size_t count;
    size_t claimed, workers_busy; /* under the lock */
};

#define EMPTY_POOL \
    {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0, 0}
static struct pool {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    struct loop *loop;      /* one at a time; other callers work alone */
    size_t workers, placed; /* how many have been started, and given their CPUs */
} pool = EMPTY_POOL;

static pthread_t workers[MAX_THREADS];

/* Takes tasks while there are any. The lock is held, but for the work itself. */
static void take_tasks(struct loop *loop) {
    while (loop->claimed < loop->count) {
        size_t task = loop->claimed++;
        pthread_mutex_unlock(&pool.lock);
        loop->work(loop->argument, task);
        pthread_mutex_lock(&pool.lock);
    }
}

static void *serve(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        struct loop *loop = pool.loop;
        if (!loop || loop->claimed == loop->count) {
            pthread_cond_wait(&pool.posted, &pool.lock);
            continue;
        }
        loop->workers_busy++;
        take_tasks(loop);
        if (--loop->workers_busy == 0) pthread_cond_signal(&pool.finished);
    }
    return unused;
}

/* A child of fork has none of the workers, and perhaps a lock that one of them held. */
static void reset_in_child(void) { pool = (struct pool)EMPTY_POOL; }

/* At load, because a fork could otherwise fall between the first lock and this call. */
__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, reset_in_child);
}

/* Starts as many of the wanted workers as the system allows. They leave signals to the program. */
static void start_workers(size_t wanted) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; pool.workers < wanted; pool.workers++) {
        if (pthread_create(&workers[pool.workers], NULL, serve, NULL) != 0) break;
        pthread_detach(workers[pool.workers]);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* The workers run where this caller may, and not where the thread that started them might. */
static void follow_caller(void) {
#ifdef __linux__
    static cpu_set_t followed;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    if (pool.placed == pool.workers && CPU_EQUAL(&allowed, &followed)) return;
    followed = allowed;
    armnorm_add_openmp_places(&allowed);
    for (pool.placed = 0; pool.placed < pool.workers; pool.placed++)
        pthread_setaffinity_np(workers[pool.placed], sizeof allowed, &allowed);
#endif
}

void armnorm_pool_run(void *context, void (*work)(void *, size_t), void *argument, size_t count) {
    struct loop loop = {work, argument, count, 0, 0};
    pthread_mutex_lock(&pool.lock);
    bool posted = !pool.loop;
    (void)context;
    if (posted) {
        if (pool.workers + 1 < count)
            start_workers(count < MAX_THREADS ? count - 1 : MAX_THREADS - 1);
        follow_caller();
        pool.loop = &loop;
        for (size_t worker = 1; worker < count; worker++) pthread_cond_signal(&pool.posted);
    }
    take_tasks(&loop);
    while (loop.workers_busy) pthread_cond_wait(&pool.finished, &pool.lock);
    if (posted) pool.loop = NULL;
    pthread_mutex_unlock(&pool.lock);
}
