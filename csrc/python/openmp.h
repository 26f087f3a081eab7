/* Living beside another library's OpenMP, such as torch's. */
#pragma once

#include "runtime/pool.h"

struct openmp_team {
    void (*parallel)(void (*region)(void *), void *argument, unsigned size, unsigned flags);
    unsigned size;
};

/* A `run` for struct armnorm_threads, whose context is a team. */
void armnorm_openmp_run(void *team, void (*work)(void *, size_t), void *argument, size_t count);

/* Under OMP_PROC_BIND, OpenMP pins the main thread to one place and its workers to the others. This
 * lets the pool use all those places too. OpenMP chose them among the CPUs that the process had. */
extern struct pool_affinity armnorm_openmp_affinity;
