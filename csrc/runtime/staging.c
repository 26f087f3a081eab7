/* Which arrays a kernel can take as they lie, how many rows make a tile, and where the rest goes.
 */
#include "runtime/plan.h"

enum {
    STAGED_ELEMENTS = 1 << 13, /* of each staged array: all of them stay near the core */
    STAGED_LIMIT = 1 << 20,    /* elements, in all staged arrays, of a tile that must be tall */
};

static enum dtype kernel_type(const struct plan *plan, enum role role) {
    if (BIT(role) & VALUES)
        return role == Y ? (enum dtype)unswapped(plan->types[Y]) : read_as(plan->types[role]);
    return may_use_double(plan) ? FLOAT64 : FLOAT32;
}

static bool has_kernel_type(const struct plan *plan, enum role role) {
    if (BIT(role) & VALUES) return is_native(plan, role);
    return plan->types[role] == (int)kernel_type(plan, role) && !plan->may_widen &&
           (role != WEIGHT || plan->weight_offset == 0);
}

static ptrdiff_t row_stride(const struct plan *plan, enum role role) {
    return plan->axes[plan->rows_axis].strides[role];
}

/* About `elements` worth of rows, in the fours that the kernels like. */
static size_t rows_in(size_t elements, size_t length) {
    return length > TILE_ELEMENTS ? 1 : divide_up(elements, 4 * length) * 4;
}

/* Where rows share cache lines, a tile takes all that do, or each line would be fetched again. */
static size_t staged_rows(const struct plan *plan) {
    size_t rows = rows_in(STAGED_ELEMENTS, plan->length);
    size_t most = STAGED_LIMIT / plan->length / larger((size_t)__builtin_popcount(plan->staged), 1);
    EACH_ROLE(role, plan->staged & VALUES) {
        size_t step = reach(row_stride(plan, role));
        if (step < CACHE_LINE) rows = larger(rows, smaller(4 * CACHE_LINE / (step + 1), most));
    }
    return rows;
}

/* Cuts a row into parts, so that its parameters need not be written out for each element. They may
 * be uniform along its last axes, as a channel's are. Or in a long row they may repeat along its
 * first axes, as in a channels-last group that is too wide for a strip. */
static void plan_parts(struct plan *plan) {
    size_t first = plan->rows_axis + 1, begin = first, end = plan->rank;
    while (end > first && !varies(plan, PARAMETERS, end - 1, end)) end--;
    if (count_over(plan, end, plan->rank) <= SHORT_ROW) end = plan->rank;
    if (end == plan->rank && plan->length > STAGED_ELEMENTS)
        while (!varies(plan, PARAMETERS, begin, begin + 1) &&
               count_over(plan, begin + 1, end) > SHORT_ROW)
            begin++;
    plan->parameter_begin = begin, plan->parameter_end = end;
    plan->tile.uniform = end < plan->rank && plan->present & PARAMETERS;
    plan->tile.parts = count_over(plan, first, plan->tile.uniform ? end : begin);
}

/* Sets `counts` to the number of values that each array needs in scratch, if it is staged. */
static void plan_rows(struct plan *plan, size_t counts[ROLES]) {
    plan_parts(plan);
    size_t first = plan->rows_axis + 1, begin = plan->parameter_begin, end = plan->parameter_end;
    EACH_ROLE(role, plan->present & ~STATISTICS) {
        ptrdiff_t size = size_of(plan, role);
        bool adjacent = BIT(role) & VALUES ? is_run(plan, role, first, plan->rank, size)
                                           : is_run(plan, role, begin, end, size);
        if (!adjacent || !has_kernel_type(plan, role)) plan->staged |= BIT(role);
    }
    plan->x_in_y = (plan->staged & VALUES) == BIT(X) &&
                   !(plan->present & (BIT(RESIDUAL) | BIT(GATE))) &&
                   kernel_type(plan, X) == kernel_type(plan, Y);

    bool alone = plan->may_widen && varies(plan, PARAMETERS, first - 1, first);
    size_t rows = plan->staged & VALUES || plan->gates_first ? staged_rows(plan)
                                                             : rows_in(TILE_ELEMENTS, plan->length);
    plan->tile_rows = rows = alone ? 1 : smaller(rows, plan->rows);

    EACH_ROLE(role, plan->present & ~STATISTICS) {
        size_t size = element_size(kernel_type(plan, role));
        ptrdiff_t stride = row_stride(plan, role == X && plan->x_in_y ? Y : role);
        if (plan->staged & BIT(role) && !(role == X && plan->x_in_y)) {
            size_t pitch = BIT(role) & PARAMETERS ? count_over(plan, begin, end) : plan->length;
            /* Padding each row by a cache line avoids set conflicts. */
            if (BIT(role) & VALUES && pitch * size % (4 * CACHE_LINE) == 0)
                pitch += CACHE_LINE / size;
            bool shared = BIT(role) & PARAMETERS && !stride;
            counts[role] = shared ? pitch : rows * pitch;
            stride = shared ? 0 : (ptrdiff_t)(pitch * size);
        }
        plan->tile.arrays[role].stride = stride;
    }
}

