/* Runs a node: works out its rows and its outputs' shapes, and makes jobs for armnorm_run. */
#include <stdlib.h>

#include "onnxruntime/node.h"

/* ONNX Runtime does not tell how many threads it has. They take the tasks as they come free. */
enum { MAX_TASKS = 64 };

struct run {
    const struct node *node;
    ort_context *context;
    /* By role. Y and TOTAL always have shapes: Y's is TOTAL's, broadcast with the parameters. */
    struct tensor tensors[TENSORS];
    uint64_t rows;     /* bit `back` is set if that axis is one of a row's */
    size_t channels;   /* `back` of the channels' axis, in group and instance norm */
    ort_status status; /* of the thread pool */
};

/* ---- Shapes ---- */

static ort_status count_back(const struct node *node, int64_t axis, size_t rank, size_t *back) {
    if (axis < -(int64_t)rank || axis >= (int64_t)rank)
        return armnorm_refuse(node, "axis %" PRId64 " is out of range, as X has %zu axes", axis,
                              rank);
    *back = axis < 0 ? (size_t)(-1 - axis) : rank - 1 - (size_t)axis;
    return NULL;
}

static uint64_t last_axes(size_t count) { return (UINT64_C(1) << count) - 1; }

static ort_status find_rows(struct run *run) {
    const struct node *node = run->node;
    const struct shape *sum = &run->tensors[TOTAL].shape;
    size_t rank = sum->rank, back = 0;
    run->rows = 0;
    for (size_t i = 0; !node->has_axis && i < node->axis_count; i++) {
        ORT_TRY(count_back(node, node->axes[i], rank, &back));
        if (run->rows >> back & 1)
            return armnorm_refuse(node, "the attribute axes names an axis twice");
        run->rows |= UINT64_C(1) << back;
    }
    if (!node->has_axis) return NULL;

    ORT_TRY(count_back(node, node->axis, rank, &back));
    run->rows = last_axes(back + 1);
    if (!is_by_channel(node)) return NULL;

    if (back == rank - 1)
        return armnorm_refuse(node, "the channels' axis must not be the batch's, 0");
    if (node->groups && size_at(sum, back) % node->groups)
        return armnorm_refuse(
            node, "num_groups is %" PRId64 ", which does not divide %" PRId64 " channels",
            node->groups, size_at(sum, back));
    run->rows = last_axes(rank - 1) & ~(UINT64_C(1) << back);
    run->channels = back;
    return NULL;
}

/* The shape with 1 on these axes. */
static struct shape reduced(const struct shape *shape, uint64_t axes) {
    struct shape result = *shape;
    for (size_t back = 0; back < result.rank; back++)
        if (axes >> back & 1) result.sizes[result.rank - 1 - back] = 1;
    return result;
}

/* An input may enlarge the output in armnorm's own operators only. */
static ort_status broadcast_input(struct run *run, unsigned input, unsigned output) {
    const struct shape *given = &run->tensors[input].shape;
    struct shape *shape = &run->tensors[output].shape;
    bool may_grow = run->node->signature->domain == OWN_DOMAIN;
    if (!run->tensors[input].data || broadcast(shape, given, may_grow)) return NULL;
    struct text found = written(given), wanted = written(shape);
    return armnorm_refuse(run->node, "%s has shape (%s), which does not broadcast with X's (%s)",
                          INPUT_NAMES[input], found.letters, wanted.letters);
}

