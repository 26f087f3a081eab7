/* Prepares a node for its inputs' shapes: checks them, works out the outputs' shapes, and plans the
 * jobs. */
#include <stdlib.h>

#include "onnxruntime/node.h"

/* How the values of a scale or a bias lie over Y. */
enum placement {
    BROADCAST,      /* by NumPy's rule, as all other tensors do */
    ALONG_CHANNELS, /* one value to each channel or group, whatever the parameter's shape */
    ALONG_ROW,      /* one value to each element of a row, whatever the parameter's shape */
};

struct geometry {
    const struct node *node;
    /* By role. TOTAL, Y and MEAN have shapes even if the node lacks them. MEAN's is TOTAL's with 1
     * on a row's axes, and Y's is TOTAL's broadcast with the parameters. */
    struct shape *shapes;
    enum placement placements[TENSORS];
    size_t channels; /* `back` of the channels' axis, in group and instance norm */
};

/* An axis of length 1 does not count. Where a parameter enlarges one, the rows are repeated. */
static bool is_row_axis(const struct geometry *geometry, size_t back) {
    return size_at(&geometry->shapes[MEAN], back) != size_at(&geometry->shapes[TOTAL], back);
}

/* ---- The outputs' shapes ---- */

static ort_status count_back(const struct node *node, int64_t axis, size_t rank, size_t *back) {
    if (axis < -(int64_t)rank || axis >= (int64_t)rank)
        return armnorm_refuse(node, "axis %" PRId64 " is out of range, as X has %zu axes", axis,
                              rank);
    *back = axis < 0 ? (size_t)(-1 - axis) : rank - 1 - (size_t)axis;
    return NULL;
}

static ort_status reduce_listed_axes(const struct node *node, struct shape *shape) {
    for (size_t i = 0, back = 0; i < node->axis_count; i++) {
        ORT_TRY(count_back(node, node->axes[i], shape->rank, &back));
        for (size_t earlier = 0; earlier < i; earlier++)
            if ((node->axes[i] - node->axes[earlier]) % (int64_t)shape->rank == 0)
                return armnorm_refuse(node, "the attribute axes names an axis twice");
        set_size_at(shape, back, 1);
    }
    return NULL;
}

static ort_status reduce_trailing_axes(const struct node *node, struct shape *shape) {
    size_t first = 0;
    ORT_TRY(count_back(node, node->axis, shape->rank, &first));
    for (size_t back = 0; back <= first; back++) set_size_at(shape, back, 1);
    return NULL;
}

/* Reduces all axes but the batch's and the channels'. Groups are formed later, in list_axes. */
static ort_status reduce_spatial_axes(struct geometry *geometry, struct shape *shape) {
    const struct node *node = geometry->node;
    ORT_TRY(count_back(node, node->axis, shape->rank, &geometry->channels));
    int64_t channels = size_at(shape, geometry->channels);
    if (geometry->channels == shape->rank - 1)
        return armnorm_refuse(node, "the channels' axis must not be the batch's, 0");
    if (node->groups && channels % node->groups)
        return armnorm_refuse(
            node, "num_groups is %" PRId64 ", which does not divide %" PRId64 " channels",
            node->groups, channels);
    for (size_t back = 0; back < shape->rank - 1; back++)
        if (back != geometry->channels) set_size_at(shape, back, 1);
    return NULL;
}

static ort_status find_rows(struct geometry *geometry) {
    const struct node *node = geometry->node;
    struct shape *mean = &geometry->shapes[MEAN];
    copy_shape(mean, &geometry->shapes[TOTAL]);
    if (is_by_channel(node)) return reduce_spatial_axes(geometry, mean);
    return node->axis_count ? reduce_listed_axes(node, mean) : reduce_trailing_axes(node, mean);
}

/* An input may enlarge the output in armnorm's own operators only. */
static ort_status broadcast_input(struct geometry *geometry, unsigned input, unsigned output) {
    const struct node *node = geometry->node;
    struct shape *given = &geometry->shapes[input], *shape = &geometry->shapes[output];
    if (!has(node, input) || broadcast(shape, given, node->signature->domain == OWN_DOMAIN))
        return NULL;
    struct text found = written(given), wanted = written(shape);
    return armnorm_refuse(node, "%s has shape (%s), which does not broadcast with X's (%s)",
                          INPUT_NAMES[input], found.letters, wanted.letters);
}

