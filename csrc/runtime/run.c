/* Runs a plan on some arrays: what depends on their addresses, and sharing the tiles out. */
#include <fenv.h>
#include <math.h>
#include <stdlib.h>

#include "runtime/layout.h"

enum { SCRATCH_LIMIT = 16 << 20 }; /* bytes, for all threads together */

/* ---- A loop on the caller's threads ---- */

struct shared_loop {
    task_function *body;
    void *context;
    size_t tasks;
    atomic_size_t next_task;
    fenv_t mode; /* the caller's rounding and flush-to-zero settings, which the bits depend on */
};

static void claim_tasks(void *argument, size_t worker) {
    struct shared_loop *loop = argument;
    fenv_t own_mode;
    fegetenv(&own_mode);
    fesetenv(&loop->mode);
    for (size_t task; (task = atomic_fetch_add_explicit(&loop->next_task, 1,
                                                        memory_order_relaxed)) < loop->tasks;)
        loop->body(loop->context, task, worker);
    fesetenv(&own_mode);
}

static void share(const struct team *team, task_function *body, void *context, size_t tasks) {
    const struct armnorm_threads *threads = team->context;
    struct shared_loop loop = {.body = body, .context = context, .tasks = tasks};
    fegetenv(&loop.mode);
    if (tasks > 1)
        threads->run(threads->context, claim_tasks, &loop, smaller(team->workers, tasks));
    else
        claim_tasks(&loop, 0);
}

/* ---- The tiles ---- */

struct run {
    const struct plan *plan;
    char *const *data;
    size_t tiles_per_block, tiles, tiles_per_task;
    char *workers; /* each is followed by its scratch */
    size_t worker_size;
};

/* The room for a struct worker. It aligns the scratch, and avoids false sharing. */
enum { WORKER_HEADER = 128 };
_Static_assert(sizeof(struct worker) <= WORKER_HEADER, "a worker fits before its scratch");

static void run_task(void *context, size_t task, size_t worker) {
    const struct run *run = context;
    const struct plan *plan = run->plan;
    size_t end = smaller((task + 1) * run->tiles_per_task, run->tiles);
    for (size_t tile = task * run->tiles_per_task; tile < end; tile++) {
        size_t first = tile % run->tiles_per_block * plan->tile_rows;
        size_t block = tile / run->tiles_per_block;
        char *data[ROLES];
        memcpy(data, run->data, sizeof data);
        move_along_axis(plan, plan->rows_axis, first, data);
        for (size_t a = plan->rows_axis; a--; block /= plan->axes[a].size)
            move_along_axis(plan, a, block % plan->axes[a].size, data);
        armnorm_run_tile((struct worker *)(run->workers + worker * run->worker_size), data,
                         smaller(plan->rows - first, plan->tile_rows));
    }
}

static size_t kernel_scratch(const struct worker *worker) {
    const struct plan *plan = worker->plan;
    if (!plan->in_columns) return 0;
    bool wide = plan->in_double || plan->float64_parameters;
    size_t size = (wide ? worker->backend->float64 : worker->backend->float32)->scratch_size;
    return divide_up(size, WORKER_HEADER) * WORKER_HEADER;
}

static enum armnorm_status run_tiles(struct worker model, char *const data[ROLES],
                                     struct team team) {
    const struct plan *plan = model.plan;
    if (plan->scratch_size > PTRDIFF_MAX / 2) return ARMNORM_NO_MEMORY;
    size_t tile_elements = plan->tile_rows * plan->length;
    struct run run = {
        plan, data, divide_up(plan->rows, plan->tile_rows),
        .tiles_per_task = divide_up(TILE_ELEMENTS, tile_elements),
        .worker_size = WORKER_HEADER + (size_t)plan->scratch_size + kernel_scratch(&model)};
    run.tiles = plan->blocks * run.tiles_per_block;

    /* With too few tiles for the threads, they share each one, in the kernel's segments. */
    size_t workers = smaller(team.workers, larger(SCRATCH_LIMIT / run.worker_size, 1));
    size_t segments = count_segments(plan->in_columns ? tile_elements : plan->length);
    if (smaller(run.tiles, workers) < smaller(team.workers, segments)) {
        model.team = &team;
        workers = 1;
    }
    char *memory = malloc(workers * run.worker_size + CACHE_LINE);
    if (!memory) return ARMNORM_NO_MEMORY;
    run.workers = memory + -(uintptr_t)memory % CACHE_LINE;
    for (size_t worker = 0; worker < workers; worker++) {
        model.scratch = run.workers + worker * run.worker_size + WORKER_HEADER;
        *(struct worker *)(run.workers + worker * run.worker_size) = model;
    }
    struct team by_tile = {share, team.context, workers};
    parallel_for(workers > 1 ? &by_tile : NULL, run_task, &run,
                 divide_up(run.tiles, run.tiles_per_task));
    free(memory);
    return ARMNORM_OK;
}

/* ---- The whole ---- */

static enum armnorm_status fill_empty_rows(const struct plan *plan, char *const data[ROLES]) {
    static const float nan = NAN;
    EACH_ROLE(role, plan->blocks * plan->rows != 0 ? plan->present & STATISTICS : 0) {
        struct copy copy = {data[role], (const char *)&nan, plan->types[role], FLOAT32, .rank = 0};
        for (const struct axis *axis = plan->axes; copy.rank <= plan->rows_axis; axis++)
            copy.spans[copy.rank++] = (struct span){axis->size, axis->strides[role], 0};
        armnorm_copy(&copy);
    }
    return ARMNORM_OK;
}

enum armnorm_status armnorm_run_plan(const struct plan *plan, char *const data[ROLES], double eps,
                                     const struct armnorm_threads *threads, size_t per_thread) {
    if (is_empty(plan)) return fill_empty_rows(plan, data);
    size_t worth = plan->blocks * plan->rows * plan->length / per_thread;
    size_t count = threads && threads->run ? larger(smaller(threads->count, worth), 1) : 1;
    struct team team = {share, threads, count};
    struct worker worker = {plan, current_backend(), .eps = eps};

    if (count > 1 || plan->blocks > 1 || plan->staged || plan->in_columns || plan->gates_first)
        return run_tiles(worker, data, team);
    armnorm_run_tile(&worker, data, plan->rows); /* it needs no scratch, so it need not be cut */
    return ARMNORM_OK;
}
