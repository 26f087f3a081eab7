/* Runs a node: works out its rows and its outputs' shapes, and makes jobs for armnorm_run. */
#include <stdlib.h>

#include "armnorm.h"
#include "onnxruntime/node.h"

/* ONNX Runtime does not tell how many threads it has. They take the tasks as they come free. */
enum { MAX_TASKS = 64 };

struct run {
    const struct node *node;
    ort_context *context;
    /* By role. Y and SUM always have their shapes: Y's is SUM's, broadcast with the parameters. */
    struct tensor tensors[ROLES];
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
    const struct shape *sum = &run->tensors[SUM].shape;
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
static ort_status broadcast_input(struct run *run, enum role input, enum role output) {
    const struct shape *given = &run->tensors[input].shape;
    struct shape *shape = &run->tensors[output].shape;
    if (!run->tensors[input].data) return NULL;
    if (run->node->signature->domain == OWN_DOMAIN ? broadcast(shape, given)
                                                   : broadcasts_to(given, shape))
        return NULL;
    struct text found = written(given), wanted = written(shape);
    return armnorm_refuse(run->node, "%s has shape (%s), which does not broadcast with X's (%s)",
                          armnorm_input_name(input), found.letters, wanted.letters);
}

static ort_status fit_parameter(struct run *run, enum role role) {
    const struct node *node = run->node;
    const struct shape *sum = &run->tensors[SUM].shape;
    struct shape *shape = &run->tensors[role].shape;
    if (!run->tensors[role].data) return NULL;

    if (is_by_channel(node) && shape->rank == 1) {
        int64_t length = shape->sizes[0], channels = size_at(sum, run->channels);
        if (length != channels && (!node->groups || length != node->groups))
            return armnorm_refuse(node, "%s has %" PRId64 " values, but X has %" PRId64 " channels",
                                  armnorm_input_name(role), length, channels);
        while (shape->rank <= run->channels) shape->sizes[shape->rank++] = 1;
        return NULL;
    }
    /* Older releases of ONNX Runtime take a row's values in any shape. */
    if (node->signature->domain == ONNX_DOMAIN && !is_by_channel(node) &&
        !broadcasts_to(shape, sum)) {
        struct shape row = reduced(sum, ~run->rows);
        if (element_count(shape) == element_count(&row)) *shape = row;
    }
    return broadcast_input(run, role, Y);
}

/* Where the parameters enlarge an axis of length 1, each row is repeated, not lengthened. */
static uint64_t enlarged_axes(const struct run *run) {
    const struct shape *sum = &run->tensors[SUM].shape, *y = &run->tensors[Y].shape;
    uint64_t enlarged = 0;
    for (size_t back = 0; back < y->rank; back++)
        enlarged |= (uint64_t)(size_at(sum, back) != size_at(y, back)) << back;
    return enlarged;
}

static ort_status prepare_outputs(struct run *run) {
    struct tensor *tensors = run->tensors;
    tensors[SUM].shape = tensors[X].shape;
    ORT_TRY(broadcast_input(run, RESIDUAL, SUM));
    ORT_TRY(broadcast_input(run, ADDEND, SUM));
    ORT_TRY(find_rows(run));
    tensors[Y].shape = tensors[SUM].shape;
    ORT_TRY(fit_parameter(run, SCALE));
    ORT_TRY(fit_parameter(run, BIAS));
    if (run->node->outputs > 1)
        tensors[INV_STD].shape = tensors[MEAN].shape = reduced(&tensors[SUM].shape, run->rows);
    ORT_TRY(armnorm_allocate_outputs(run->node, run->context, tensors));

    if (tensors[SUM].data && !tensors[RESIDUAL].data)
        return armnorm_refuse(run->node, "the output sum needs the input residual");
    for (enum role role = SUM; role < ROLES; role++)
        if (tensors[role].data && enlarged_axes(run))
            return armnorm_refuse(run->node,
                                  "scale or bias is larger than X, so Y must be the only output");
    return NULL;
}

static void split_groups(struct run *run) {
    for (enum role role = X; role < ROLES; role++)
        if (run->tensors[role].data || role == SUM)
            split_channels(&run->tensors[role].shape, run->channels, run->node->groups);
    run->rows = run->rows << 1 | 1;
}

/* ---- Jobs ---- */

/* From runtime/copy.h, whose roles would clash with a node's. */
void armnorm_convert(int to_type, char *to, int from_type, const char *from, size_t count);

static size_t element_size(int type) {
    return type == ARMNORM_FLOAT32 ? 4 : type == ARMNORM_FLOAT64 ? 8 : 2;
}

/* The tensor as it broadcasts over a job of that rank. */
static struct armnorm_array as_array(const struct tensor *tensor, size_t rank, ptrdiff_t *strides) {
    if (!tensor || !tensor->data) return (struct armnorm_array){0};
    size_t step = element_size(tensor->type);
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

/* The tensors of one job, beside Y. Each may be NULL, or absent from the node. */
struct operands {
    const struct tensor *x, *residual, *total, *weight, *bias, *inv_std, *mean;
};

static ort_status run_job(struct run *run, int operation, int activation,
                          struct operands operands) {
    const struct tensor *y = &run->tensors[Y];
    size_t rank = y->shape.rank, shape[MAX_RANK + 1];
    uint64_t rows = run->rows & ~enlarged_axes(run), axes = 0;
    for (size_t axis = 0; axis < rank; axis++) {
        shape[axis] = (size_t)y->shape.sizes[axis];
        axes |= (rows >> (rank - 1 - axis) & 1) << axis;
    }

