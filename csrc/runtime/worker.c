/* Running one tile of a plan: staging in, the kernel, staging out. */
#include "runtime/copy.h"
#include "runtime/plan.h"

/* ---- Between an array and its place in scratch ---- */

static void begin_copy(struct copy *copy, const struct plan *plan, enum role role, const char *data,
                       void *place, int type) {
    copy->from = data;
    copy->from_type = plan->types[role];
    copy->to = place;
    copy->to_type = type;
    copy->rank = 0;
}

/* Adds axes `from` to `to`, packed in their place from `step` up. Returns the step after them. */
static ptrdiff_t add_packed(struct copy *copy, const struct plan *plan, enum role role, size_t from,
                            size_t to, ptrdiff_t step) {
    for (size_t a = to; a-- > from; step *= (ptrdiff_t)plan->axes[a].size)
        copy->spans[copy->rank++] =
            (struct span){plan->axes[a].size, step, plan->axes[a].strides[role]};
    return step;
}

static void add_rows(struct copy *copy, const struct plan *plan, enum role role, size_t rows,
                     ptrdiff_t step) {
    ptrdiff_t stride = plan->axes[plan->rows_axis].strides[role];
    copy->spans[copy->rank++] = (struct span){rows, step, stride};
}

/* Describes the copy of some rows of an array to the `place` where the kernel has them. */
static void describe(struct copy *copy, const struct plan *plan, enum role role, const char *data,
                     size_t rows, const struct array *place) {
    size_t first = plan->rows_axis + 1;
    ptrdiff_t size = (ptrdiff_t)element_size(place->type);
    begin_copy(copy, plan, role, data, place->data, (int)place->type);
    if (BIT(role) & STATISTICS) {
        add_rows(copy, plan, role, rows, size);
    } else if (BIT(role) & VALUES && (plan->in_columns || plan->x_in_y)) {
        for (size_t a = plan->rows_axis; a < plan->rank; a++) {
            const struct axis *axis = &plan->axes[a];
            copy->spans[copy->rank++] =
                (struct span){a < first ? rows : axis->size, axis->strides[Y], axis->strides[role]};
        }
    } else if (!plan->in_columns) {
        if (BIT(role) & VALUES)
            add_packed(copy, plan, role, first, plan->rank, size);
        else
            add_packed(copy, plan, role, plan->parameter_begin, plan->parameter_end, size);
        if (place->stride) add_rows(copy, plan, role, rows, place->stride);
    } else if (!plan->tile.uniform) {
        add_rows(copy, plan, role, rows,
                 add_packed(copy, plan, role, plan->group_axis, plan->rank, size));
    } else {
        add_packed(copy, plan, role, first, plan->group_axis, size);
    }
}

static void offset_weights(const struct plan *plan, enum dtype type, void *weights, size_t count) {
    typedef float floats __attribute__((vector_size(16), aligned(4)));
    size_t i = 0;
    if (type == FLOAT32)
        for (float offset = (float)plan->weight_offset; count - i >= 4; i += 4)
            ((floats *)weights)[i / 4] += offset;
    for (; i < count; i++)
        if (type == FLOAT32)
            ((float *)weights)[i] += (float)plan->weight_offset;
        else
            ((double *)weights)[i] += plan->weight_offset;
}

static void stage_in(const struct plan *plan, enum role role, const char *data, size_t rows,
                     const struct array *place) {
    struct copy copy;
    describe(&copy, plan, role, data, rows, place);
    size_t count = 1;
    for (size_t i = 0; i < copy.rank; i++) count *= copy.spans[i].size;
    armnorm_copy(&copy);
    if (role == WEIGHT && plan->weight_offset != 0)
        offset_weights(plan, place->type, place->data, count);
}

static void stage_out(const struct plan *plan, enum role role, char *data, size_t rows,
                      const struct array *place) {
    struct copy copy;
    describe(&copy, plan, role, data, rows, place);
    copy.from = place->data, copy.from_type = (int)place->type;
    copy.to = data, copy.to_type = plan->types[role];
    for (struct span *span = copy.spans; span < copy.spans + copy.rank; span++)
        *span = (struct span){span->size, span->from, span->to};
    armnorm_copy(&copy);
}