static ort_status fit_parameter(struct run *run, unsigned role) {
    const struct node *node = run->node;
    struct shape *sum = &run->tensors[TOTAL].shape, *shape = &run->tensors[role].shape;
    if (!run->tensors[role].data) return NULL;

    /* ONNX's group norm flattens its parameters, whatever their shape. */
    if (is_by_channel(node) && node->signature->domain == ONNX_DOMAIN)
        *shape = (struct shape){1, {(int64_t)element_count(shape)}};
    if (is_by_channel(node) && shape->rank == 1) {
        int64_t length = shape->sizes[0], channels = size_at(sum, run->channels);
        if (length != 1 && length != channels && (!node->groups || length != node->groups))
            return armnorm_refuse(node, "%s has %" PRId64 " values, but X has %" PRId64 " channels",
                                  INPUT_NAMES[role], length, channels);
        while (shape->rank <= run->channels) shape->sizes[shape->rank++] = 1;
        return NULL;
    }
    /* Older releases of ONNX Runtime take a row's values in any shape. */
    if (node->signature->domain == ONNX_DOMAIN && !is_by_channel(node) &&
        !broadcast(sum, shape, false)) {
        struct shape row = reduced(sum, ~run->rows);
        if (element_count(shape) == element_count(&row)) *shape = row;
    }
    return broadcast_input(run, role, Y);
}

/* Where the parameters enlarge an axis of length 1, each row is repeated, not lengthened. */
static uint64_t enlarged_axes(const struct run *run) {
    const struct shape *sum = &run->tensors[TOTAL].shape, *y = &run->tensors[Y].shape;
    uint64_t enlarged = 0;
    for (size_t back = 0; back < y->rank; back++)
        enlarged |= (uint64_t)(size_at(sum, back) != size_at(y, back)) << back;
    return enlarged;
}

static ort_status prepare_outputs(struct run *run) {
    struct tensor *tensors = run->tensors;
    tensors[TOTAL].shape = tensors[X].shape;
    ORT_TRY(broadcast_input(run, RESIDUAL, TOTAL));
    ORT_TRY(broadcast_input(run, ADDEND, TOTAL));
    ORT_TRY(find_rows(run));
    tensors[Y].shape = tensors[TOTAL].shape;
    ORT_TRY(fit_parameter(run, WEIGHT));
    ORT_TRY(fit_parameter(run, BIAS));
    if (run->node->outputs > 1)
        tensors[INV_STD].shape = tensors[MEAN].shape = reduced(&tensors[TOTAL].shape, run->rows);
    ORT_TRY(armnorm_allocate_outputs(run->node, run->context, tensors));

    if (tensors[TOTAL].data && !tensors[RESIDUAL].data)
        return armnorm_refuse(run->node, "the output sum needs the input residual");
    EACH_ROLE(role, OUTPUTS & ~BIT(Y))
        if (tensors[role].data && enlarged_axes(run))
            return armnorm_refuse(run->node,
                                  "scale or bias is larger than X, so Y must be the only output");
    return NULL;
}

static void split_groups(struct run *run) {
    for (unsigned role = X; role < TENSORS; role++)
        if (run->tensors[role].data || role == TOTAL)
            split_channels(&run->tensors[role].shape, run->channels, run->node->groups);
    run->rows = run->rows << 1 | 1;
}

/* ---- Jobs ---- */

/* The tensor as it broadcasts over a job of that rank. */
static struct armnorm_array as_array(const struct tensor *tensor, size_t rank, ptrdiff_t *strides) {
    size_t step = type_size(tensor->type);
    for (size_t back = 0; back < rank; back++) {
        int64_t size = size_at(&tensor->shape, back);
        strides[rank - 1 - back] = size == 1 ? 0 : (ptrdiff_t)step;
        step *= (size_t)size;
    }
    return (struct armnorm_array){tensor->data, tensor->type, strides};
}

static void run_on_pool(void *address, void (*work)(void *, size_t), void *argument, size_t count) {
    struct run *run = address;
    if (run->status) return;
    run->status = run->node->api->KernelContext_ParallelFor(run->context, work, count, 0, argument);
}

