/* The thread pool, for a host that has no threads of its own to offer. */
#pragma once

#include "armnorm.h"

enum { MAX_THREADS = 1024 };

/* On Linux the workers run on the caller's CPUs. `widen` may add others to that cpu_set_t. */
struct pool_affinity {
    void (*widen)(void *cpus);
};

/* A `run` for struct armnorm_threads, on the caller and on up to count - 1 workers. Its context is
 * a struct pool_affinity, or NULL. */
void armnorm_pool_run(void *affinity, void (*work)(void *, size_t), void *argument, size_t count);
