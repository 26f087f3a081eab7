/* From a job's axes, as the caller has them, to a plan's: sorted, merged, in rows or in columns. */
#include "runtime/layout.h"

enum {
    SMALL_TILE = 256, /* elements: fewer do not repay a call of a kernel */
    FEW_LANES = 4,    /* fewer fill no vector */
    GROUP_LINES = 32, /* lines: fewer do not repay adding up a group's lanes */
};

/* Gives the job's axes with all their strides. */
static void read_axes(const struct armnorm_job *job, const struct plan *plan, struct axis axes[]) {
    for (size_t a = 0; a < job->rank; a++) axes[a] = (struct axis){.size = job->shape[a]};
    EACH_ROLE(role, plan->present) {
        const ptrdiff_t *given = array_of(job, role)->strides;
        uint64_t own = BIT(role) & STATISTICS             ? ~job->axes
                       : BIT(role) & PARAMETERS && !given ? job->axes
                                                          : UINT64_MAX;
        size_t packed = type_size(plan->types[role]);
        for (size_t a = job->rank; a--;) {
            if (!(own >> a & 1)) continue;
            axes[a].strides[role] = given ? given[a] : (ptrdiff_t)packed;
            packed *= job->shape[a];
        }
    }
}

/* Where x is broadcast, y's order counts. */
static size_t axis_key(const struct axis *axis, enum role leader) {
    return stride_key(axis->strides[axis->strides[leader] ? leader : Y]);
}

static bool continues(const struct plan *plan, const struct axis *slow, const struct axis *fast) {
    EACH_ROLE(role, plan->present)
        if (slow->strides[role] != (ptrdiff_t)fast->size * fast->strides[role]) return false;
    return true;
}

/* Appends the chosen axes to the plan's, slowest first and merged; or one of size 1, for none.
 * Returns whether that changed their order. */