    ptrdiff_t strides[8][MAX_RANK + 1];
    struct armnorm_job job = {
        .size = sizeof job,
        .operation = operation,
        .flags = ARMNORM_NO_OVERLAP,
        .rank = rank,
        .shape = shape,
        .axes = axes,
        .eps = run->node->epsilon,
        .x = as_array(operands.x, rank, strides[0]),
        .weight = as_array(operands.weight, rank, strides[1]),
        .bias = as_array(operands.bias, rank, strides[2]),
        .residual = as_array(operands.residual, rank, strides[3]),
        .y = as_array(y, rank, strides[4]),
        .total = as_array(operands.total, rank, strides[5]),
        .inv_std = as_array(operands.inv_std, rank, strides[6]),
        .mean = as_array(operands.mean, rank, strides[7]),
        .threads = &(struct armnorm_threads){MAX_TASKS, run_on_pool, run},
        .activation = activation,
    };
    enum armnorm_status status = armnorm_run(&job);
    if (status == ARMNORM_OK || run->status) return run->status;
    return armnorm_refuse(run->node, "%s", armnorm_status_message(status));
}

/* total = x + residual. The kernels add only on their way to a norm, so the cheapest norm goes to
 * Y, which the node's own job then overwrites. */
static ort_status add(struct run *run, const struct tensor *x, const struct tensor *residual,
                      const struct tensor *total) {
    return run_job(run, ARMNORM_RMS_NORM, ARMNORM_NO_ACTIVATION,
                   (struct operands){.x = x, .residual = residual, .total = total});
}

/* Takes the sum in `total`, which has the compute type, and normalises it. */
static ort_status normalise(struct run *run, const struct tensor *total) {
    const struct tensor *tensors = run->tensors;
    const struct tensor *x = &tensors[X], *residual = &tensors[RESIDUAL];
    if (tensors[ADDEND].data) {
        ORT_TRY(add(run, x, residual, total));
        x = total;
        residual = &tensors[ADDEND];
    }
    return run_job(run, run->node->operation, run->node->activation,
                   (struct operands){x, residual, total, &tensors[SCALE], &tensors[BIAS],
                                     &tensors[INV_STD], &tensors[MEAN]});
}

static ort_status normalise_in_scratch(struct run *run) {
    bool is_double = run->tensors[X].type == ARMNORM_FLOAT64;
    struct tensor total = {.type = is_double ? ARMNORM_FLOAT64 : ARMNORM_FLOAT32,
                           .shape = run->tensors[Y].shape};
    total.data = malloc((element_count(&total.shape) + 1) * element_size(total.type));
    if (!total.data) return armnorm_refuse(run->node, "there is no memory for the sum");
    ort_status status = normalise(run, &total);
    const struct tensor *sum = &run->tensors[SUM];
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
    for (enum role role = X; role < ROLES; role++) tensors[role].data = NULL;
    ORT_TRY(armnorm_read_inputs(node, context, tensors));
    ORT_TRY(prepare_outputs(&run));
    if (run.node->groups) split_groups(&run);

    /* SkipSimplifiedLayerNormalization has an output for the mean that it subtracts, which is 0. */
    if (run.node->operation == ARMNORM_RMS_NORM && tensors[MEAN].data) {
        memset(tensors[MEAN].data, 0,
               element_count(&tensors[MEAN].shape) * element_size(tensors[MEAN].type));
        tensors[MEAN].data = NULL;
    }

    if (!tensors[RESIDUAL].data) return normalise(&run, NULL);
    /* A sum of 16-bit values is normalised before it is rounded, as in ONNX Runtime's own kernels.
     * In float16, 40000 + 40000 would be infinite. */
    if (element_size(tensors[X].type) == 2) return normalise_in_scratch(&run);
    if (tensors[SUM].data) return normalise(&run, &tensors[SUM]);
    return tensors[ADDEND].data ? normalise_in_scratch(&run) : normalise(&run, &tensors[Y]);
}
