/* Another library's OpenMP runtime, such as torch's: its threads, and the CPUs that it holds. */
#define _GNU_SOURCE
#include "python/threads.h"

#include <stdatomic.h>
#include <unistd.h>

#include "python/cffi.h"

/* ---- Running on its threads ---- */

struct region {
    void (*work)(void *, size_t), *argument;
    size_t count;
    atomic_size_t next;
};

static void take_work(void *argument) {
    struct region *region = argument;
    for (size_t i; (i = atomic_fetch_add(&region->next, 1)) < region->count;)
        region->work(region->argument, i);
}

/* The whole team comes, however little there is to do: libgomp ends the threads left out. */
void armnorm_openmp_run(void *context, void (*work)(void *, size_t), void *argument, size_t count) {
    const struct openmp_team *team = context;
    team->parallel(take_work, &(struct region){work, argument, count, 0}, team->size, 0);
}

/* ---- Its places ---- */

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RUNTIMES = 8 };

struct runtimes {
    size_t count;
    char *paths[MAX_RUNTIMES];
};

/* Wheels bundle their own copies of libgomp, libomp or libiomp5, under names with a suffix. */
static int note_runtime(struct dl_phdr_info *library, size_t size, void *context) {
    struct runtimes *found = context;
    const char *name = strrchr(library->dlpi_name, '/');
    (void)size;
    if (name && (strstr(name, "libgomp") || strstr(name, "libomp") || strstr(name, "libiomp")))
        found->paths[found->count++] = strdup(library->dlpi_name);
    return found->count == MAX_RUNTIMES;
}

/* Adds all of a runtime's places to `cpus`, if `pinned` is one of them. */
static void add_places(void *runtime, const cpu_set_t *pinned, cpu_set_t *cpus) {
    int (*count_places)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
    int (*count_cpus)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
    void (*list_cpus)(int, int *) = (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
    if (!count_places || !count_cpus || !list_cpus) return;

    cpu_set_t all = *cpus;
    bool is_a_place = false;
    for (int place = count_places(); place-- > 0;) {
        int count = count_cpus(place), numbers[CPU_SETSIZE];
        if (count > CPU_SETSIZE) return;
        list_cpus(place, numbers);
        cpu_set_t own;
        CPU_ZERO(&own);
        for (int i = 0; i < count; i++) CPU_SET((size_t)numbers[i], &own);
        is_a_place |= CPU_EQUAL(&own, pinned);
        CPU_OR(&all, &all, &own);
    }
    if (is_a_place) *cpus = all;
}

void armnorm_add_openmp_places(void *cpus) {
    /* Without these nothing is pinned, and asking LLVM's runtime would start it. */
    if (!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY") &&
        !getenv("KMP_AFFINITY"))
        return;
    cpu_set_t pinned = *(cpu_set_t *)cpus;
    struct runtimes found = {0};
    dl_iterate_phdr(note_runtime, &found);
    for (size_t i = 0; i < found.count; i++) {
        void *runtime = found.paths[i] ? dlopen(found.paths[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (runtime) {
            add_places(runtime, &pinned, cpus);
            dlclose(runtime);
        }
        free(found.paths[i]);
    }
}
#endif

size_t armnorm_usable_cpus(void) {
#ifdef __linux__
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) {
        armnorm_add_openmp_places(&cpus);
        return (size_t)CPU_COUNT(&cpus);
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}