/* Strips of equal width, in whole cache lines where the rows allow it. */
static size_t strip_rows(size_t rows, size_t group) {
    size_t widest = STRIP_LANES / group, even = divide_up(rows, divide_up(rows, widest));
    return smaller(smaller(divide_up(even, 32) * 32, widest), rows);
}

/* A column is too long for scratch, so x is staged in y, and y's bytes are swapped where they lie.
 */
static void plan_columns(struct plan *plan, size_t counts[ROLES]) {
    struct tile *tile = &plan->tile;
    const struct axis *line = &plan->axes[plan->group_axis - 1];
    tile->group = count_over(plan, plan->group_axis, plan->rank);
    tile->uniform = varies_by_line(plan, PARAMETERS) && !varies_by_lane(plan, PARAMETERS);
    plan->tile_rows = strip_rows(plan->rows, tile->group);

    plan->x_in_y = !is_native(plan, X) || !lies_in_columns(plan, X);
    if (plan->x_in_y) plan->staged |= BIT(X);
    if (!is_native(plan, Y)) plan->staged |= BIT(Y);
    EACH_ROLE(role, plan->present & VALUES)
        tile->arrays[role].stride = line->strides[plan->x_in_y ? Y : role];

    EACH_ROLE(role, plan->present & PARAMETERS) {
        if (!tile->uniform && varies_by_line(plan, BIT(role))) {
            tile->arrays[role] =
                (struct array){NULL, read_as(plan->types[role]), line->strides[role]};
            continue;
        }
        bool adjacent = tile->uniform ? is_run(plan, role, plan->rows_axis + 1, plan->group_axis,
                                               size_of(plan, role))
                                      : has_adjacent_lanes(plan, role);
        if (!adjacent || !has_kernel_type(plan, role)) plan->staged |= BIT(role);
        counts[role] = tile->uniform ? plan->length / tile->group : plan->tile_rows * tile->group;
    }
}

static void reserve(struct plan *plan, enum role role, size_t count, enum dtype type) {
    uint64_t bytes = (uint64_t)count * element_size(type);
    plan->scratch_at[role] = plan->scratch_size;
    plan->scratch_size += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

void armnorm_plan_staging(struct plan *plan) {
    size_t counts[ROLES] = {0};
    plan->staged = 0;
    plan->tile = (struct tile){.operation = plan->tile.operation,
                               .activation = plan->tile.activation,
                               .length = plan->length};
    EACH_ROLE(role, plan->present) plan->tile.arrays[role].type = kernel_type(plan, role);
    (plan->in_columns ? plan_columns : plan_rows)(plan, counts);

    EACH_ROLE(role, plan->present & STATISTICS) {
        counts[role] = plan->tile_rows;
        plan->tile.arrays[role].stride = size_of(plan, role);
        if (!has_kernel_type(plan, role) ||
            !is_run(plan, role, plan->rows_axis, plan->rows_axis + 1, size_of(plan, role)))
            plan->staged |= BIT(role);
    }
    plan->tile.beyond_cache =
        (plan->in_columns || !(plan->staged & VALUES || plan->gates_first)) &&
        plan->blocks * plan->rows * plan->length >= CACHE_BYTES / type_size(plan->types[Y]);

    plan->scratch_size = 0;
    EACH_ROLE(role, plan->staged) reserve(plan, role, counts[role], kernel_type(plan, role));
    if (plan->gates_first)
        reserve(plan, TOTAL, plan->tile_rows * plan->length, kernel_type(plan, WEIGHT));
}