static bool append(struct plan *plan, const struct axis axes[], size_t rank, uint64_t chosen,
                   enum role leader) {
    const struct axis *sorted[ARMNORM_MAX_AXES];
    size_t count = 0, first = plan->rank;
    bool reordered = false;
    for (size_t a = 0; a < rank; a++) {
        if (!(chosen >> a & 1) || axes[a].size == 1) continue;
        size_t place = count++;
        for (; place && axis_key(sorted[place - 1], leader) < axis_key(&axes[a], leader); place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = &axes[a];
        reordered |= place + 1 < count;
    }
    for (size_t i = 0; i < count; i++) {
        struct axis next = *sorted[i];
        if (plan->rank > first && continues(plan, &plan->axes[plan->rank - 1], &next))
            next.size *= plan->axes[--plan->rank].size;
        plan->axes[plan->rank++] = next;
    }
    if (!count) plan->axes[plan->rank++] = (struct axis){.size = 1};
    return reordered;
}

/* Whether y is lines of adjacent lanes, with the row's axes from `group_axis` on across the lanes,
 * and x lies much the same way. It notes that axis in the plan. */
static bool fits_columns(struct plan *plan, size_t group_axis) {
    size_t first = plan->rows_axis + 1, group = count_over(plan, group_axis, plan->rank);
    const struct axis *rows = &plan->axes[plan->rows_axis], *line = &plan->axes[group_axis - 1];
    const struct axis *lane = rows->size > 1 || group == 1 ? rows : line + 1;
    plan->group_axis = group_axis;
    /* Not `<=`: the rows of a sliding window are contiguous, and must have such rows' bits. */
    if (group_axis == first || !(stride_key(lane->strides[X]) < stride_key(line->strides[X])))
        return false;
    if (lane->size == 1 || group > STRIP_LANES || rows->size * plan->length < SMALL_TILE)
        return false;
    if (group > 1 && plan->length < GROUP_LINES * group) return false;

    /* A parameter that varies by line and by lane is not staged, so it must be ready as it lies. */
    bool both_ways = varies_by_line(plan, PARAMETERS) && varies_by_lane(plan, PARAMETERS);
    EACH_ROLE(role, both_ways ? plan->present & PARAMETERS : 0)
        if (varies_by_line(plan, BIT(role)) && !is_ready_in_columns(plan, role)) return false;

    if (x_fits_in_y(plan)) return lies_in_columns(plan, Y);
    bool alone = !(plan->present & (BIT(RESIDUAL) | BIT(GATE)));
    EACH_ROLE(role, plan->present & VALUES)
        if (!(role == Y && alone ? lies_in_columns(plan, Y) : is_ready_in_columns(plan, role)))
            return false;
    return true;
}

/* Channels-last group norm with one group has no axis that counts rows. This inserts one of size 1,
 * and tries columns. */
static bool fits_columns_alone(struct plan *plan) {
    struct axis *row = &plan->axes[plan->rows_axis + 1];
    size_t count = plan->rank - plan->rows_axis - 1;
    if (count < 2 || !varies(plan, PARAMETERS, plan->rank - 1, plan->rank)) return false;
    memmove(row + 1, row, count * sizeof *row);
    *row = (struct axis){.size = 1};
    plan->rank++, plan->rows_axis++;
    if (fits_columns(plan, plan->rank - 1)) return true;
    memmove(row, row + 1, count * sizeof *row);
    plan->rank--, plan->rows_axis--;
    return false;
}

/* A row in C order stays a row whatever its parameters, to have the same bits with all of them.
 * So does a single element, which is a contiguous row in any layout. */
static bool choose_columns(struct plan *plan, bool reordered) {
    bool y_holds_product =
        plan->types[Y] == (plan->in_double ? FLOAT64 : FLOAT32) && !plan->float64_parameters;
    if (plan->adds_in_double || (plan->gates_first && !y_holds_product) || plan->length == 1)
        return false;
    return (plan->axes[plan->rows_axis].size > 1 &&
            (fits_columns(plan, plan->rank) || fits_columns(plan, plan->rank - 1))) ||
           (reordered && fits_columns_alone(plan));
}

/* A strip of a few lanes with gaps between its lines fills no vector. Fortran order gives one when
 * a parameter, a mask or a statistic keeps two axes from merging. Staging its rows is faster. */
static bool is_sparse_strip(const struct plan *plan) {
    size_t lanes = plan->axes[plan->rows_axis].size;
    return plan->group_axis == plan->rank && lanes < FEW_LANES &&
           count_over(plan, 0, plan->rows_axis) >= FEW_LANES && plan->length <= TILE_ELEMENTS &&
           plan->axes[plan->rank - 1].strides[Y] != (ptrdiff_t)lanes * size_of(plan, Y);
}

/* The longest of the other axes counts the rows instead. */
static void lengthen_blocks(struct plan *plan) {
    struct axis *rows = &plan->axes[plan->rows_axis];
    for (struct axis *other = plan->axes; other < rows; other++)
        if (other->size > rows->size) {
            struct axis shorter = *rows;
            *rows = *other;
            *other = shorter;
        }
}

/* If y lies in rows and x does not, x must be staged in any case. A row is then taken in y's order,
 * so that y need not be staged too. */
static bool only_y_lies_in_rows(const struct plan *plan) {
    const struct axis *rows = &plan->axes[plan->rows_axis], *last = &plan->axes[plan->rank - 1];
    if (stride_key(rows->strides[X]) >= stride_key(last->strides[X])) return false;
    for (const struct axis *axis = rows + 1; axis < last; axis++)
        if (axis->strides[Y] == size_of(plan, Y)) return true;
    return false;
}

void armnorm_arrange_axes(const struct armnorm_job *job, struct plan *plan) {
    struct axis axes[ARMNORM_MAX_AXES];
    read_axes(job, plan, axes);
    plan->rank = 0;
    append(plan, axes, job->rank, ~job->axes, X);
    plan->rows_axis = plan->rank - 1;
    bool reordered = append(plan, axes, job->rank, job->axes, X);
    if (plan->rank > plan->rows_axis + 2 && only_y_lies_in_rows(plan)) {
        plan->rank = plan->rows_axis + 1;
        reordered = append(plan, axes, job->rank, job->axes, Y);
    }
    plan->length = count_over(plan, plan->rows_axis + 1, plan->rank);

    plan->in_columns = choose_columns(plan, reordered);
    bool too_few_rows = plan->in_columns
                            ? is_sparse_strip(plan)
                            : plan->axes[plan->rows_axis].size * plan->length < SMALL_TILE;
    if (too_few_rows) plan->in_columns = false, lengthen_blocks(plan);
    plan->blocks = count_over(plan, 0, plan->rows_axis);
    plan->rows = plan->axes[plan->rows_axis].size;
}
