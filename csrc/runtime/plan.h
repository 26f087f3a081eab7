/* armnorm_run in two halves. The first works out all that follows from a job's types, shapes and
 * strides, so that a host which meets the same layout again need only call the second. */
#pragma once

#include "armnorm.h"
#include "runtime/backend.h"
#include "runtime/types.h"

#define EACH_ROLE(role, set)                                                 \
    for (unsigned left_##role = (set), role;                                 \
         left_##role && (role = (unsigned)__builtin_ctz(left_##role), true); \
         left_##role &= left_##role - 1)

/* A few microseconds of work: long against claiming a task, and short against waiting for one. */
enum { TILE_ELEMENTS = 1 << 15 };

struct axis {
    size_t size;
    ptrdiff_t strides[ROLES];
};

/* The job is `blocks` blocks of `rows` rows of `length` elements. Its axes stand in that order:
 *
 *     axes:   [ the blocks' ... ]   [ rows_axis ]   [ a row's ... ]
 *
 * Neighbours that every array walks as one have been merged. A tile is some rows of one block. An
 * array that a kernel cannot take as it lies is staged: copied, a tile at a time, into scratch
 * space before the kernel runs, or out of it afterwards. */
struct plan {
    double weight_offset;
    unsigned present, staged; /* sets of roles */
    int types[ROLES];

    bool in_double, adds_in_double; /* the second only if the rest is in float */
    unsigned narrowed;              /* the float64 parameters that are computed in float */
    bool may_widen; /* each tile looks at its float64 parameters to see if it needs double */

    size_t rank, rows_axis, blocks, rows, length;
    bool in_columns;
    size_t group_axis; /* in columns: the row's axis that lies across the lanes, or `rank` */
    size_t parameter_begin, parameter_end; /* in rows: the kernel repeats them along other axes */
    bool x_in_y;                           /* whether x is staged in y's own memory */
    bool gates_first; /* x * silu(gate) is normalised. It takes the total's place in scratch */

    size_t tile_rows;
    struct tile tile; /* lacks only its addresses, eps, team and number of rows */
    uint64_t scratch_at[ROLES], scratch_size; /* in bytes, which may be more than 32 bits hold */

    /* For the overlap test: each array's bounds around its address, and the arrays that it may be.
     */
    unsigned may_overlap;
    struct extent {
        ptrdiff_t low, high;
        unsigned in_place;
    } extents[ROLES];

    struct axis axes[ARMNORM_MAX_AXES + 2]; /* last, so that a stored plan may end after `rank` */
};

static inline bool is_empty(const struct plan *plan) {
    return !plan->blocks || !plan->rows || !plan->length;
}

static inline bool may_use_double(const struct plan *plan) {
    return plan->in_double || plan->may_widen;
}

static inline size_t plan_size(const struct plan *plan) {
    return offsetof(struct plan, axes) + plan->rank * sizeof(struct axis);
}

static inline const struct armnorm_array *array_of(const struct armnorm_job *job, enum role role) {
    static const unsigned short offsets[ROLES] = {
        offsetof(struct armnorm_job, x),        offsetof(struct armnorm_job, weight),
        offsetof(struct armnorm_job, bias),     offsetof(struct armnorm_job, y),
        offsetof(struct armnorm_job, residual), offsetof(struct armnorm_job, total),
        offsetof(struct armnorm_job, mean),     offsetof(struct armnorm_job, spread),
        offsetof(struct armnorm_job, inv_std),  offsetof(struct armnorm_job, gate),
    };
    return (const struct armnorm_array *)((const char *)job + offsets[role]);
}

/* Reads no array, nor eps or the threads. */
enum armnorm_status armnorm_make_plan(const struct armnorm_job *job, struct plan *plan);

enum { THREAD_ELEMENTS = 1 << 17 }; /* the least that repays waking a thread */

/* Takes one of the threads for each `per_thread` elements. */
enum armnorm_status armnorm_run_plan(const struct plan *plan, char *const data[ROLES], double eps,
                                     const struct armnorm_threads *threads, size_t per_thread);

/* The steps of armnorm_make_plan, in order. */
enum armnorm_status armnorm_check_job(const struct armnorm_job *job, unsigned present);
void armnorm_arrange_axes(const struct armnorm_job *job, struct plan *plan);
void armnorm_plan_staging(struct plan *plan);
void armnorm_measure_extents(struct plan *plan);

/* The parts of armnorm_run_plan. */
bool armnorm_overlaps(const struct plan *plan, char *const data[ROLES]);

/* What one thread keeps from tile to tile. */
struct worker {
    const struct plan *plan;
    const struct backend *backend;
    const struct team *team; /* set if the threads share each tile instead of the tiles */
    double eps;
    char *scratch;
    const char *in_scratch[2]; /* where the weight and bias that are staged there came from */
};

/* Runs `rows` rows, whose first elements are at `data`. */
void armnorm_run_tile(struct worker *worker, char *const data[ROLES], size_t rows);

/* Whether float would lose a float64 parameter of the rows at `data`. They are `rows` rows of one
 * block, or with 0, all of the plan's. */
bool armnorm_needs_double(const struct plan *plan, char *const data[ROLES], size_t rows);

/* Whether an array has the same stride between all its elements over axes `from` to `to`. */
static inline bool is_run(const struct plan *plan, enum role role, size_t from, size_t to,
                          ptrdiff_t step) {
    for (size_t a = to; a-- > from; step *= (ptrdiff_t)plan->axes[a].size)
        if (plan->axes[a].size > 1 && plan->axes[a].strides[role] != step) return false;
    return true;
}

/* Whether any of a set of arrays changes along axes `from` to `to`. */
static inline bool varies(const struct plan *plan, unsigned set, size_t from, size_t to) {
    for (size_t a = from; a < to; a++)
        EACH_ROLE(role, set & plan->present)
            if (plan->axes[a].strides[role]) return true;
    return false;
}

static inline size_t count_over(const struct plan *plan, size_t from, size_t to) {
    size_t count = 1;
    for (size_t a = from; a < to; a++) count *= plan->axes[a].size;
    return count;
}

static inline ptrdiff_t size_of(const struct plan *plan, enum role role) {
    return (ptrdiff_t)type_size(plan->types[role]);
}

/* In columns: whether an array's values for the lanes of a line are adjacent. */
static inline bool has_adjacent_lanes(const struct plan *plan, enum role role) {
    ptrdiff_t size = size_of(plan, role);
    ptrdiff_t group = (ptrdiff_t)count_over(plan, plan->group_axis, plan->rank);
    return is_run(plan, role, plan->group_axis, plan->rank, size) &&
           is_run(plan, role, plan->rows_axis, plan->rows_axis + 1, group * size);
}

/* The same, and whether its lines are evenly spaced. */
static inline bool lies_in_columns(const struct plan *plan, enum role role) {
    ptrdiff_t step = plan->axes[plan->group_axis - 1].strides[role];
    return has_adjacent_lanes(plan, role) &&
           is_run(plan, role, plan->rows_axis + 1, plan->group_axis, step);
}

/* Whether a kernel can take an array's type and byte order as they are. */
static inline bool is_native(const struct plan *plan, enum role role) {
    int type = plan->types[role];
    return type == (role == Y ? unswapped(type) : (int)read_as(type));
}

/* In columns: whether any of a set of arrays changes from line to line, or along a line. */
static inline bool varies_by_line(const struct plan *plan, unsigned set) {
    return varies(plan, set, plan->rows_axis + 1, plan->group_axis);
}

static inline bool varies_by_lane(const struct plan *plan, unsigned set) {
    return varies(plan, set, plan->rows_axis, plan->rows_axis + 1) ||
           varies(plan, set, plan->group_axis, plan->rank);
}