static size_t row_length(const struct geometry *geometry) {
    const struct shape *total = &geometry->shapes[TOTAL];
    size_t length = 1;
    for (size_t back = 0; back < total->rank; back++)
        if (is_row_axis(geometry, back)) length *= (size_t)size_at(total, back);
    return length;
}

static ort_status place_parameter(struct geometry *geometry, unsigned role) {
    const struct node *node = geometry->node;
    if (!has(node, role)) return NULL;
    bool is_standard = node->signature->domain == ONNX_DOMAIN;
    int64_t count = (int64_t)element_count(&geometry->shapes[role]);

    /* ONNX defines group norm to flatten its parameters. */
    if (is_by_channel(node) && (is_standard || geometry->shapes[role].rank == 1)) {
        int64_t channels = size_at(&geometry->shapes[TOTAL], geometry->channels);
        geometry->placements[role] = ALONG_CHANNELS;
        if (count == 1 || count == channels || (node->groups && count == node->groups)) return NULL;
        return armnorm_refuse(node, "%s has %" PRId64 " values, but X has %" PRId64 " channels",
                              INPUT_NAMES[role], count, channels);
    }
    /* Older releases of ONNX Runtime take a row's values in any shape, even one that broadcasts. */
    if (is_standard && (size_t)count == row_length(geometry) &&
        (node->runtime.release < ORT_BROADCASTS_PARAMETERS ||
         !broadcast(&geometry->shapes[TOTAL], &geometry->shapes[role], false))) {
        geometry->placements[role] = ALONG_ROW;
        return NULL;
    }
    return broadcast_input(geometry, role, Y);
}

static ort_status find_output_shapes(struct geometry *geometry) {
    const struct node *node = geometry->node;
    struct shape *shapes = geometry->shapes;
    copy_shape(&shapes[TOTAL], &shapes[X]);
    ORT_TRY(broadcast_input(geometry, RESIDUAL, TOTAL));
    ORT_TRY(broadcast_input(geometry, ADDEND, TOTAL));
    ORT_TRY(find_rows(geometry));
    shapes[INV_STD] = shapes[MEAN];
    copy_shape(&shapes[Y], &shapes[TOTAL]);
    ORT_TRY(place_parameter(geometry, WEIGHT));
    ORT_TRY(place_parameter(geometry, BIAS));
    if (node->present & OUTPUTS & ~BIT(Y) && !broadcast(&shapes[TOTAL], &shapes[Y], false))
        return armnorm_refuse(node, "scale or bias is larger than X, so Y must be the only output");
    return NULL;
}

/* ---- The jobs' axes ---- */

/* Y's axes, less those of length 1. The arrays fill from their ends, last axis first. */
struct job_axes {
    size_t rank;
    uint64_t of_rows; /* as in a job's `axes` */
    size_t sizes[ARMNORM_MAX_AXES];
    ptrdiff_t strides[TENSORS][ARMNORM_MAX_AXES];
    size_t steps[TENSORS]; /* the stride that each tensor will have on the next axis */
};

/* Puts an axis before the others. `sizes` has each tensor's length along that axis. */
static ort_status prepend_axis(const struct node *node, struct job_axes *axes,
                               const int64_t sizes[TENSORS], bool is_in_row) {
    if (sizes[Y] == 1) return NULL;
    /* Only an empty tensor can have so many. */
    if (axes->rank == ARMNORM_MAX_AXES)
        return armnorm_refuse(node, "X has over %d axes whose length is not 1", ARMNORM_MAX_AXES);
    size_t axis = ARMNORM_MAX_AXES - ++axes->rank;
    axes->of_rows = axes->of_rows << 1 | is_in_row;
    axes->sizes[axis] = (size_t)sizes[Y];
    EACH_ROLE(role, node->present | BIT(TOTAL)) {
        axes->strides[role][axis] = sizes[role] == 1 ? 0 : (ptrdiff_t)axes->steps[role];
        axes->steps[role] *= (size_t)sizes[role];
    }
    return NULL;
}

