/* Which arrays a kernel can take as they lie, how many rows make a tile, and where the rest go. */
#include "runtime/layout.h"

enum {
    STAGED_ELEMENTS = 1 << 13, /* of each staged array: all of them stay near the core */
    STAGED_LIMIT = 1 << 20,    /* elements, in all staged arrays, of a tile that must be tall */
};

/* Where each tile chooses its compute type, this is the wider one. */
static enum dtype kernel_type(const struct plan *plan, enum role role) {
    if (BIT(role) & VALUES)
        return role == Y ? (enum dtype)unswapped(plan->types[Y]) : staged_type(plan, role);
    return plan->in_double || plan->float64_parameters ? FLOAT64 : FLOAT32;
}

static bool has_kernel_type(const struct plan *plan, enum role role) {
    return is_native(plan, role) &&
           (BIT(role) & VALUES ||
            (plan->types[role] == (int)kernel_type(plan, role) && !plan->float64_parameters));
}

/* A kernel wants an array's values over axes `from` to `to` packed, and perhaps row after row. */
INLINE void require_packed(struct plan *plan, enum role role, size_t from, size_t to,
                           bool rows_too) {
    bool by_row = rows_too || row_stride(plan, role);
    plan->places[role] = (struct place){from, to, by_row ? count_over(plan, from, to) : 0, 0};
    if (!is_packed(plan, role, from, to, rows_too) || !has_kernel_type(plan, role))
        plan->staged |= BIT(role);
}

/* ---- In rows ---- */

/* About `elements` worth of rows, in the fours that the kernels like. */
static size_t rows_in(size_t elements, size_t length) {
    return length > TILE_ELEMENTS ? 1 : divide_up(elements, 4 * length) * 4;
}

