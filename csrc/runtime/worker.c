/* Running one tile of a plan: staging in, the kernel, staging out. */
#include "runtime/layout.h"

static void offset_weights(const struct plan *plan, enum dtype type, void *weights, size_t count) {
    typedef float floats FOUR(float) UNALIGNED;
    float offset = (float)plan->weight_offset;
    size_t i = 0;
    for (; type == FLOAT32 && count - i >= 4; i += 4) ((floats *)weights)[i / 4] += offset;
    for (; type == FLOAT32 && i < count; i++) ((float *)weights)[i] += offset;
    for (; i < count; i++) ((double *)weights)[i] += plan->weight_offset;
}

/* Copies some rows of an input to its place, or of an output from there. Returns their elements. */
static size_t stage(const struct plan *plan, enum role role, char *data, size_t rows,
                    const struct array *staged) {
    const struct place *place = &plan->places[role];
    bool in_y = plan->in_y & BIT(role);
    size_t size = element_size(staged->type), count = 1;
    struct copy copy; /* too large to clear */
    copy.to = staged->data, copy.to_type = (int)staged->type;
    copy.from = data, copy.from_type = plan->types[role], copy.rank = 0;
    for (size_t a = place->to; a-- > place->from; count *= plan->axes[a].size) {
        const struct axis *axis = &plan->axes[a];
        ptrdiff_t stride = in_y ? axis->strides[Y] : (ptrdiff_t)(count * size);
        copy.spans[copy.rank++] = (struct span){axis->size, stride, axis->strides[role]};
    }
    if (in_y || place->pitch) {
        ptrdiff_t stride = in_y ? row_stride(plan, Y) : (ptrdiff_t)(place->pitch * size);
        copy.spans[copy.rank++] = (struct span){rows, stride, row_stride(plan, role)};
        count *= rows;
    }
    if (BIT(role) & OUTPUTS) {
        copy.from = copy.to, copy.from_type = copy.to_type, copy.to = data,
        copy.to_type = plan->types[role];
        for (struct span *span = copy.spans; span < copy.spans + copy.rank; span++)
            *span = (struct span){span->size, span->from, span->to};
    }
    armnorm_copy(&copy);
    return count;
}

/* Whether float would lose a float64 parameter of these rows. */
static bool needs_double(const struct plan *plan, char *const data[ROLES], size_t rows) {
    EACH_ROLE(role, plan->float64_parameters) {
        struct copy copy;
        copy.from = data[role], copy.from_type = plan->types[role], copy.rank = 0;
        for (size_t a = plan->rows_axis; a < plan->rank; a++) {
            size_t size = a == plan->rows_axis ? rows : plan->axes[a].size;
            ptrdiff_t stride = plan->axes[a].strides[role];
            if (stride) copy.spans[copy.rank++] = (struct span){size, stride, stride};
        }
        if (armnorm_exceeds_float(&copy)) return true;
    }
    return false;
}

/* Not inlined, so that other calls do without its stack. */
NOINLINE void run_standardize(const struct worker *worker, struct tile *tile,
                              const struct kernels *kernels) {
    const struct plan *plan = worker->plan;
    struct standardize options = plan->standardize;
    struct copy mask;
    tile->standardize = &options;
    if (tile->scattered) {
        armnorm_describe_mask(plan, tile->where.data, tile->rows, &mask);
        options.gather = armnorm_gather_mask, options.context = &mask;
        tile->where.data = (char *)MASK_INDEX_BASE;
        tile->where.stride =
            (ptrdiff_t)(plan->in_columns ? tile->rows * tile->group : tile->length);
    }
    if (plan->in_columns) return kernels->columns(tile, worker->scratch + plan->scratch_size);
    kernels->rows(tile);
}

/* The product takes the place of x. It lies in y for columns, and else where a total would be
 * staged. */