static int64_t size_along(const struct geometry *geometry, unsigned role, size_t back) {
    const struct shape *shapes = geometry->shapes;
    if (geometry->placements[role] == ALONG_CHANNELS)
        return back == geometry->channels ? (int64_t)element_count(&shapes[role]) : 1;
    if (geometry->placements[role] == ALONG_ROW)
        return is_row_axis(geometry, back) ? size_at(&shapes[TOTAL], back) : 1;
    return size_at(&shapes[role == TOTAL ? Y : role], back); /* a job writes the sum for each y */
}

static ort_status list_axes(const struct geometry *geometry, struct job_axes *axes) {
    const struct node *node = geometry->node;
    unsigned roles = node->present | BIT(TOTAL);
    axes->rank = axes->of_rows = 0;
    EACH_ROLE(role, roles) axes->steps[role] = type_size(job_type(node, role));

    for (size_t back = 0; back < geometry->shapes[Y].rank; back++) {
        int64_t sizes[TENSORS] = {0};
        EACH_ROLE(role, roles) sizes[role] = size_along(geometry, role, back);
        /* Group norm makes two axes of the channels: which group, and which channel in it. */
        if (node->groups && back == geometry->channels) {
            int64_t in_group[TENSORS] = {0};
            EACH_ROLE(role, roles) {
                in_group[role] = sizes[role] == 1 ? 1 : sizes[role] / node->groups;
                sizes[role] = sizes[role] == 1 ? 1 : node->groups;
            }
            bool is_in_row = size_at(&geometry->shapes[TOTAL], back) != node->groups;
            ORT_TRY(prepend_axis(node, axes, in_group, is_in_row));
        }
        ORT_TRY(prepend_axis(node, axes, sizes, is_row_axis(geometry, back)));
    }
    return NULL;
}

/* ---- The plans ---- */

static ort_status make_plan(const struct node *node, const struct job_axes *axes,
                            const struct step *step, struct plan *plan) {
    size_t first = ARMNORM_MAX_AXES - axes->rank;
    struct armnorm_job job = {
        .size = sizeof job,
        .operation = step->operation,
        .activation = step->activation,
        .flags = ARMNORM_NO_OVERLAP,
        .rank = axes->rank,
        .shape = axes->sizes + first,
        .axes = axes->of_rows,
    };
    EACH_ROLE(role, step->roles) {
        unsigned tensor = step->tensors[role];
        /* Planning reads no array. Any address but NULL says that the job has one. */
        *array_of(&job, role) =
            (struct armnorm_array){&job, job_type(node, tensor), axes->strides[tensor] + first};
    }
    return job_status(node, armnorm_make_plan(&job, plan));
}

static ort_status fill_in(const struct node *node, struct prepared *prepared) {
    struct geometry geometry = {.node = node, .shapes = prepared->shapes};
    struct job_axes axes;
    ORT_TRY(find_output_shapes(&geometry));
    ORT_TRY(list_axes(&geometry, &axes));
    for (size_t i = 0; i < node->step_count; i++)
        ORT_TRY(make_plan(node, &axes, &node->steps[i], &prepared->plans[i]));
    return NULL;
}

ort_status armnorm_prepare_node(const struct node *node, const struct shape inputs[TENSORS],
                                struct prepared **result) {
    size_t rank = 0;
    EACH_ROLE(role, node->present & ~OUTPUTS) rank = larger(rank, inputs[role].rank);
    /* The plans are followed by room for the sizes of every shape. */
    size_t plans_end = offsetof(struct prepared, plans) + node->step_count * sizeof(struct plan);
    struct prepared *prepared = malloc(plans_end + TENSORS * rank * sizeof(int64_t));
    if (!prepared) return no_memory(node->runtime.api);
    for (unsigned role = X; role < TENSORS; role++)
        prepared->shapes[role].sizes = (int64_t *)((char *)prepared + plans_end) + role * rank;
    EACH_ROLE(role, node->present & ~OUTPUTS) copy_shape(&prepared->shapes[role], &inputs[role]);

    ort_status status = fill_in(node, prepared);
    if (status)
        free(prepared);
    else
        *result = prepared;
    return status;
}
