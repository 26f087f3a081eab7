/* Python's two sources of threads. Each gives a `run` for struct armnorm_threads. */
#pragma once

#include "armnorm.h"

enum { MAX_THREADS = 1024 };

/* pool.c runs on the caller and on up to count - 1 workers. It has no context. */
void armnorm_pool_run(void *context, void (*work)(void *, size_t), void *argument, size_t count);

/* openmp.c runs on another library's team, such as torch's, which is its context. */
struct openmp_team {
    void (*parallel)(void (*region)(void *), void *argument, unsigned size, unsigned flags);
    unsigned size;
};
void armnorm_openmp_run(void *team, void (*work)(void *, size_t), void *argument, size_t count);

/* Under OMP_PROC_BIND, OpenMP pins the main thread to one place and its workers to the others. On
 * Linux this adds those places to a cpu_set_t. OpenMP chose them among the process's own CPUs. */
void armnorm_add_openmp_places(void *cpus);