/* Where rows share cache lines, a tile takes all that do, or each line would be fetched again. */
static size_t staged_rows(const struct plan *plan) {
    size_t rows = rows_in(STAGED_ELEMENTS, plan->length);
    size_t most = STAGED_LIMIT / plan->length / larger((size_t)__builtin_popcount(plan->staged), 1);
    EACH_ROLE(role, plan->staged & VALUES) {
        size_t step = stride_key(row_stride(plan, role));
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
    plan->tile.uniform = end < plan->rank && plan->present & PARAMETERS;
    plan->tile.parts = count_over(plan, first, plan->tile.uniform ? end : begin);
    EACH_ROLE(role, plan->present & PARAMETERS) {
        /* A long row's staged parameter would leave the cache, so the kernel converts it. */
        if (count_over(plan, begin, end) >= LONG_ROW && !plan->tile.uniform &&
            is_native(plan, role) && is_packed(plan, role, begin, end, false))
            plan->tile.arrays[role].type = read_as(plan->types[role]);
        else
            require_packed(plan, role, begin, end, false);
    }
}

/* A transposition writes many rows at once. If they are a large power of two apart, they compete
 * for the same cache sets. Scratch is padded against that, and y is not. */
static bool would_conflict_in_y(const struct plan *plan) {
    return stride_key(row_stride(plan, X)) < CACHE_LINE && plan->length <= TILE_ELEMENTS &&
           row_stride(plan, Y) % (16 * CACHE_LINE) == 0;
}

static void plan_rows(struct plan *plan) {
    plan_parts(plan);
    EACH_ROLE(role, plan->present & VALUES) {
        require_packed(plan, role, plan->rows_axis + 1, plan->rank, false);
        size_t size = element_size(kernel_type(plan, role)), *pitch = &plan->places[role].pitch;
        if (*pitch && *pitch * size % (4 * CACHE_LINE) == 0)
            *pitch += CACHE_LINE / size; /* against set conflicts */
    }
    if ((plan->staged & VALUES) == BIT(X) && x_fits_in_y(plan) && !would_conflict_in_y(plan))
        plan->in_y = BIT(X);
    EACH_ROLE(role, plan->present & ~STATISTICS)
        plan->tile.arrays[role].stride = row_stride(plan, plan->in_y & BIT(role) ? Y : role);

    bool in_scratch = plan->staged & VALUES || plan->gates_first;
    plan->tile_rows = in_scratch ? staged_rows(plan) : rows_in(TILE_ELEMENTS, plan->length);
    plan->tile.beyond_cache &= !in_scratch;
}

/* ---- In columns. A column is too long for scratch, so x is staged in y, and y's bytes are swapped
 * where they lie. ---- */

/* A narrow strip's lines can be folded only if they have no gaps. If x has gaps and y has none, x
 * is staged in y. */
static bool folds_in_y(const struct plan *plan) {
    const ptrdiff_t *strides = plan->axes[plan->group_axis - 1].strides;
    ptrdiff_t lanes = (ptrdiff_t)(plan->rows * plan->tile.group);
    return lanes < NARROW_STRIP && strides[X] != lanes * size_of(plan, X) &&
           strides[Y] == lanes * size_of(plan, Y) && x_fits_in_y(plan);
}

static void plan_columns(struct plan *plan) {
    struct tile *tile = &plan->tile;
    const struct axis *line = &plan->axes[plan->group_axis - 1];
    size_t first = plan->rows_axis + 1;
    tile->group = count_over(plan, plan->group_axis, plan->rank);
    tile->uniform = varies_by_line(plan, PARAMETERS) && !varies_by_lane(plan, PARAMETERS);
    /* Strips of equal width, in whole cache lines where the rows allow it. */
    size_t widest = STRIP_LANES / tile->group, strips = divide_up(plan->rows, widest);
    plan->tile_rows = smaller(divide_up(plan->rows, strips * 32) * 32, widest);

    EACH_ROLE(role, plan->present & VALUES) {
        plan->places[role] = (struct place){first, plan->rank, 0, 0};
        if (!is_ready_in_columns(plan, role) || (role == X && folds_in_y(plan)))
            plan->staged |= BIT(role), plan->in_y |= BIT(role);
        tile->arrays[role].stride = line->strides[plan->in_y & BIT(role) ? Y : role];
    }
    EACH_ROLE(role, plan->present & PARAMETERS) {
        if (tile->uniform)
            require_packed(plan, role, first, plan->group_axis, false);
        else if (!varies_by_line(plan, BIT(role)))
            require_packed(plan, role, plan->group_axis, plan->rank, true);
        else
            tile->arrays[role] =
                (struct array){NULL, read_as(plan->types[role]), line->strides[role]};
    }
}

/* ---- The mask, which is never staged ---- */

/* The kernels load a mask of 1, 4 or 8 bytes that lies as x does, or that repeats one value along a
 * row or line. Short rows take only bytes. A narrow strip's mask must have no gaps, or it would
 * keep the lines from being folded, and so change the bits. */
static void plan_mask(struct plan *plan) {
    struct tile *tile = &plan->tile;
    size_t first = plan->rows_axis + 1, size = type_size(plan->types[WHERE]);
    ptrdiff_t stride = row_stride(plan, WHERE);
    bool packed, repeats;
    if (plan->in_columns) {
        size_t lanes = plan->rows * tile->group;
        stride = plan->axes[plan->group_axis - 1].strides[WHERE];
        packed = lies_in_columns(plan, WHERE) &&
                 (lanes >= NARROW_STRIP || stride == (ptrdiff_t)(lanes * size));
        repeats = !varies_by_lane(plan, BIT(WHERE)) && lanes >= NARROW_STRIP &&
                  is_run(plan, WHERE, first, plan->group_axis, stride);
    } else {
        packed = is_packed(plan, WHERE, first, plan->rank, false) &&
                 (size == 1 || plan->length > SHORT_ROW);
        repeats = !varies(plan, BIT(WHERE), first, plan->rank) && plan->length > SHORT_ROW;
    }
    tile->scattered = size == 2 || !(packed || repeats);
    enum dtype type = size == 1 || tile->scattered ? BOOL : unswapped(plan->types[WHERE]);
    tile->where = (struct array){NULL, repeats && !tile->scattered ? ONE_VALUE : type, stride};
    plan->standardize.mask_size = size;
}

static void reserve(struct plan *plan, enum role role, enum dtype type) {
    struct place *place = &plan->places[role];
    uint64_t count = place->pitch ? (uint64_t)plan->tile_rows * place->pitch
                                  : count_over(plan, place->from, place->to);
    place->offset = plan->scratch_size;
    plan->scratch_size += (count * element_size(type) + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

void armnorm_plan_staging(struct plan *plan) {
    struct tile *tile = &plan->tile;
    plan->staged = plan->in_y = plan->scratch_size = 0;
    tile->length = plan->length;
    tile->beyond_cache = count_over(plan, 0, plan->rank) >= CACHE_BYTES / type_size(plan->types[Y]);
    EACH_ROLE(role, plan->present) tile->arrays[role].type = kernel_type(plan, role);
    (plan->in_columns ? plan_columns : plan_rows)(plan);
    /* An x of integers that is not staged keeps its type, and the kernel converts it. */
    if (!(plan->staged & BIT(X))) tile->x.type = plan->types[X];
    if (plan->present & BIT(WHERE)) plan_mask(plan);
    plan->tile_rows = smaller(plan->tile_rows, plan->rows);
    EACH_ROLE(role, plan->present & STATISTICS) {
        require_packed(plan, role, plan->rank, plan->rank, true);
        tile->arrays[role].stride = size_of(plan, role);
    }

    EACH_ROLE(role, plan->staged & ~plan->in_y) reserve(plan, role, kernel_type(plan, role));
    if (plan->gates_first && !plan->in_columns) {
        plan->places[TOTAL].pitch = plan->length;
        reserve(plan, TOTAL, kernel_type(plan, WEIGHT));
    }
}
