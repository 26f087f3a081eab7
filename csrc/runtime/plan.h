/* armnorm_run in two halves. The first works out all that follows from a job's types, shapes and
 * strides, so that a host which meets the same layout again need only call the second. */
#pragma once

#include "runtime/backend.h"
#include "runtime/copy.h"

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

/* A staged array has its axes `from` to `to` packed, at this offset in scratch. */
struct place {
    unsigned char from, to;
    size_t pitch; /* elements from row to row; 0 if the rows share it */
    uint64_t offset;
};

/* The job is `blocks` blocks of `rows` rows of `length` elements. Its axes stand in that order:
 *
 *     axes:   [ the blocks' ... ]   [ rows_axis ]   [ a row's ... ]
 *
 * Neighbours that every array walks as one have been merged. A tile is some rows of one block. An
 * array that a kernel cannot take as it lies is staged: it is copied a tile at a time, before the
 * kernel runs or afterwards. The copy lies in scratch space, or for x in y if that has the right
 * type. */
struct plan {
    double weight_offset;
    bool standardizes; /* with a mask, a ddof or the std. Otherwise it runs as layer norm */
    struct standardize standardize;
    unsigned present, staged, in_y; /* sets of roles; those `in_y` are staged in y's memory */
    int types[ROLES];

    bool in_double, adds_in_double; /* the second only if the rest is in float */
    unsigned float64_parameters;    /* a tile stays in float unless that would lose one of these */
    bool gates_first;               /* x times its gate is normalised */

    size_t rank, rows_axis, blocks, rows, length, tile_rows;
    bool in_columns;
    size_t group_axis; /* in columns: the row's axis that lies across the lanes, or `rank` */

    struct tile tile; /* lacks only its addresses, eps, team and number of rows */
    struct place places[ROLES];
    uint64_t scratch_size; /* in bytes, which may be more than 32 bits hold */

    /* For the overlap test: an array's bounds around its address, and the arrays that it may be. */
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

static inline size_t plan_size(const struct plan *plan) {
    return offsetof(struct plan, axes) + plan->rank * sizeof(struct axis);
}

static inline struct armnorm_array *array_of(const struct armnorm_job *job, enum role role) {
#define ROLE_OFFSET(role, field) offsetof(struct armnorm_job, field),
    static const unsigned short offsets[ROLES] = {EACH_ARRAY(ROLE_OFFSET)};
    return (struct armnorm_array *)((char *)job + offsets[role]);
}

/* Reads no array, nor eps or the threads. */
enum armnorm_status armnorm_make_plan(const struct armnorm_job *job, struct plan *plan);

/* Whether an output might spoil another array. A host asks this before it runs a plan. */
bool armnorm_overlaps(const struct plan *plan, char *const data[ROLES]);

enum { THREAD_ELEMENTS = 1 << 17 }; /* the least that repays waking a thread */

/* Takes one of the threads for each `per_thread` elements. */
enum armnorm_status armnorm_run_plan(const struct plan *plan, char *const data[ROLES], double eps,
                                     const struct armnorm_threads *threads, size_t per_thread);

/* The steps of armnorm_make_plan, in order. */
enum armnorm_status armnorm_check_job(const struct armnorm_job *job, unsigned present);
void armnorm_arrange_axes(const struct armnorm_job *job, struct plan *plan);
void armnorm_plan_staging(struct plan *plan);
void armnorm_measure_extents(struct plan *plan);

/* A scattered mask of some rows: its description, and the `gather` of struct standardize. */
void armnorm_describe_mask(const struct plan *plan, const char *where, size_t rows,
                           struct copy *copy);
void armnorm_gather_mask(const void *described, size_t first, size_t count, char *to);

/* What one thread keeps from tile to tile. */
struct worker {
    const struct plan *plan;
    const struct backend *backend;
    const struct team *team; /* set if the threads share each tile instead of the tiles */
    double eps;
    char *scratch;
    /* The parameters that are in scratch: where they came from, and for how many rows. */
    const char *weight, *bias;
    size_t rows;
    bool in_double;
};

/* Runs `rows` rows, whose first elements are at `data`. */
void armnorm_run_tile(struct worker *worker, char *const data[ROLES], size_t rows);