NOINLINE void apply_gate_first(const struct worker *worker, struct tile *tile,
                               const struct kernels *kernels, enum dtype compute_type) {
    struct tile gating = *tile; /* the parameters and y's rounding belong to the norm */
    gating.weight = gating.bias = (struct array){0};
    gating.uniform = gating.via_float32 = false;
    if (tile->group) { /* the gate takes the strip's lines as rows */
        gating.lines = tile->length / tile->group;
        gating.lanes = tile->rows * tile->group;
        gating.group = 0;
    } else {
        char *product = worker->scratch + worker->plan->places[TOTAL].offset;
        gating.y = (struct array){product, compute_type,
                                  (ptrdiff_t)(tile->length * element_size(compute_type))};
    }
    kernels->map(&gating);
    tile->x = gating.y;
    tile->gate.data = NULL;
}

static void run_kernel(const struct worker *worker, struct tile *tile, enum dtype compute_type) {
    const struct plan *plan = worker->plan;
    const struct kernels *kernels =
        compute_type == FLOAT64 ? worker->backend->float64 : worker->backend->float32;
    if (plan->standardizes) return run_standardize(worker, tile, kernels);
    if (plan->gates_first) apply_gate_first(worker, tile, kernels, compute_type);
    if (plan->in_columns) return kernels->columns(tile, worker->scratch + plan->scratch_size);
    if (plan->adds_in_double && compute_type != FLOAT64) {
        worker->backend->float64->add(tile);
        tile->x = tile->total;
        tile->residual.data = tile->total.data = NULL;
    }
    if (compute_type == FLOAT32 && is_matrix(tile))
        return armnorm_run_matrix(worker->backend, tile);
    kernels->rows(tile);
}

static void run_staged(struct worker *worker, struct tile *tile, char *const data[ROLES]) {
    const struct plan *plan = worker->plan;
    size_t rows = tile->rows;
    bool cached =
        rows == worker->rows && data[WEIGHT] == worker->weight && data[BIAS] == worker->bias;
    bool in_double = cached ? worker->in_double : needs_double(plan, data, rows);
    if (in_double && rows > 1 && !plan->in_columns && !shares_parameters(tile)) {
        /* A row's bits must not depend on another's parameters. */
        for (size_t row = 0; row < rows; row++) {
            char *own[ROLES];
            move_along_axis(plan, plan->rows_axis, row, memcpy(own, data, sizeof own));
            armnorm_run_tile(worker, own, 1);
        }
        return;
    }
    worker->rows = rows, worker->weight = data[WEIGHT], worker->bias = data[BIAS];
    worker->in_double = in_double;
    enum dtype compute_type = plan->in_double || in_double ? FLOAT64 : FLOAT32;
    /* A 16-bit y is the float32 one rounded, whatever its parameters make of the compute type. */
    tile->via_float32 = in_double && element_size(tile->y.type) == 2;

    struct array staged[ROLES];
    EACH_ROLE(role, plan->staged) {
        struct array *array = &tile->arrays[role];
        const struct place *place = &plan->places[role];
        if (!(BIT(role) & VALUES)) array->type = compute_type;
        array->data = plan->in_y & BIT(role) ? data[Y] : worker->scratch + place->offset;
        if (!(plan->in_y & BIT(role)) && !(plan->in_columns && BIT(role) & PARAMETERS))
            array->stride = (ptrdiff_t)(place->pitch * element_size(array->type));
        staged[role] = *array;
        if (BIT(role) & OUTPUTS || (BIT(role) & PARAMETERS && cached)) continue;
        size_t count = stage(plan, role, data[role], rows, array);
        if (role == WEIGHT && plan->weight_offset != 0)
            offset_weights(plan, compute_type, array->data, count);
    }
    run_kernel(worker, tile, compute_type);
    EACH_ROLE(role, plan->staged & OUTPUTS)
        if (role != TOTAL || data[TOTAL] != data[Y])
            stage(plan, role, data[role], rows, &staged[role]);
}

void armnorm_run_tile(struct worker *worker, char *const data[ROLES], size_t rows) {
    const struct plan *plan = worker->plan;
    struct tile tile = plan->tile;
    UNROLL(role, ROLES) tile.arrays[role].data = data[role];
    tile.rows = rows;
    tile.eps = worker->eps;
    tile.team = worker->team;
    if (plan->staged || plan->float64_parameters) return run_staged(worker, &tile, data);
    run_kernel(worker, &tile, plan->in_double ? FLOAT64 : FLOAT32);
}