/* ---- A tile ---- */

bool armnorm_needs_double(const struct plan *plan, char *const data[ROLES], size_t rows) {
    EACH_ROLE(role, plan->narrowed) {
        struct copy copy;
        begin_copy(&copy, plan, role, data[role], NULL, FLOAT64);
        for (size_t a = rows ? plan->rows_axis : 0; a < plan->rank; a++) {
            size_t size = rows && a == plan->rows_axis ? rows : plan->axes[a].size;
            ptrdiff_t stride = plan->axes[a].strides[role];
            if (stride) copy.spans[copy.rank++] = (struct span){size, stride, stride};
        }
        if (armnorm_exceeds_float(&copy)) return true;
    }
    return false;
}

static void run_kernel(const struct worker *worker, struct tile *tile, bool in_double) {
    const struct plan *plan = worker->plan;
    const struct kernels *kernels = in_double ? worker->backend->float64 : worker->backend->float32;
    if (plan->in_columns) return kernels->columns(tile, worker->scratch + plan->scratch_size);
    if (plan->adds_in_double && !in_double) {
        worker->backend->float64->add(tile);
        tile->x = tile->total;
        tile->residual.data = tile->total.data = NULL;
    }
    if (plan->gates_first) {
        struct tile gating = {
            .x = tile->x, .gate = tile->gate, .rows = tile->rows, .length = tile->length};
        enum dtype real = in_double ? FLOAT64 : FLOAT32;
        gating.y = (struct array){worker->scratch + plan->scratch_at[TOTAL], real,
                                  (ptrdiff_t)(tile->length * element_size(real))};
        kernels->map(&gating);
        tile->x = gating.y;
        tile->gate.data = NULL;
    }
    if (in_double) return kernels->rows(tile);
    armnorm_run_float_rows(worker->backend, tile);
}

static void run_staged(struct worker *worker, struct tile *tile, char *const data[ROLES]) {
    const struct plan *plan = worker->plan;
    size_t rows = tile->rows;
    bool widened = plan->may_widen && armnorm_needs_double(plan, data, rows);
    enum dtype real = plan->in_double || widened ? FLOAT64 : FLOAT32;
    /* A 16-bit y is the float32 one rounded, whatever its parameters make of the compute type. */
    tile->via_float32 = widened && element_size(tile->y.type) == 2;

    struct array places[ROLES];
    EACH_ROLE(role, plan->staged) {
        struct array *place = &tile->arrays[role];
        bool in_y = BIT(role) & VALUES && (plan->in_columns || plan->x_in_y);
        place->data = in_y ? data[Y] : worker->scratch + plan->scratch_at[role];
        if (!(BIT(role) & VALUES)) place->type = real;
        if (BIT(role) & STATISTICS) place->stride = (ptrdiff_t)element_size(real);
        places[role] = *place;
    }

    EACH_ROLE(role, plan->staged & ~OUTPUTS) {
        if (BIT(role) & PARAMETERS) {
            const char **held = &worker->in_scratch[role - WEIGHT];
            if (*held == data[role]) continue;
            /* A short last tile leaves too few for the next, and a widened one another type. */
            *held = rows >= plan->tile_rows && !plan->may_widen ? data[role] : NULL;
        }
        stage_in(plan, role, data[role], rows, &places[role]);
    }
    run_kernel(worker, tile, real == FLOAT64);
    /* y goes last, since total may be the same memory. */
    EACH_ROLE(role, plan->staged & OUTPUTS & ~BIT(Y))
        stage_out(plan, role, data[role], rows, &places[role]);
    if (plan->staged & BIT(Y)) stage_out(plan, Y, data[Y], rows, &places[Y]);
}

void armnorm_run_tile(struct worker *worker, char *const data[ROLES], size_t rows) {
    const struct plan *plan = worker->plan;
    struct tile tile = plan->tile;
    UNROLL(role, ROLES) tile.arrays[role].data = data[role];
    tile.rows = rows;
    tile.eps = worker->eps;
    tile.team = worker->team;
    if (plan->staged || plan->may_widen)
        run_staged(worker, &tile, data);
    else
        run_kernel(worker, &tile, plan->in_double);
}