/* Runs a job on these tensors, each of which may be NULL, or absent from the node. */
static ort_status run_job(struct run *run, int operation, int activation,
                          const struct tensor *const operands[ROLES]) {
    const struct tensor *y = &run->tensors[Y];
    size_t rank = y->shape.rank, shape[MAX_RANK + 1];
    uint64_t rows = run->rows & ~enlarged_axes(run), axes = 0;
    for (size_t axis = 0; axis < rank; axis++) {
        shape[axis] = (size_t)y->shape.sizes[axis];
        axes |= (rows >> (rank - 1 - axis) & 1) << axis;
    }

    struct armnorm_threads pool = {MAX_TASKS, run_on_pool, run};
    struct armnorm_job job = {
        .size = sizeof job,
        .operation = operation,
        .flags = ARMNORM_NO_OVERLAP,
        .rank = rank,
        .shape = shape,
        .axes = axes,
        .eps = run->node->epsilon,
        .threads = &pool,
        .activation = activation,
    };
    ptrdiff_t strides[ROLES][MAX_RANK + 1];
    UNROLL(role, ROLES)
        if (operands[role] && operands[role]->data)
            *array_of(&job, role) = as_array(operands[role], rank, strides[role]);
    enum armnorm_status status = armnorm_run(&job);
    if (status == ARMNORM_OK || run->status) return run->status;
    return armnorm_refuse(run->node, "%s", armnorm_status_message(status));
}

/* Takes the sum in `total`, which has the compute type, and normalises it. */
static ort_status normalise(struct run *run, const struct tensor *total) {
    const struct tensor *tensors = run->tensors;
    const struct tensor *operands[ROLES] = {
        [X] = &tensors[X], [RESIDUAL] = &tensors[RESIDUAL], [TOTAL] = total, [Y] = &tensors[Y]};
    /* The kernels add only on their way to a norm, so the cheapest norm goes to Y first. */
    if (tensors[ADDEND].data) {
        ORT_TRY(run_job(run, ARMNORM_RMS_NORM, ARMNORM_NO_ACTIVATION, operands));
        operands[X] = total, operands[RESIDUAL] = &tensors[ADDEND];
    }
    EACH_ROLE(role, PARAMETERS | STATISTICS) operands[role] = &tensors[role];
    return run_job(run, run->node->operation, run->node->activation, operands);
}

static ort_status normalise_in_scratch(struct run *run) {
    bool is_double = run->tensors[X].type == ARMNORM_FLOAT64;
    struct tensor total = {.type = is_double ? ARMNORM_FLOAT64 : ARMNORM_FLOAT32,
                           .shape = run->tensors[Y].shape};
    total.data = malloc((element_count(&total.shape) + 1) * type_size(total.type));
    if (!total.data) return armnorm_refuse(run->node, "there is no memory for the sum");
    ort_status status = normalise(run, &total);
    const struct tensor *sum = &run->tensors[TOTAL];
    if (!status && sum->data)
        armnorm_convert(sum->type, sum->data, total.type, total.data, element_count(&total.shape));
    free(total.data);
    return status;
}

ort_status armnorm_run_node(void *node, ort_context *context) {
    struct run run; /* too large to clear in each run */
    struct tensor *tensors = run.tensors;
    run.node = node;
    run.context = context;
    run.status = NULL;
    for (unsigned role = X; role < TENSORS; role++) tensors[role].data = NULL;
    ORT_TRY(armnorm_read_inputs(node, context, tensors));
    ORT_TRY(prepare_outputs(&run));
    if (run.node->groups) split_groups(&run);

    /* SkipSimplifiedLayerNormalization has an output for the mean that it subtracts, which is 0. */
    if (run.node->operation == ARMNORM_RMS_NORM && tensors[MEAN].data) {
        memset(tensors[MEAN].data, 0,
               element_count(&tensors[MEAN].shape) * type_size(tensors[MEAN].type));
        tensors[MEAN].data = NULL;
    }

    if (!tensors[RESIDUAL].data) return normalise(&run, NULL);
    /* A sum of 16-bit values is normalised before it is rounded, as in ONNX Runtime's own kernels.
     * In float16, 40000 + 40000 would be infinite. */
    if (type_size(tensors[X].type) == 2) return normalise_in_scratch(&run);
    if (tensors[TOTAL].data) return normalise(&run, &tensors[TOTAL]);
    return tensors[ADDEND].data ? normalise_in_scratch(&run) : normalise(&run, &tensors[Y]);
}
