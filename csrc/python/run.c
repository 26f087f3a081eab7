/* Runs a bound call, on armnorm's pool or on another library's OpenMP threads. */
#include "python/call.h"

#include "python/cffi.h"
#include "python/threads.h"

static inline int run_on(const char *bytes, struct armnorm_threads threads, size_t per_thread) {
    const struct call *call = (const void *)bytes;
    threads.count = smaller(threads.count, armnorm_get_threads());
    return (int)armnorm_run_plan(call->plan, call->data, call->eps, &threads, per_thread);
}

int armnorm_python_run(const char *call) {
    struct armnorm_threads pool = {MAX_THREADS, armnorm_pool_run, NULL};
    return run_on(call, pool, THREAD_ELEMENTS);
}

int armnorm_python_run_on_openmp(const char *call, uintptr_t parallel, unsigned size) {
    struct armnorm_threads pool = {size, armnorm_pool_run, NULL};
    if (!parallel) return run_on(call, pool, THREAD_ELEMENTS);
    struct openmp_team team = {(__typeof__(team.parallel))parallel, size};
    struct armnorm_threads threads = {size, armnorm_openmp_run, &team};
    return run_on(call, threads, TILE_ELEMENTS); /* awake threads repay a smaller share */
}
